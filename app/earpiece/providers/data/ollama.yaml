# It silently ignores every field that is not listed here.
self_hosted: true
base_url: http://127.0.0.1:11434/v1
routes:
  chat:
    fields: [
      model, messages, frequency_penalty, keep_alive, logprobs, presence_penalty, reasoning,
      reasoning_effort, response_format, seed, stop, stream, stream_options, temperature, tools,
      top_logprobs, top_p]
    renames: {max_completion_tokens: max_tokens}
    message_keys:
      assistant: [audio, name, reasoning, tool_calls]
      tool: [name, tool_call_id]
    audio: &audio {shape: input_audio, formats: [wav], chunk_seconds: 30, sample_rate: 16000}
  completions:
    deny: [best_of, echo, logit_bias, n, user]
  responses:  # unconfirmed
    deny: [conversation, previous_response_id]
  embeddings: {deny: [user]}
  transcriptions:  # only in recent versions
    fields: [file, model, language, prompt, response_format]
    audio: *audio
sources:
  - https://github.com/ollama/ollama/blob/c0a1828eda0b132d56bcaba5acdf215af707c958/openai/openai.go
  - https://github.com/ollama/ollama/issues/15427
