import pytest

from tests.support.gateway import Gateway
from tests.support.providers import PROVIDERS, MockProvider, key_of
from tests.support.upstream import Upstream


@pytest.fixture(scope="module")
def mocks():
    started = {name: Upstream(MockProvider(name)).start() for name in PROVIDERS}
    yield started
    for upstream in started.values():
        upstream.stop()


@pytest.fixture(scope="module")
def audio_root(tmp_path_factory):
    return tmp_path_factory.mktemp("audio")


@pytest.fixture(scope="module")
def fleet(mocks, audio_root, tmp_path_factory):
    """One gateway in front of a mock of every provider; `mistral:m` is a model of Mistral's."""
    upstreams = {
        name: {"provider": name, "base_url": mock.url, "api_key": key_of(name)}
        for name, mock in mocks.items()
    }
    gateway = Gateway(
        tmp_path_factory.mktemp("gateway"),
        upstreams=upstreams,
        default_upstream="vllm",
        audio_root=audio_root,
    )
    yield gateway.start()
    gateway.kill()
    gateway.http.close()
