# Its OpenAI-compatible API. It removes audio and answers the rest, so it must never be sent any.
base_url: https://api.anthropic.com/v1
hosts: [api.anthropic.com]
key_variables: [ANTHROPIC_API_KEY]
routes:
  chat:
    fields: [  # it ignores the others, response_format among them
      model, messages, max_completion_tokens, max_tokens, n, parallel_tool_calls, stop, stream,
      stream_options, temperature, thinking, tool_choice, tools, top_p]
    values:
      n: {max: 1}
      temperature: {cap: 1}
      stop: {no_blanks: true}
    cases:
      - models: [  # these have no sampling options, and Anthropic's SDK no longer offers any
          "claude-opus-4-[7-9]*", "claude-opus-5*", "claude-sonnet-5*", "claude-haiku-5*",
          "claude-fable*", "claude-mythos*"]
        deny: [temperature, top_p]
sources:
  - https://github.com/anthropics/anthropic-sdk-python (2.25.0)
  - https://github.com/BerriAI/litellm (1.114.2, for the models without sampling options)
  - https://anthropic.mintlify.app/en/api/openai-sdk
  - https://docs.claude.com/fr/api/openai-sdk
