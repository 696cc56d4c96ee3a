"""Any page of the list is that slice of the plainly sorted list, however the run grew."""

import random

import pytest

from earpiece.reports.listing.queries import SampleFilter, SamplesQuery
from tests.reports.desk import request, strict_json


@pytest.mark.parametrize("field", ["task", "latency_s", "time"])
async def test_a_page_is_a_slice_of_the_sorted_list(desk, field):
    rng, records = random.Random(0), []
    # The sizes end on, before and after a block of packed records, and add few and many names.
    for size in (1, 126, 1, 1, 300, 3, 2, 200):
        names = ("".join(rng.choices("abé1", k=rng.randint(1, 6))) for _ in range(size))
        batch = [request(name, latency_s=rng.choice([None, 0.0, 0.1, 2.5])) for name in names]
        await desk.write(*rng.sample(batch, size))
        records += batch
        valued = [record for record in records if getattr(record, field) is not None]
        lacking = [record for record in records if getattr(record, field) is None]
        for falling in (False, True):
            expected = (
                sorted(valued, key=lambda one: getattr(one, field), reverse=falling) + lacking
            )
            pages = [(rng.randint(0, len(records) + 1), rng.randint(0, 60)) for _ in range(10)]
            for offset, limit in [(0, 1000), *pages]:
                query = SamplesQuery("r", SampleFilter(), "-" * falling + field, offset, limit)
                found = strict_json(b"".join(query.answer(desk.runs)))
                assert found["total"] == len(records)
                ids = [record.request_id for record in expected[offset : offset + limit]]
                assert [entry["request_id"] for entry in found["samples"]] == ids
