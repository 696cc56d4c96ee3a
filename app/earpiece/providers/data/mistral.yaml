base_url: https://api.mistral.ai/v1
hosts: [api.mistral.ai, api.eu.mistral.ai, api.us.mistral.ai]
key_variables: [MISTRAL_API_KEY]
routes:
  chat:
    fields: [
      model, messages, frequency_penalty, guardrails, logprobs, metadata, min_tokens, n,
      parallel_tool_calls, prediction, presence_penalty, prompt_cache_key, prompt_logprobs,
      prompt_mode, reasoning_effort, repetition_penalty, response_format, safe_prompt,
      service_tier, stop, stream, temperature, tool_choice, tools, top_k, top_logprobs, top_p,
      top_prompt_logprobs, watermarking]
    renames: {seed: random_seed, max_completion_tokens: max_tokens}
    nulls: false
    values:
      top_p: {becomes: 1, when: {temperature: 0}}  # any other gets 400, and has no effect
    message_keys:
      user: []
      assistant: [prefix, tool_calls]
      tool: [name, tool_call_id]
    audio:
      shape: input_audio_string
      formats: [wav, mp3]
      chunk_seconds: 2400  # about what Voxtral's 32k context holds; unconfirmed
  embeddings:
    fields: [model, input, encoding_format, metadata, output_dtype]
    renames: {dimensions: output_dimension}
  transcriptions:
    fields: [
      file, file_url, model, context_bias, diarize, language, speaker_references, stream,
      temperature, timestamp_granularities]
    list_brackets: false
    values:
      language: {not_with: timestamp_granularities}
    audio:
      formats: [wav, mp3]
      chunk_seconds: 3600  # an estimate of what fits in 65,536 tokens with its text
      takes_urls: true
  speech:  # its reply is JSON, with the audio as base64
    fields: [
      model, input, conversation_history, expressiveness, metadata, phoneme_hints,
      language, prompt_cache_key, ref_audio, response_format, stream, voice_locale, watermarking]
    renames: {voice: voice_id}
    values:
      voice_id: {member: id}
    float_pcm: true
sources:
  - https://github.com/mistralai/client-python (3.14.0)
  - https://github.com/pipecat-ai/pipecat/blob/08ad5b902659605046a39f8f4113d45a273b79b5/src/pipecat/services/mistral/tts.py
  - https://docs.mistral.ai/studio/audio/specs-and-limits/limits
  - https://github.com/matthiasn/lotti/pull/3463
  - https://github.com/devoxx/DevoxxGenieIDEAPlugin/issues/338
