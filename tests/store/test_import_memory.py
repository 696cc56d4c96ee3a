"""An import keeps no copy of its run."""

import numpy as np

from earpiece.evaluation.harnesses.base import MatchKey
from earpiece.evaluation.harnesses.matching import StoredRun, text_key
from earpiece.records import encode_entry
from tests.reports.desk import request


def test_only_requests_that_share_an_id_or_a_reply_with_a_sample_are_kept():
    records = [
        request(request_id=f"req-{n}", reply_id=f"id-{n}", reply_digest=f"reply-{n}")
        for n in range(1000)
    ]
    given = {MatchKey.ID: "id-3", MatchKey.REPLY: "reply-7"}
    keys = {key: np.array([text_key(text)], np.uint64) for key, text in given.items()}
    stored = StoredRun(map(encode_entry, records), keys)
    kept = range(len(stored.candidates.model))
    assert [stored.request_id(number) for number in kept] == ["req-3", "req-7"]
