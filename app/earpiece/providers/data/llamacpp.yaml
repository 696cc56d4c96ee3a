# It has no default URL here, since its default port differs between builds.
tried: "llama.cpp b9222 on a CPU: SmolLM2, alone and with an audio encoder of random weights"
self_hosted: true
routes:
  chat:
    # The names of its own sampling options are unconfirmed.
    fields: &fields [
      openai, cache_prompt, chat_template_kwargs, dry_allowed_length, dry_base, dry_multiplier,
      dry_penalty_last_n, dry_sequence_breakers, dynatemp_exponent, dynatemp_range, grammar,
      id_slot, ignore_eos, json_schema, lora, min_keep, min_p, mirostat, mirostat_eta,
      mirostat_tau, n_keep, n_predict, n_probs, reasoning_format, repeat_last_n, samplers,
      timings_per_token, top_k, typical_p, xtc_probability, xtc_threshold]
    renames: &renames {repetition_penalty: repeat_penalty}
    message_keys:
      assistant: [audio, name, reasoning_content, tool_calls]
      tool: [name, tool_call_id]
    audio:
      shape: input_audio  # audio_url gets 400
      formats: [wav, mp3]  # b9222 refuses the label flac
      chunk_seconds: 30
  completions: {fields: *fields, renames: *renames}
  responses: true  # without audio
  embeddings: true
  transcriptions:
    fields: [file, model, language, max_tokens, prompt, response_format, stream, temperature]
    audio: {formats: [wav, mp3], chunk_seconds: 30}
  tokenize:
    fields: [model, parse_special, with_pieces]
    renames: {prompt: content, add_special_tokens: add_special}
  detokenize: {fields: [model, tokens]}
sources:
  - https://github.com/ggml-org/llama.cpp/blob/001648d2ab1947d7e6c8805190c2d288bbcab8e4/tools/server/README.md
  - https://github.com/mozilla-ai/llamafile/issues/960
