upstreams:
  local: {provider: vllm, base_url: "http://127.0.0.1:8000/v1"}
drain_seconds: 600
