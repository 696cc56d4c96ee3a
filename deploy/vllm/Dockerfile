# vLLM's image leaves out its optional dependencies, among them those that read audio.
FROM vllm/vllm-openai:v0.32.0
RUN uv pip install --system --no-cache "vllm[audio]==0.32.0"
