import hypothesis
import pytest

from tests.support.redis import RedisServer
from tests.support.whisper import LocalModel

pytest_plugins = [
    "tests.support.commands",
    "tests.support.fleet",
    "tests.support.parallel",
    "tests.support.shared_gateway",
]

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")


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
