"""Gateways and mock upstreams: for one test, for one file, or for all that need no settings."""

import itertools
from contextlib import ExitStack

import pytest

from tests.support.gateway import Gateway
from tests.support.upstream import Upstream, polite


class Servers(ExitStack):
    """Starts servers, and stops them as it closes."""

    def __init__(self, folder):
        super().__init__()
        self.folder, self._numbers = folder, itertools.count()

    def upstream(self, answer=polite, start=True):
        upstream = Upstream(answer)
        self.callback(upstream.stop)
        return upstream.start() if start else upstream

    def gateway(self, **settings):
        folder = self.folder / f"gateway-{next(self._numbers)}"
        return self.enter_context(Gateway(folder, **settings))


@pytest.fixture
def _own_servers(tmp_path):
    with Servers(tmp_path) as started:
        yield started


@pytest.fixture
def make_upstream(_own_servers):
    return _own_servers.upstream


@pytest.fixture
def upstream(make_upstream):
    return make_upstream()


@pytest.fixture
def serve(_own_servers):
    """Starts a gateway for this test alone: `serve(upstream=upstream.url, strict=True)`."""
    return _own_servers.gateway


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    """Starts what a file's tests share."""
    with Servers(tmp_path_factory.mktemp("servers")) as started:
        yield started


@pytest.fixture(scope="session")
def lasting_servers(tmp_path_factory):
    """Starts what several files share."""
    with Servers(tmp_path_factory.mktemp("lasting")) as started:
        yield started


@pytest.fixture(scope="session")
def audio_root(lasting_servers):
    (folder := lasting_servers.folder / "audio").mkdir()
    return folder


@pytest.fixture(scope="session")
def _common(lasting_servers, audio_root):
    backend = lasting_servers.upstream()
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
    gateway = lasting_servers.gateway(
        upstreams=upstreams,
        default_upstream="vllm",
        audio_root=audio_root,
        models={
            "whisper": {"name": "openai/whisper-tiny", "audio_via": "transcriptions"},
            "debug": {"extract_debug_info": True},
            "asr-only": {"chunk_task_types": ["asr"]},
            "priced": {"prices": {"input_per_million": 2, "output_per_million": 10}},
        },
    )
    return gateway, backend


@pytest.fixture
def backend(_common):
    """The upstream behind `gateway`."""
    return _common[1].as_new()


@pytest.fixture
def gateway(_common, backend):
    """One gateway for many tests."""
    return _common[0].in_new_run()
