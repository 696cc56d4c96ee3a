import pytest

from tests.reports.desk import Desk
from tests.support.gateway import Gateway


@pytest.fixture
async def desk(tmp_path):
    async with Desk(tmp_path) as opened:
        yield opened


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    """One for a whole module, whose tests each use runs of their own."""
    started = Gateway(tmp_path_factory.mktemp("gateway")).start()
    yield started
    started.kill()
    started.http.close()
