"""One gateway and one mock upstream that many tests share."""

import uuid

import pytest

from tests.support.gateway import Gateway
from tests.support.upstream import Upstream, polite


@pytest.fixture(scope="session")
def _common(tmp_path_factory):
    folder = tmp_path_factory.mktemp("common")
    (folder / "audio").mkdir()
    backend = Upstream().start()
    upstreams = {
        name: {
            "provider": name,
            "base_url": backend.url,
            "api_key": f"{name}-secret-key",
            "retries": 0,
        }
        for name in ("vllm", "openai", "groq", "mistral", "dashscope", "nvidia", "openrouter")
    }
    upstreams["retrying"] = {"base_url": backend.url}
    gateway = Gateway(
        folder,
        upstreams=upstreams,
        default_upstream="vllm",
        audio_root=folder / "audio",
        models={
            "whisper": {"name": "openai/whisper-tiny", "audio_via": "transcriptions"},
            "debug": {"extract_debug_info": True},
            "asr-only": {"chunk_task_types": ["asr"]},
            "priced": {"prices": {"input_per_million": 2, "output_per_million": 10}},
        },
    )
    yield gateway.start(), backend
    gateway.kill()
    backend.stop()


@pytest.fixture
def backend(_common):
    """The upstream behind `gateway`, as if new."""
    backend = _common[1]
    backend.answer, backend.calls, backend.most_in_flight = polite, [], 0
    return backend


@pytest.fixture
def gateway(_common, backend):
    """One gateway for many tests. Each test's requests land in a run of its own."""
    gateway = _common[0]
    gateway.run = uuid.uuid4().hex
    gateway.http.headers["x-earpiece-run"] = gateway.run
    return gateway
