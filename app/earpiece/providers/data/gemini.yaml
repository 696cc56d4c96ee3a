base_url: https://generativelanguage.googleapis.com/v1beta/openai
hosts: [generativelanguage.googleapis.com]
key_variables: [GEMINI_API_KEY, GOOGLE_API_KEY]
routes:
  chat:
    fields: [  # unconfirmed; seed, frequency_penalty, store and metadata are known to get 400
      model, messages, audio, max_completion_tokens, max_tokens, modalities, n, presence_penalty,
      reasoning_effort, response_format, stop, stream, stream_options, temperature, tool_choice,
      tools, top_p]
    extra_body_keys: [google]
    nulls: false
    running_usage: true
    message_keys:
      assistant: [audio, extra_content, name, tool_calls]
      tool: [name, tool_call_id]
    audio:
      shape: input_audio
      formats: [wav, mp3]
      # The native API's limits: 9.5 hours, and 100 MB a request once it is base64.
      chunk_seconds: 34200
      max_bytes: 74000000
      max_request_bytes: 74000000
    cases:
      - models: ["*gemini-3.5-flash-lite*", "*gemini-3.[6-9]-flash*"]
        deny: [temperature, top_p]  # LiteLLM notes that they are accepted and ignored
  embeddings: {deny: [user], nulls: false}
sources:
  - https://blog.google/innovation-and-ai/technology/developers-tools/gemini-api-new-file-limits
  - https://ai.google.dev/gemini-api/docs/audio
  - https://github.com/MinLL/SkyrimNet-GamePlugin/issues/77
  - https://github.com/Vali-98/ChatterUI/issues/227
  - https://github.com/lastmile-ai/mcp-agent/issues/121
