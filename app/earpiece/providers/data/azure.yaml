# Rules for a model apply when its deployment is named after it.
extends: openai
base_path: /openai/v1
hosts: [
  "*.openai.azure.com", "*.cognitiveservices.azure.com", "*.services.ai.azure.com",
  "*.api.cognitive.microsoft.com"]
key_variables: [AZURE_OPENAI_API_KEY, AZURE_OPENAI_AD_TOKEN]
key_header: api-key
routes:
  chat:
    allow: [data_sources, user_security_context]
    audio: {max_bytes: 20000000, keeps_cache_breakpoint: false}
  responses: {audio: false}  # not documented, so audio goes through chat
  transcriptions: &upload
    query: &preview {api-version: preview}
    audio: {max_bytes: 25000000}
  translations: *upload
  speech: {query: *preview}
sources:
  - https://learn.microsoft.com/azure/ai-services/openai/reference-preview-latest
  - https://learn.microsoft.com/en-us/azure/ai-services/openai/audio-completions-quickstart
