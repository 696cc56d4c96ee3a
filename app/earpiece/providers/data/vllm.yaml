tried: "vLLM 0.32.0 on a CPU: a chat model, Whisper, and a Qwen2-Audio of random weights"
self_hosted: true
base_url: http://127.0.0.1:8000/v1
realtime: vllm
routes:
  chat: &chat
    fields: [all]
    constraints: structured_outputs
    audio:
      shape: audio_url
      formats: [wav, mp3, flac, ogg, webm, m4a]
      chunk_seconds: 30  # Qwen2-Audio and Whisper's encoder hear no more
      max_seconds: 600  # VLLM_MAX_AUDIO_DECODE_DURATION_S
      max_bytes: 26214400  # VLLM_MAX_AUDIO_CLIP_FILESIZE_MB
      takes_urls: true
      keeps_uuid: true
  completions: &text {fields: [all], constraints: structured_outputs}
  responses: *text
  embeddings: {fields: [all], constraints: as_sent}
  transcriptions: &upload
    fields: [all]
    ignores: [chunking_strategy, include, known_speaker_names, known_speaker_references]
    renames: {languages: language, keywords: hotwords}
    values:
      language: {as_single: true}
      hotwords: {joined_by: ", "}
      timestamp_granularities: {without: [word]}
    response_formats: [json, verbose_json, diarized_json]  # it answers `text` with JSON
    streamed_formats: [json]
    audio:
      formats: [wav, mp3, flac, ogg, webm, m4a, aac]
      chunk_seconds: 30
      max_seconds: 600
      max_bytes: 26214400
    cases:
      # Only Whisper, FunASR and FireRedASR2 give times. A model that is served under another
      # name is asked again for `json` when it refuses.
      - {models: ["*voxtral*", "*qwen*"], response_formats: [json]}
      # MOSS-Transcribe-Diarize takes a recording whole. Its other formats have labels in the text.
      - models: ["*diarize*"]
        response_formats: [json, diarized_json]
        drops_untimed_text: false
        audio: {chunk_seconds: 600}
  translations: *upload
  speech: {fields: [all]}  # served by vLLM-Omni
  tokenize: {<<: *chat, constraints: as_sent}
  detokenize: {fields: [all]}
  tokenizer_info: true  # with --enable-tokenizer-info-endpoint
sources:
  - vLLM 0.32.0, its request types and recorded replies
  - https://github.com/vllm-project/vllm/blob/028feb80d74526f4e08ff1589382c9b82bd2d702/vllm/model_executor/models/moss_transcribe_diarize.py
  - https://github.com/vllm-project/vllm/blob/01388347a26cebe6c66c85f4dbcaf9e2d508c423/docs/features/multimodal_inputs.md
