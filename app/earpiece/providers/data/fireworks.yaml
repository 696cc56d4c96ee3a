base_url: https://api.fireworks.ai/inference/v1
hosts: [api.fireworks.ai]
key_variables: [FIREWORKS_API_KEY]
routes:
  chat:
    fields: [
      model, messages, context_length_exceeded_behavior, echo, echo_last, frequency_penalty,
      function_call, functions, ignore_eos, logit_bias, logprobs, max_completion_tokens,
      max_tokens, metadata, min_p, mirostat_lr, mirostat_target, n, parallel_tool_calls,
      perf_metrics_in_response, prediction, presence_penalty, prompt_cache_isolation_key,
      prompt_cache_key, prompt_truncate_len, raw_output, reasoning_effort, reasoning_history,
      repetition_penalty, response_format, return_token_ids, safe_tokenization, seed, service_tier,
      speculation, stop, stream, temperature, thinking, tool_choice, tools, top_k, top_logprobs,
      top_p, typical_p, user]
    values: &values
      top_k: {max: 100, becomes: 0, when: {top_k: -1}}
      top_logprobs: {cap: 5}
    message_keys:
      user: []
      assistant: [reasoning_content, tool_calls]
    audio:  # unconfirmed
      shape: audio_url
      formats: [wav, ogg]
      max_bytes: 7400000  # about 10 MB once it is base64
      max_request_bytes: 7400000
  completions:
    allow: [
      context_length_exceeded_behavior, echo_last, ignore_eos, images, max_completion_tokens,
      metadata, min_p, mirostat_lr, mirostat_target, perf_metrics_in_response, prediction,
      prompt_cache_isolation_key, prompt_cache_key, raw_output, reasoning_effort,
      reasoning_history, repetition_penalty, response_format, return_token_ids,
      return_token_ids_only, service_tier, speculation, thinking, top_k, top_logprobs, typical_p]
    deny: [best_of, stream_options, suffix]
    values: *values
  responses: true  # unconfirmed, as is embeddings
  embeddings: true
sources:
  - https://github.com/fw-ai-external/python-sdk (1.2.49)
  - https://docs.fireworks.ai/guides/video-audio-inputs.md
