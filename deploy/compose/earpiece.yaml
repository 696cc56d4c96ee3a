# "model" is the service of the profile vllm or cpu. Add upstreams and aliases here.
upstreams:
  local: {provider: vllm, base_url: "http://model:8000/v1"}
default_upstream: local
