upstreams:
  local: {provider: vllm, base_url: "http://vllm:8000/v1"} # your vLLM's Service
drain_seconds: 600
# The pod's memory limit and the sizes of its volumes follow from these.
max_inflight_mb: 512
max_waiting: 512
max_connections: 2000
max_spool_mb: 4096
capture_max_mb: 4096
