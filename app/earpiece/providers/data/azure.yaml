# Rules for a model apply when its deployment is named after it.
extends: openai
base_path: /openai/v1
hosts: ["*.openai.azure.com", "*.cognitiveservices.azure.com", "*.services.ai.azure.com"]
key_variables: [AZURE_OPENAI_API_KEY, AZURE_OPENAI_AD_TOKEN]
key_header: api-key
routes:
  chat:
    allow: [data_sources, user_security_context]
    audio: {max_bytes: 20000000}
  transcriptions: &speech
    audio: {max_bytes: 25000000}
  translations: *speech
sources:
  - https://learn.microsoft.com/azure/ai-services/openai/reference-preview-latest
  - https://learn.microsoft.com/en-us/azure/ai-services/openai/audio-completions-quickstart
