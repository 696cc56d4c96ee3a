base_url: https://api.openai.com/v1
hosts: [api.openai.com, "*.api.openai.com"]
key_variables: [OPENAI_API_KEY]
routes:
  chat:
    renames: {max_tokens: max_completion_tokens}
    values:
      stop: {max: 4}
      stream_options: {needs: {stream: true}}
      top_logprobs: {needs: {logprobs: true}}
    audio: {shape: input_audio, formats: [wav, mp3], roles: [user]}
    cases:
      - models: &reasoning [
          "o[1-9]", "o[1-9]-*", "ft:o[1-9]*", "codex-*", gpt-5, "gpt-5-[!c]*", "gpt-5-codex*"]
        deny: [
          frequency_penalty, logit_bias, logprobs, presence_penalty, temperature, top_logprobs,
          top_p]
      - models: ["gpt-5.*"]
        deny: [frequency_penalty, logit_bias, presence_penalty]
        values:
          temperature: &without_reasoning {needs: {reasoning_effort: none}}
          top_p: *without_reasoning
          logprobs: *without_reasoning
          top_logprobs: {needs: {reasoning_effort: none, logprobs: true}}
      - models: [o3, "o3-20*", "o4-mini*"]
        deny: [stop]
  completions:
    values:
      stop: {max: 4}
      stream_options: {needs: {stream: true}}
  responses:
    cases:
      - {models: *reasoning, deny: [temperature, top_logprobs, top_p]}
  embeddings: true
  transcriptions:
    response_formats: &all_formats [json, text, srt, verbose_json, vtt]
    audio: &upload
      formats: [wav, mp3, flac, ogg, webm, m4a]
      max_bytes: 26000000  # the whole form may have 26,214,400
    cases:
      - {models: ["whisper*"], deny: [stream]}  # it would be ignored
      - {models: ["gpt-*"], response_formats: [json]}
      - {models: ["gpt-4o-*"], audio: {chunk_seconds: 1400}}
      - {models: ["gpt-*diarize*"], response_formats: [json, text, diarized_json], deny: [prompt]}
  translations:
    response_formats: *all_formats
    audio: *upload
sources:
  - https://github.com/openai/openai-python (3.76.1)
  - https://github.com/langchain4j/langchain4j/issues/3258
  - https://github.com/vercel/ai/pull/10940
  - https://github.com/murtaza-nasir/speakr/issues/42
  - https://github.com/riffado/riffado/issues/291
