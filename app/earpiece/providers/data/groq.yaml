base_url: https://api.groq.com/openai/v1
hosts: [api.groq.com]
key_variables: [GROQ_API_KEY]
routes:
  chat:  # no audio: its parts are text, images and documents
    fields: [
      model, messages, citation_options, compound_custom, disable_tool_validation, documents,
      exclude_domains, function_call, functions, include_domains, include_reasoning,
      max_completion_tokens, max_tokens, n, parallel_tool_calls, reasoning_effort,
      reasoning_format, response_format, search_settings, seed, service_tier, stop, stream,
      temperature, tool_choice, tools, top_p, user]
    values:
      n: {max: 1}
      include_reasoning: {omit_neutral: true}  # its default, which only some models may be sent
    message_keys:
      user: []
      assistant: [function_call, reasoning, tool_calls]
  embeddings: {deny: [dimensions]}
  responses:  # unconfirmed
    deny: [include, previous_response_id, prompt, prompt_cache_key, safety_identifier, store]
  transcriptions:
    fields: [
      file, url, model, language, prompt, response_format, temperature, timestamp_granularities]
    response_formats: [json, text, verbose_json]
    drops_untimed_text: false
    audio: &upload
      formats: [wav, mp3, flac, ogg, webm, m4a]
      max_bytes: 25000000  # a paid account may send more
      takes_urls: true
  translations:
    allow: [url]
    response_formats: [json, text, verbose_json]
    drops_untimed_text: false
    audio: *upload
  speech:
    fields: [model, input, voice, response_format, sample_rate, speed]
    values:  # it has no `pcm`, so the gateway takes the samples out of a WAV
      voice: {member: id}
      sample_rate: {default: 24000, when: {response_format: pcm}}
      response_format: {becomes: wav, when: {response_format: pcm}}
sources:
  - https://github.com/groq/groq-python (1.7.0)
  - https://console.groq.com/docs/openai
