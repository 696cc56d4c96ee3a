self_hosted: true
base_url: http://127.0.0.1:30000/v1
routes:
  chat:
    fields: [
      model, messages, frequency_penalty, logit_bias, logprobs, max_completion_tokens, max_tokens,
      n, parallel_tool_calls, presence_penalty, reasoning, reasoning_effort, response_format, seed,
      stop, stream, stream_options, temperature, tool_choice, tools, top_logprobs, top_p, user,
      cache_salt, chat_template_kwargs, continue_final_message, custom_logit_processor,
      custom_params, ebnf, ignore_eos, input_ids, lora_path, min_p, min_tokens,
      mm_processor_kwargs, no_stop_trim, priority, regex, repetition_penalty,
      return_prompt_token_ids, return_token_ids, rid, separate_reasoning, skip_special_tokens,
      stop_regex, stop_token_ids, stream_reasoning, top_k, use_audio_in_video,
      stream_options.continuous_usage_stats]
    values: &values
      top_k: {becomes: -1, when: {top_k: 0}}  # only -1 turns it off
    message_keys:
      assistant: [audio, name, reasoning_content, tool_calls]
      tool: [name, tool_call_id]
    audio:
      shape: audio_url  # input_audio works only since August 2026
      formats: [wav, mp3]
      chunk_seconds: 30
      takes_urls: true
  completions:
    allow: [
      cache_salt, custom_logit_processor, custom_params, ebnf, ignore_eos, json_schema, lora_path,
      min_p, min_tokens, no_stop_trim, priority, regex, repetition_penalty, response_format,
      return_token_ids, rid, skip_special_tokens, stop_regex, stop_token_ids, top_k,
      stream_options.continuous_usage_stats]
    values: *values
  responses:  # unconfirmed
    values: *values
    allow: [min_p, priority, repetition_penalty, stop, top_k]
  embeddings: true
  transcriptions:
    fields: [file, model, language, response_format, stream, temperature, timestamp_granularities]
    response_formats: [json, verbose_json]
    audio: {formats: [wav], chunk_seconds: 30}
  speech: {fields: [all]}  # served by SGLang-Omni; unconfirmed
  tokenize: {fields: [all]}
  detokenize: {fields: [all]}
sources:
  - https://github.com/sgl-project/sglang/blob/0037f30ce29aa5266987383c9fba24776db69cef/python/sglang/srt/entrypoints/openai/protocol.py
  - https://github.com/sgl-project/sglang/pull/33606
