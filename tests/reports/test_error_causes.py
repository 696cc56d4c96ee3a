"""Which errors /stats/errors counts, and that its parts make the run's own figure."""

import pytest

from earpiece.errors import BadRequest
from earpiece.records import Choice
from earpiece.reports.queries import ErrorsQuery
from earpiece.scoring.error_rates import count_errors
from tests.reports.desk import request, scored
from tests.reports.test_table import CHINESE, ENGLISH, ask, said

SAID = "they said that the train would leave"
KINDS = ("substitutions", "deletions", "insertions")


def errors(desk, **choices):
    found = ask(desk, ErrorsQuery("r", **choices))
    assert sum(found[kind] for kind in KINDS) == sum(found["causes"].values())
    assert sum(found["causes"].values()) + found["unsplit"] == found["errors"]
    return found


def kinds(found):
    return [found[kind] for kind in KINDS]


def older(task, reply):
    record = said(task, SAID, reply)
    record.word_split = record.whisper_split = record.char_split = None
    return record


async def test_only_the_samples_that_count_are_split(desk):
    await desk.write(
        said("a", SAID, "nothing", repeat=0),
        said("a", SAID, SAID.replace("train", "rain") + " soon", repeat=0),
        said("b", SAID, "", outcome="failed", refused=True),
        request("c", outcome="failed"),
    )
    found = errors(desk)
    assert (kinds(found), found["causes"]["failed"]) == ([1, 7, 1], 7)
    assert found["errors"] / found["words"] == desk.agent()[found["field"]]
    assert "unanswered" in found["warning_codes"]


async def test_each_language_is_split_in_its_own_measure(desk):
    await desk.write(said("a", *ENGLISH, subset="en"), said("b", *CHINESE, subset="zh"))
    found, chinese = errors(desk), errors(desk, subset="zh")
    assert (found["field"], kinds(found)) == ("corpus_mixed_error_rate", [1, 0, 0])
    assert (chinese["field"], chinese["unit"], chinese["words"]) == ("corpus_cer", "character", 9)


async def test_each_choice_and_a_rollouts_last_turn_have_their_own_split(desk):
    counts = [count_errors(SAID, reply)._asdict() for reply in (SAID + " soon", SAID[5:])]
    own = [{k: v for k, v in one.items() if k in Choice.__struct_fields__} for one in counts]
    await desk.write(
        said("a", SAID, SAID + " soon", choices=tuple(Choice(**one) for one in own)),
        said("b", SAID, SAID + " now", conversation="first"),
        said("b", SAID, SAID.replace("train", "rain"), continues="first"),
    )
    assert kinds(errors(desk)) == [1, 1, 1]


async def test_older_records_are_never_guessed_at(desk):
    await desk.write(older("a", "they said"), older("b", SAID))
    with pytest.raises(BadRequest, match="earlier release"):
        errors(desk)
    await desk.write(said("c", SAID, SAID + " soon"))
    found = errors(desk)
    assert (kinds(found), found["unsplit"]) == ([0, 0, 1], 5)
    assert "unsplit" in found["warning_codes"]


async def test_a_run_with_no_references_is_refused(desk):
    await desk.post([scored(reward=1)])
    with pytest.raises(BadRequest, match="`reference`"):
        errors(desk)
