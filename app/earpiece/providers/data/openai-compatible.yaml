# Any other server: OpenAI's fields as they are, and no assumption about the model's window.
realtime: openai
routes:
  chat:
    audio: {shape: input_audio, formats: [wav, mp3], chunk_seconds: 30}
  completions: true
  responses: true
  embeddings: true
  transcriptions: &upload
    response_formats: [json, verbose_json]
    audio: {formats: [wav, mp3], chunk_seconds: 30}
  translations: *upload
  speech: {fields: [all]}  # such servers add fields of their own for voices and languages
  tokenize: {fields: [all]}  # unconfirmed: not OpenAI's, but many such servers have it
  detokenize: {fields: [all]}
  tokenizer_info: true
sources:
  - https://github.com/openai/openai-python (3.76.1)
