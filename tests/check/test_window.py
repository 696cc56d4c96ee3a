"""`earpiece check --window`, on a real model and on mocks that hear a set number of seconds."""

import re

import numpy as np
import pytest
from aiohttp import web

from tests.support.audio import RATE, samples, seconds
from tests.support.chat import clips_in
from tests.support.upstream import completion

WORDS = ["The", "yellow", "elephant", "is", "painting", "a", "purple", "window."]


def hears(window):
    """Writes down the share of the sentence that lies within the window."""

    def answer(call):
        sound = np.flatnonzero(samples(clips_in(call)[0]))
        said = " ".join(WORDS[: int(len(WORDS) * np.mean(sound < window * RATE))])
        return {"text": said} if call.file else completion(said)

    return answer


def fails_above(limit, status):
    def answer(call):
        if seconds(clips_in(call)[0]) <= limit:
            return completion(" ".join(WORDS))
        return web.json_response({"error": {"message": "Not that."}}, status=status)

    return answer


@pytest.fixture
def check(earpiece):
    def run(url, *flags):
        status, out, _ = earpiece("check", "--window", "--upstream", url, *flags)
        return status, [int(found) for found in re.findall(r"chunk_seconds: (\d+)", out)], out

    return run


def test_it_finds_the_local_models_window(check, local_model):
    assert check(local_model.url)[:2] == (0, [30])


@pytest.mark.parametrize(("window", "proposed"), [(7, 7), (20, 20), (45, 45), (60, 60), (183, 180)])
def test_it_finds_other_windows(check, make_upstream, window, proposed):
    upstream = make_upstream(hears(window))
    assert check(upstream.url)[:2] == (0, [proposed])
    assert len(upstream.calls) < 14


def test_it_measures_the_model_and_not_the_settings(check, make_upstream, home):
    (home / "e.yaml").write_text("chunk_seconds: 5\nlong_audio: refuse\nstrict: true\n")
    assert check(make_upstream(hears(30)).url, "--config", "e.yaml")[:2] == (0, [30])


def test_a_model_that_only_takes_uploads_is_measured_by_upload(check, make_upstream):
    upstream = make_upstream(
        lambda call: hears(15)(call) if call.file else web.Response(status=404)
    )
    assert check(upstream.url)[:2] == (0, [15])


def test_a_refusal_counts_as_too_long(check, make_upstream):
    status, proposed, out = check(make_upstream(fails_above(40, 400)).url)
    assert (status, proposed) == (0, [40])
    assert "A 41 s clip was refused: Not that." in out


def test_any_other_failure_proposes_nothing(check, make_upstream):
    status, proposed, out = check(make_upstream(fails_above(40, 500)).url)
    assert (status, proposed) == (1, [])
    assert "It heard 30 s. A 60 s clip failed" in out


def test_a_model_that_hears_nothing_is_sent_no_more(check, upstream):
    assert check(upstream.url)[:2] == (1, [])
    assert len(upstream.calls) == 1
