"""Earpiece beside LiteLLM, vllm-router and a direct connection, against one mock upstream."""
