base_url: https://api.openai.com/v1
hosts: [api.openai.com, "*.api.openai.com"]
key_variables: [OPENAI_API_KEY]
realtime: openai
routes:
  chat:
    renames: {max_tokens: max_completion_tokens}
    values:
      stop: {max: 4}
      stream_options: {needs: {stream: true}}
      top_logprobs: {needs: {logprobs: true}}
    audio: {shape: input_audio, formats: [wav, mp3], roles: [user], keeps_cache_breakpoint: true}
    cases:
      - models: &reasoning [
          "o[1-9]", "o[1-9]-*", "ft:o[1-9]*", "codex-*", gpt-5, "gpt-5-[!c]*", "gpt-5-codex*"]
        deny: [
          frequency_penalty, logit_bias, logprobs, presence_penalty, temperature, top_logprobs,
          top_p]
      - models: &optional_reasoning ["gpt-5.*", "gpt-[6-9]*"]
        deny: [frequency_penalty, logit_bias, presence_penalty]
        values:
          temperature: &without_reasoning {needs: {reasoning_effort: none}}
          top_p: *without_reasoning
          logprobs: *without_reasoning
          top_logprobs: {needs: {reasoning_effort: none, logprobs: true}}
      - models: &no_reasoning_by_default [
          "gpt-5.[124]", "gpt-5.[124]-20*", "gpt-5.4-mini*", "gpt-5.4-nano*"]
        values:
          temperature: &unless_reasoning {needs: {reasoning_effort: [none, null]}}
          top_p: *unless_reasoning
          logprobs: *unless_reasoning
          top_logprobs: {needs: {reasoning_effort: [none, null], logprobs: true}}
      - models: [o3, "o3-20*", "o4-mini*"]
        deny: [stop]
  completions:
    values:
      stop: {max: 4}
      stream_options: {needs: {stream: true}}
  responses:
    audio:
      shape: input_audio_url
      formats: [wav, mp3, m4a, webm, ogg]
      max_seconds: 1200
      max_bytes: 39321000  # its data URL may have 50 MiB
      keeps_cache_breakpoint: true
      roles: [user]  # and tool results, which have no role
    cases:
      - {models: *reasoning, deny: [temperature, top_logprobs, top_p]}
      - models: *optional_reasoning
        values:
          temperature: &effort_none {needs: {reasoning.effort: none}}
          top_p: *effort_none
          top_logprobs: *effort_none
      - models: *no_reasoning_by_default
        values:
          temperature: &effort_none_or_unset {needs: {reasoning.effort: [none, null]}}
          top_p: *effort_none_or_unset
          top_logprobs: *effort_none_or_unset
  embeddings: true
  transcriptions:
    response_formats: &all_formats [json, text, srt, verbose_json, vtt]
    drops_untimed_text: false
    values:
      timestamp_granularities: {needs: {response_format: verbose_json}}
    audio: &upload
      formats: [wav, mp3, flac, ogg, webm, m4a]
      max_bytes: 26000000  # the whole form may have 26,214,400
    cases:
      - {models: ["whisper*"], deny: [stream]}  # it would be ignored
      - {models: ["gpt-*"], response_formats: [json]}
      - models: ["gpt-4o-*"]
        max_reply_tokens: 2000  # it stops there and answers 200; 300 s of speech fit
        audio: {chunk_seconds: 300, max_seconds: 1400}
      - models: ["gpt-*diarize*"]
        response_formats: [json, text, diarized_json]
        deny: [prompt]
        values:
          chunking_strategy: {default: auto, over_seconds: 30}
        # It cuts the clip itself, and keeps its speakers' labels across its own cuts.
        max_reply_tokens: null
        known_speakers: 4
        audio: {chunk_seconds: 1400}
      - models: ["gpt-transcribe*"]  # it is reported to ignore `language`
        renames: {language: languages}
        values:
          languages: {as_list: true}
  translations:
    response_formats: *all_formats
    drops_untimed_text: false
    audio: *upload
  speech: true  # OpenAI has announced that its own models for this route close on 2027-01-06
sources:
  - https://github.com/BerriAI/litellm (1.114.2, for output limits and reasoning defaults)
  - https://github.com/openai/openai-python (3.76.1)
  - https://github.com/langchain4j/langchain4j/issues/3258
  - https://github.com/vercel/ai/pull/10940
  - https://github.com/murtaza-nasir/speakr/issues/42
  - https://github.com/riffado/riffado/issues/291
