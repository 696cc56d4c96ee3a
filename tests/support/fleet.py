"""One gateway in front of a mock of every provider."""

import pytest

from tests.support.providers import PROVIDERS, MockProvider, key_of

VIA_CHAT = {"uploads_via": "chat"}
MODELS = {
    "whisper": {"upstream": "vllm", "audio_via": "transcriptions"},
    "transcribe": {"upstream": "openai", "name": "gpt-transcribe", "audio_via": "transcriptions"},
    "debug": {"upstream": "vllm", "extract_debug_info": True},
    "with-fallback": {"upstream": "openai", "fallbacks": ["vllm:m"]},
    "qwen-asr": {"upstream": "dashscope", "name": "qwen3-asr-flash", **VIA_CHAT},
    "qwen-omni": {"upstream": "dashscope", "name": "qwen3-omni-flash", **VIA_CHAT},
    **{f"{name}-chat": {"upstream": name, "name": "m", **VIA_CHAT} for name in PROVIDERS},
}


@pytest.fixture(scope="session")
def _fleet(lasting_servers, audio_root):
    mocks = {name: lasting_servers.upstream() for name in PROVIDERS}
    upstreams = {
        name: {"provider": name, "base_url": mock.url, "api_key": key_of(name), "retries": 0}
        for name, mock in mocks.items()
    }
    gateway = lasting_servers.gateway(
        upstreams=upstreams, default_upstream="vllm", models=MODELS, audio_root=audio_root
    )
    return gateway, mocks


@pytest.fixture
def mocks(_fleet):
    """By provider."""
    return {name: mock.as_new(MockProvider(name)) for name, mock in _fleet[1].items()}


@pytest.fixture
def fleet(_fleet, mocks):
    """`mistral:m` is a model of Mistral's."""
    return _fleet[0].in_new_run()
