upstreams:
  local: {provider: vllm, base_url: "http://vllm:8000/v1"} # your vLLM's Service
drain_seconds: 600
