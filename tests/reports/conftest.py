import pytest

from tests.reports.desk import Desk


@pytest.fixture
async def desk(tmp_path):
    async with Desk(tmp_path) as opened:
        yield opened
