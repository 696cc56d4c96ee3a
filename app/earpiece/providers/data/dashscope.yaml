base_url: https://dashscope.aliyuncs.com/compatible-mode/v1
hosts: [
  dashscope.aliyuncs.com, dashscope-intl.aliyuncs.com, dashscope-us.aliyuncs.com,
  cn-hongkong.dashscope.aliyuncs.com, "*.maas.aliyuncs.com"]
key_variables: [DASHSCOPE_API_KEY]
routes:
  chat:
    fields: [
      model, messages, enable_search, logprobs, n, parallel_tool_calls, presence_penalty,
      repetition_penalty, response_format, search_options, seed, stop, stream, stream_options,
      temperature, tool_choice, tools, top_k, top_logprobs, top_p]
    renames:
      max_completion_tokens: max_tokens
      chat_template_kwargs.enable_thinking: enable_thinking
      thinking_token_budget: thinking_budget
    message_keys:
      assistant: [audio, name, partial, reasoning_content, tool_calls]
    values:
      top_k: {becomes: 101, when: {top_k: [-1, 0]}}  # a value above 100 turns it off
      thinking_token_budget: {omit_neutral: true}  # it has no number for "no limit"
    audio:
      shape: input_audio_data_uri  # audio_url gets 400
      formats: [wav, mp3, aac, amr, m4a, ogg]
      max_bytes: 7400000  # 10 MB once it is base64; unconfirmed
      max_clips: 1
      takes_urls: true
    cases:
      - {models: ["*omni*"], stream_only: true, allow: [audio, modalities]}
      - {models: ["qwen3-omni-flash*"], audio: {chunk_seconds: 1200}}
      - {models: ["qwen-omni-turbo*"], audio: {chunk_seconds: 180}}
      - models: ["qwen3-asr-flash*"]
        allow: [asr_options]
        renames: {language: asr_options.language}
        upload_prompt: ""  # its user message holds only audio
        audio: {max_seconds: 300}
  responses:  # unconfirmed, as is embeddings
    allow: [enable_thinking]
  embeddings: true
sources:
  - https://www.alibabacloud.com/help/en/model-studio/qwen-speech-recognition
  - https://docs.qwencloud.com/api-reference/speech-recognition/qwen-asr/openai
  - https://www.alibabacloud.com/help/en/model-studio/qwen-omni
  - https://help.aliyun.com/zh/dashscope/qwen-api-details
  - https://dashscope.aliyun.com/ (dashscope 2.0.2)
  - https://github.com/modelstudioai/cli/pull/55
