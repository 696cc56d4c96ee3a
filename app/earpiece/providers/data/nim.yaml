# A NIM has vLLM or SGLang inside, and behaves as that engine does.
extends: vllm
routes:
  chat:
    audio: {formats: [wav, mp3]}  # others depend on the model
  transcriptions: &upload
    audio: {formats: [wav]}
  translations: *upload
sources:
  - https://docs.nvidia.com/nim/large-language-models/2.1.7/advanced-use-cases/multimodal-input.md
  - https://docs.nvidia.com/nim/vision-language-models/latest/examples/nemotron-3-nano-omni-30b-a3b-reasoning/api.html
