import base64
import subprocess
import sys
from importlib.resources import files

import openai
import pytest

from earpiece.scoring.error_rates import word_errors
from tests.support.audio import encode, seconds
from tests.support.gateway import clean_environment
from tests.support.subtitles import usable_cues, words_in

pytestmark = pytest.mark.timeout(1800)

RECORDINGS = files("earpiece") / "recordings"
SHORT, LONG = "check.wav", "demo.ogg"


def audio(name):
    return (RECORDINGS / name).read_bytes()


def error_rate(name, text):
    edits, words = word_errors((RECORDINGS / f"{name.split('.')[0]}.txt").read_text(), text)
    print(f"{name}: {edits} word errors in {words}")
    return edits / words


def transcribe(gateway, data, **fields):
    create = gateway.sdk().audio.transcriptions.create
    return create(model="whisper", file=("clip.bin", data), language="en", temperature=0, **fields)


@pytest.mark.parametrize("container", ["wav", "mp3", "webm", "m4a"])
def test_an_upload_is_heard_whatever_it_is_called(whisper, container):
    data = audio(SHORT) if container == "wav" else encode(audio(SHORT), container)
    assert error_rate(SHORT, transcribe(whisper, data).text) == 0


def test_a_file_that_is_no_audio_is_refused(whisper):
    with pytest.raises(openai.BadRequestError):
        transcribe(whisper, b"<html>Not found</html>")


def test_a_long_file_as_json(whisper):
    assert error_rate(LONG, transcribe(whisper, audio(LONG)).text) < 0.1


@pytest.mark.parametrize("name", [SHORT, LONG])
def test_text_is_plain_text_though_vllm_would_send_json(whisper, name):
    text = transcribe(whisper, audio(name), response_format="text")
    assert not text.startswith("{")
    assert error_rate(name, text) < 0.1


def test_a_long_files_segments_are_on_its_own_clock(whisper):
    reply = transcribe(whisper, audio(LONG), response_format="verbose_json")
    starts = [segment.start for segment in reply.segments]
    assert starts == sorted(starts)
    assert reply.segments[-1].end == pytest.approx(seconds(audio(LONG)), abs=3)
    assert error_rate(LONG, reply.text) < 0.1
    assert error_rate(LONG, " ".join(segment.text for segment in reply.segments)) < 0.1


@pytest.mark.parametrize("form", ["srt", "vtt"])
def test_subtitles_are_built_though_vllm_has_none(whisper, form):
    length = seconds(audio(LONG))
    cues = usable_cues(transcribe(whisper, audio(LONG), response_format=form), form, length + 0.1)
    assert cues[-1][1] == pytest.approx(length, abs=3)
    assert error_rate(LONG, " ".join(words_in(cues))) < 0.1


@pytest.mark.parametrize("name", [SHORT, LONG])
def test_a_streamed_transcription(whisper, name):
    events = list(transcribe(whisper, audio(name), stream=True))
    assert "".join(event.delta for event in events[:-1]) == events[-1].text
    assert error_rate(name, events[-1].text) < 0.1
    deltas = [choice["delta"] for event in events for choice in event.choices]  # vLLM's shape
    assert error_rate(name, "".join(delta.get("content") or "" for delta in deltas)) < 0.1


@pytest.mark.parametrize("name", [SHORT, LONG])
@pytest.mark.parametrize("stream", [False, True])
def test_a_chat_client_can_use_whisper(whisper, name, stream):
    clip = {"data": base64.b64encode(audio(name)).decode(), "format": "wav"}
    messages = [{"role": "user", "content": [{"type": "input_audio", "input_audio": clip}]}]
    create = whisper.sdk().chat.completions.create
    reply = create(model="whisper", messages=messages, temperature=0, stream=stream)
    if stream:
        choices = [choice for event in reply for choice in event.choices]
        assert [choice.finish_reason for choice in choices if choice.finish_reason] == ["stop"]
        text = "".join(choice.delta.content or "" for choice in choices)
    else:
        text = reply.choices[0].message.content
    assert error_rate(name, text) < 0.1


@pytest.mark.parametrize("name", [SHORT, LONG])
def test_a_responses_client_can_use_whisper(whisper, name):
    url = "data:audio/wav;base64," + base64.b64encode(audio(name)).decode()
    said = [{"role": "user", "content": [{"type": "input_audio", "audio_url": url}]}]
    with whisper.sdk().responses.stream(model="whisper", input=said, temperature=0) as events:
        assert error_rate(name, events.get_final_response().output_text) < 0.1


def test_check_finds_that_whisper_hears(whisper):
    command = [sys.executable, "-m", "earpiece", "check", "--config", whisper.config]
    done = subprocess.run(command, env=clean_environment(), capture_output=True, text=True)
    print(done.stdout)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "whisper" in done.stdout
