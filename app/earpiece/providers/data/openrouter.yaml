base_url: https://openrouter.ai/api/v1
hosts: [openrouter.ai, eu.openrouter.ai, us.openrouter.ai]
key_variables: [OPENROUTER_API_KEY]
routes:
  chat:
    fields: [
      model, messages, cache_control, debug, deferred_tools, frequency_penalty, image_config,
      logit_bias, logprobs, max_completion_tokens, max_tokens, metadata, min_p, modalities, models,
      parallel_tool_calls, plugins, prediction, presence_penalty, prompt_cache_key,
      prompt_cache_options, provider, reasoning, reasoning_effort, repetition_penalty,
      response_format, seed, service_tier, session_id, stop, stop_server_tools_when, stream,
      stream_options, temperature, tool_choice, tools, top_a, top_k, top_logprobs, top_p, trace,
      user]
    values: &values
      top_k: {becomes: 0, when: {top_k: -1}}  # only 0 turns it off
    message_keys:
      assistant: [audio, images, model, name, reasoning, reasoning_details, refusal, tool_calls]
    audio:
      shape: input_audio
      formats: [wav, mp3, flac, m4a, ogg, aiff, aac]  # subject to the provider behind it
    cases:
      - {models: ["openai/*", "mistralai/*"], audio: {formats: [wav, mp3]}}
      - {models: ["openai/*audio*"], allow: [audio]}  # unconfirmed
  completions:  # unconfirmed
    allow: [min_p, models, provider, repetition_penalty, top_a, top_k]
    deny: [best_of, n]
    values: *values
  responses:
    fields: [
      model, input, background, cache_control, debug, deferred_tools, frequency_penalty,
      image_config, include, instructions, max_output_tokens, max_tool_calls, metadata, modalities,
      models, parallel_tool_calls, plugins, presence_penalty, previous_response_id, prompt,
      prompt_cache_key, prompt_cache_options, provider, reasoning, safety_identifier, service_tier,
      session_id, stop, stop_server_tools_when, store, stream, temperature, text, tool_choice,
      tools, top_k, top_logprobs, top_p, trace, truncation, user, access_programs,
      context_management]
    values: *values
    audio: {shape: input_audio, formats: [wav, mp3]}
  embeddings:
    allow: [input_type, provider]
  transcriptions:
    upload: json
    json_fields: [diarize, provider, temperature, trace]
    fields: [
      model, diarize, keyterms, language, prompt, provider, response_format, session_id,
      temperature, timestamp_granularities, trace, user]
    response_formats: [json, verbose_json]
    audio: {formats: [wav, mp3, flac, m4a, ogg, webm, aac]}
  speech:
    allow: [
      input_references, output_delivery, provider, separate_tracks, session_id,
      timestamp_granularities, trace, user]
sources:
  - https://github.com/OpenRouterTeam/python-sdk (1.3.277)
  - https://openrouter.ai/docs/guides/overview/multimodal/audio.md
