# Two services with different audio shapes. Behind a proxy, the model's name decides.
base_url: https://integrate.api.nvidia.com/v1
hosts: [integrate.api.nvidia.com, inference-api.nvidia.com]
key_variables: [NV_INFERENCE_API_KEY, NVIDIA_API_KEY]
poll:
  url: https://api.nvcf.nvidia.com/v2/nvcf/pexec/status/{id}
  header: nvcf-reqid
routes:
  chat:
    fields: [  # it varies by model; these are what some or most take
      model, messages, chat_template_kwargs, frequency_penalty, logprobs, nvext,
      parallel_tool_calls, presence_penalty, reasoning_budget, reasoning_effort, response_format,
      seed, stop, stream, stream_options, temperature, tool_choice, tools, top_logprobs, top_p]
    renames: {max_completion_tokens: max_tokens}
    values:  # some models refuse these even with a neutral value
      frequency_penalty: &only_if_used {omit_neutral: true}
      presence_penalty: *only_if_used
      logprobs: *only_if_used
      top_logprobs: *only_if_used
      stream_options: {needs: {stream: true}}
    audio: {shape: input_audio, formats: [wav], chunk_seconds: 30}
    cases:
      - {models: ["*phi-3-vision*", "*paligemma*", "*chatqa*"], deny: [stream_options]}
      - {models: ["*nemotron*omni*"], audio: {shape: audio_url}}
      - {hosts: [integrate.api.nvidia.com], audio: {shape: audio_url}}
      - {hosts: [inference-api.nvidia.com], audio: {shape: input_audio}, fields: [openai]}
  completions:  # unconfirmed, as is embeddings
    deny: [best_of, echo, logit_bias, n, stream_options, suffix, user]
    cases:
      - {hosts: [inference-api.nvidia.com], fields: [openai]}
  embeddings:
    allow: [input_type, truncate]
sources:
  - https://github.com/langchain-ai/langchain-nvidia (langchain-nvidia-ai-endpoints 1.5.0)
  - https://github.com/pipecat-ai/pipecat/blob/8d4862c1ef13b92c09e0d2d0488936f4b5f84ba4/src/pipecat/adapters/llm/services/nvidia_omni_adapter.py
  - https://github.com/NVIDIA-NeMo/Skills/blob/0363027a7863c1eec86e4398248314663e94cc10/tests/test_nvidia_inference_api.py
  - https://github.com/Kilo-Org/kilocode/issues/9652
