base_url: https://api.together.ai/v1
hosts: [api.together.ai, api.together.xyz]
key_variables: [TOGETHER_API_KEY]
routes:
  chat:
    fields: [
      model, messages, chat_template_kwargs, compliance, context_length_exceeded_behavior, echo,
      frequency_penalty, function_call, logit_bias, logprobs, min_p, n, presence_penalty,
      reasoning, reasoning_effort, repetition_penalty, response_format, safety_model, seed, stop,
      stream, temperature, tool_choice, tools, top_k, top_p]
    renames: {max_completion_tokens: max_tokens}
    values:
      logprobs: {count_from: top_logprobs, omit_neutral: true}
    message_keys:
      assistant: [audio, function_call, name, reasoning, tool_calls]
      tool: [name, tool_call_id]
    audio: {shape: audio_url, formats: [wav], takes_urls: true}
  completions:
    allow: [min_p, repetition_penalty, safety_model, top_k]
    deny: [best_of, stream_options, suffix, user]
  embeddings: {fields: [model, input]}
  transcriptions:
    fields: [
      file, model, diarize, language, max_speakers, min_speakers, prompt, response_format,
      temperature, timestamp_granularities]
    response_formats: [json, verbose_json]
    drops_untimed_text: false
    audio: &upload
      formats: [wav, mp3, m4a, webm, flac, ogg, aac]
      chunk_seconds: 14400
      max_bytes: 79000000  # the whole form may have 80 MB
      takes_urls: true
  translations:
    allow: [language, timestamp_granularities]
    response_formats: [json, verbose_json]
    drops_untimed_text: false
    audio: *upload
  speech:
    fields: [
      model, input, voice, bit_rate, extra_params, language, response_encoding, response_format,
      sample_rate, stream]
    values:  # OpenAI's `pcm`, in its words
      voice: {member: id}
      sample_rate: {default: 24000, when: {response_format: pcm}}
      response_encoding: {default: pcm_s16le, when: {response_format: pcm}}
      response_format: {becomes: raw, when: {response_format: pcm}}
sources:
  - https://github.com/togethercomputer/together-py (3.7.0)
