import itertools

import hypothesis
import pytest

from tests.support.gateway import Gateway
from tests.support.redis import RedisServer
from tests.support.upstream import Upstream, polite
from tests.support.whisper import LocalModel

pytest_plugins = [
    "tests.support.commands",
    "tests.support.parallel",
    "tests.support.shared_gateway",
]

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")


@pytest.fixture
def make_upstream():
    made = []

    def make(answer=polite, start=True):
        made.append(Upstream(answer))
        return made[-1].start() if start else made[-1]

    yield make
    for one in made:
        one.stop()


@pytest.fixture
def upstream(make_upstream):
    return make_upstream()


@pytest.fixture
def serve(tmp_path):
    """Starts a gateway with the given settings: `serve(upstream=upstream.url, strict=True)`."""
    made, numbers = [], itertools.count()

    def start(**settings):
        made.append(Gateway(tmp_path / f"gateway-{next(numbers)}", **settings))
        return made[-1].start()

    yield start
    for gateway in made:
        gateway.kill()
        gateway.http.close()


@pytest.fixture
def redis_server(tmp_path):
    server = RedisServer(tmp_path / "redis")
    server.start()
    yield server
    server.kill()


@pytest.fixture(scope="session")
def local_model():
    model = LocalModel()
    model.start()
    yield model
    model.stop()
