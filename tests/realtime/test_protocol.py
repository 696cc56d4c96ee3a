"""The session's settings and its audio buffer, with no socket."""

import math
from contextlib import suppress

from hypothesis import given, settings
from hypothesis import strategies as st
from openai.types.realtime import RealtimeTranscriptionSessionCreateRequest

from earpiece.errors import BadRequest
from earpiece.realtime.config import Config
from earpiece.realtime.protocol import InputBuffer
from earpiece.wire.request.options import Options
from tests.realtime.support import kinds, quiet, voice


def updated(config=None, **settings):
    return (config or Config(Options())).updated({"audio": {"input": settings}}, 256)


def new_buffer(config, max_seconds=math.inf):
    buffer = InputBuffer(config, max_seconds, math.inf)
    buffer.configure(config, None)
    return buffer


def append(buffer, audio):
    pcm = buffer.decode(audio)
    return buffer.append(pcm, buffer.finder.feed(pcm) if buffer.finder else [])


def test_omitted_settings_stay_and_a_null_resets_one():
    config = updated(transcription={"model": "m", "language": "de", "prompt": "Hallo"})
    config = updated(config, turn_detection={"type": "server_vad", "silence_duration_ms": 900})
    config = updated(config, turn_detection={"threshold": 0.7}, transcription={"prompt": None})
    config = updated(config, transcription={"languages": ["de", "fr"]})
    assert config.upload_fields() == {"model": "m", "languages": ["de", "fr"]}
    assert (config.detection.silence_duration_ms, config.detection.threshold) == (900, 0.7)
    assert config.updated(config.describe("sess_1"), 256).describe("s") == config.describe("s")


WORDS = st.sampled_from(
    [
        *("type", "rate", "model", "language", "languages", "threshold", "eagerness", "delay"),
        *("audio/pcmu", "audio/pcm", "server_vad", "semantic_vad", "low", "keywords"),
    ]
)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | WORDS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS, inner, max_size=2),
    max_leaves=4,
)
PARTS = st.sampled_from(["format", "transcription", "turn_detection", "noise_reduction"])


@given(st.lists(st.dictionaries(PARTS, VALUES, max_size=2), max_size=4))
def test_any_update_is_refused_or_gives_a_session_of_the_sdks_type(updates):
    config = updated()
    for update in updates:
        with suppress(BadRequest):
            config = updated(config, **update)
        RealtimeTranscriptionSessionCreateRequest.model_validate(config.describe("s"), strict=True)


@settings(max_examples=20)
@given(st.integers(200, 100_000))
def test_turns_do_not_depend_on_the_size_of_the_appends(size):
    audio, results = (quiet(0.7) + voice(0.6)) * 3 + quiet(1), []
    for step in (size, len(audio)):
        buffer, times = new_buffer(updated()), []
        for start in range(0, len(audio), step):
            for event in append(buffer, audio[start : start + step]):
                times += [value for name, value in event.items() if name.endswith("_ms")]
        results.append((times, [bytes(turn.pcm) for turn in buffer.turns]))
    assert results[0] == results[1]
    assert len(results[0][1]) == 3


def test_a_turn_ends_with_the_append_that_holds_its_end():
    buffer, audio = new_buffer(updated()), voice(1) + quiet(1)
    for millisecond in range(2000):
        for event in append(buffer, audio[48 * millisecond : 48 * (millisecond + 1)]):
            assert event.get("audio_end_ms") in (None, millisecond + 1)
    assert not buffer.turns[0].is_open


def test_speech_that_outlasts_the_longest_turn_is_all_kept():
    buffer, audio = new_buffer(updated(), max_seconds=2), voice(5)
    for start in range(0, len(audio), 4800):
        append(buffer, audio[start : start + 4800])
    buffer.finish()
    assert [turn.seconds for turn in buffer.turns] == [2, 2, 1]
    assert b"".join(turn.pcm for turn in buffer.turns) == audio


def test_a_new_format_ends_the_turn_and_the_clock_goes_on():
    buffer = new_buffer(updated())
    append(buffer, quiet(1) + voice(1))
    events = buffer.configure(updated(format={"type": "audio/pcmu"}), None)
    assert kinds(events) == ["speech_stopped", "committed", "added"]
    (started,) = append(buffer, b"\xff" * 8192 + b"\x10\x90" * 4000)
    assert (events[0]["audio_end_ms"], started["audio_start_ms"]) == (2000, 2000 + 1024 - 300)
    assert [turn.config.rate for turn in buffer.turns] == [24000, 8000]


def test_a_long_pause_takes_no_memory():
    buffer = new_buffer(updated())
    for _ in range(100):
        append(buffer, quiet(1))
    assert buffer.held == len(quiet(30))
