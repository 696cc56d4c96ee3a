"""A captured sample's diff shows the errors of the rate that suits it."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.upstream import completion


def captured(gateway, backend, reference, reply, language=None):
    backend.answer = lambda call: completion(reply)
    options = {"reference": reference, "language": language, "capture": True}
    return "/samples/" + gateway.chat(earpiece=options).headers["x-earpiece-request-id"]


@pytest.mark.parametrize(
    ("reference", "reply", "language", "expected"),
    [
        (
            "मैं आज बाज़ार जा रहा हूँ और किताबें खरीदूँगा",
            "मैं कल बाज़ार जा रही हूँ और किताब खरीदूँगा",
            "hi",
            ("wer", 3, 9),
        ),
        ("wir kommen um acht", "wir kommen acht", None, ("wer", 1, 4)),
        ("er war um die Ecke", "er war die Ecke", None, ("wer", 1, 5)),
        ("我们 今天 去 公园", "[THINK]嗯[/THINK]我们明天去公园。", None, ("cer", 1, 7)),
        ("it is twenty dollars", "It's $20.", None, ("wer_whisper", 0, 3)),
    ],
)
def test_the_diff_suits_the_language(gateway, backend, reference, reply, language, expected):
    path = captured(gateway, backend, reference, reply, language)
    diff = gateway.http.get(path).json()["capture"]["diff"]
    assert (diff["field"], diff["errors"], diff["words"]) == expected


def test_reports_are_answered_during_a_long_diff(gateway, backend):
    draw = random.Random(0)
    texts = [" ".join(draw.choices(["red", "fox", "blue", "jay"], k=30_000)) for _ in range(2)]
    path = captured(gateway, backend, *texts)
    gateway.stats()
    with ThreadPoolExecutor(1) as pool:
        sample, answered = pool.submit(gateway.http.get, path), 0
        while not sample.done():
            answered += bool(gateway.stats())
    assert answered > 10
    diff = sample.result().json()["capture"]["diff"]
    assert diff["errors"] == gateway.records()[0]["whisper_errors"]
