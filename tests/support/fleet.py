"""One gateway in front of a mock of every provider. A `conftest.py` imports the fixtures."""

import uuid

import pytest

from tests.support.gateway import Gateway
from tests.support.providers import PROVIDERS, MockProvider, key_of
from tests.support.upstream import Upstream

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
def audio_root(tmp_path_factory):
    return tmp_path_factory.mktemp("audio")


@pytest.fixture(scope="session")
def _fleet(tmp_path_factory, audio_root):
    mocks = {name: Upstream().start() for name in PROVIDERS}
    upstreams = {
        name: {"provider": name, "base_url": mock.url, "api_key": key_of(name), "retries": 0}
        for name, mock in mocks.items()
    }
    folder = tmp_path_factory.mktemp("fleet")
    gateway = Gateway(
        folder, upstreams=upstreams, default_upstream="vllm", models=MODELS, audio_root=audio_root
    )
    yield gateway.start(), mocks
    gateway.kill()
    gateway.http.close()
    for mock in mocks.values():
        mock.stop()


@pytest.fixture
def mocks(_fleet):
    """By provider, each as if new."""
    for name, mock in _fleet[1].items():
        mock.answer, mock.calls = MockProvider(name), []
    return _fleet[1]


@pytest.fixture
def fleet(_fleet, mocks):
    """`mistral:m` is a model of Mistral's. Each test's requests land in a run of its own."""
    gateway = _fleet[0]
    gateway.run = gateway.http.headers["x-earpiece-run"] = uuid.uuid4().hex
    return gateway
