import asyncio
import itertools
import shutil
import subprocess

import pytest

from earpiece.settings.model import Settings
from earpiece.store.reader import Reader
from earpiece.store.store import Store
from tests.store.entries import Follower, records
from tests.support.gateway import wait_for
from tests.support.redis import RedisServer
from tests.support.shared import missing


class Replica:
    """A data_dir with a reader on it and, between `start` and `stop`, a store."""

    def __init__(self, **settings):
        self.settings = Settings(**settings)
        self.folder = self.settings.data_dir
        self.store, self.reader = None, Reader(self.settings)

    async def start(self):
        self.store = Store(self.settings)
        await self.store.start()
        return self

    async def stop(self):
        store, self.store = self.store, None
        if store:
            await store.close()

    async def add(self, count, run="asr"):
        added = records(count, run)
        assert await self.store.append(*added)
        return added

    def follow(self, run="asr"):
        return Follower(self.reader, run)

    def ids(self, run="asr"):
        return self.follow(run).ids()

    def gaps(self, run="asr"):
        follower = self.follow(run)
        follower.read()
        return "; ".join(map(str, follower.gaps))

    def runs(self):
        return [info.run for info in self.reader.runs().runs]

    def wait_for_redis(self, up):
        wait_for(lambda: self.store.health().redis_up is up, what=f"redis_up to be {up}")

    def disk_bytes(self):
        return sum(file.stat().st_size for file in self.folder.iterdir())


@pytest.fixture
async def replica(tmp_path):
    """Makes a `Replica`, on a data_dir of its own unless one is given."""
    made, numbers = [], itertools.count()

    def make(**settings):
        made.append(Replica(**{"data_dir": tmp_path / f"data-{next(numbers)}", **settings}))
        return made[-1]

    yield make
    await asyncio.gather(*(one.stop() for one in made))
    for one in made:
        one.reader.close()


@pytest.fixture
def own():
    """Kills the given servers when the test ends."""
    owned = []
    yield lambda server: owned.append(server) or server
    for server in owned:
        server.kill()


@pytest.fixture
def redis(own, tmp_path):
    return own(RedisServer(tmp_path / "redis")).start()


@pytest.fixture(params=["journal", "redis"])
def either(request):
    """The settings for each kind of store in turn."""
    return {"redis_url": request.getfixturevalue("redis").url} if request.param == "redis" else {}


@pytest.fixture
def tls_redis(own, tmp_path):
    """A Redis that wants TLS, a client certificate and the password hunter2; and a URL's query."""
    openssl = shutil.which("openssl") or missing("no openssl on PATH to make a certificate with")
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    command = [openssl, *request.split(), "-out", certificate, "-keyout", key]
    subprocess.run(command, check=True, capture_output=True)
    server = own(RedisServer(tmp_path / "redis", password="hunter2", tls=(certificate, key)))
    return (
        server.start(),
        f"ssl_ca_certs={certificate}&ssl_certfile={certificate}&ssl_keyfile={key}",
    )
