"""`channels`: one side of a call, or a dialogue of both. Each word here is a tone of its own."""

import json
import re

import numpy as np
import pytest
from openai.types.audio import TranscriptionDiarized, TranscriptionVerbose

from earpiece.audio.decoders.vad_model import has_vad
from earpiece.cli.demo import RECORDING
from tests.support.audio import RATE, bursts, encode, samples, to_wav
from tests.support.chat import audio_part, changes, clips_in, events, streamed_text, with_audio
from tests.support.shared import missing
from tests.support.subtitles import usable_cues
from tests.support.upstream import completion

PITCHES = {"One.": 300, "Two.": 600, "Three.": 1000, "Four.": 1600, "Five.": 2500}
CALL = [(0, "One.", 1, 2), (1, "Two.", 3, 4), (0, "Three.", 40, 41), (1, "Four.", 40.5, 42)]
CALL += [(1, "Five.", 50, 51)]
DIALOGUE = "A: One.\nB: Two.\nA: Three.\nB: Four. Five."
SPLIT = {"channels": "split"}


def call_of(turns=CALL, seconds=52):
    sides = np.stack([bursts([], seconds, pitch=side, hiss=5) for side in (1, 2)], axis=1)
    for channel, word, start, end in turns:
        sides[:, channel] += bursts([(start, end)], seconds, pitch=PITCHES[word])
    return sides


def listen(call):
    """Writes down the loudest tone of each sound, however faint, with its times if asked."""
    signal = samples(clips_in(call)[0])
    is_loud = np.abs(signal[: len(signal) // 160 * 160].reshape(-1, 160)).max(axis=1) > 60
    edges = np.flatnonzero(np.diff(is_loud, prepend=False, append=False)).reshape(-1, 2) * 160
    segments = []
    for start, end in edges.tolist():
        pitch = np.abs(np.fft.rfft(signal[start:end])).argmax() * RATE / (end - start)
        word = min(PITCHES, key=lambda word: abs(PITCHES[word] - pitch))
        segments.append({"start": start / RATE, "end": end / RATE, "text": f" {word}"})
    text = "".join(segment["text"] for segment in segments)
    if not call.file:
        return completion(text)
    if ("response_format", "verbose_json") not in call.form:
        return {"text": text}
    words = [{"word": one["text"], "start": one["start"], "end": one["end"]} for one in segments]
    asks_for_words = any(value == "word" for _, value in call.form)
    return {"text": text, "segments": segments} | ({"words": words} if asks_for_words else {})


@pytest.fixture(autouse=True)
def _listening(backend):
    backend.answer = listen


def upload(gateway, audio, channels="split", headers=None, **fields):
    return gateway.http.post(
        f"/with/channels={channels}/v1/audio/transcriptions",
        data={"model": "m", **fields},
        files={"file": ("call", audio if isinstance(audio, bytes) else to_wav(audio))},
        headers=headers,
    )


def test_turns_are_packed_without_their_silence_and_merged_by_time(gateway, backend):
    reply = upload(gateway, call_of())
    assert reply.json()["text"] == DIALOGUE
    assert "split:channels" in changes(reply)
    assert sorted(round(len(samples(call.file[2])) / RATE) for call in backend.calls) == [3, 6]
    turns = reply.json()["earpiece"]["chunks"]
    assert [(turn["channel"], turn["text"]) for turn in turns] == [turn[:2] for turn in CALL]
    assert [record["audio_seconds"] for record in gateway.records()] == [52]


@pytest.mark.parametrize("model", ["m", "openai:gpt-4o-transcribe"], ids=["timed", "untimed"])
@pytest.mark.parametrize("format", ["verbose_json", "diarized_json"])
@pytest.mark.parametrize("seconds", [2, 30])
def test_segments_have_their_channel_and_the_calls_times(gateway, model, format, seconds):
    headers = {"x-earpiece-chunk-seconds": str(seconds + 0.2)}
    reply = upload(gateway, call_of(), headers=headers, model=model, response_format=format)
    kind = TranscriptionVerbose if format == "verbose_json" else TranscriptionDiarized
    found = kind.model_validate(reply.json())
    assert [(one.channel, one.speaker, one.text) for one in found.segments] == [
        (channel, "AB"[channel], word) for channel, word, *_ in CALL
    ]
    times = np.array([(one.start, one.end) for one in found.segments])
    assert times == pytest.approx(np.array([turn[2:] for turn in CALL]), abs=0.05)
    assert (found.duration, found.text) == (52, "One. Two. Three. Four. Five.")
    assert ("estimated:timestamps" in changes(reply)) == (model != "m")


def test_words_get_the_calls_times(gateway):
    fields = {"response_format": "verbose_json", "timestamp_granularities[]": ["word", "segment"]}
    words = upload(gateway, call_of(), model="openai:whisper-1", **fields).json()["words"]
    assert [(word["channel"], round(word["start"], 1)) for word in words] == [
        (channel, start) for channel, _, start, _ in CALL
    ]


@pytest.mark.parametrize("format", ["srt", "vtt"])
def test_subtitles_name_the_speaker_and_keep_their_rules_when_both_speak(gateway, backend, format):
    backend.answer = lambda call: {"text": f"{listen(call)['text']} and so on" * 6}
    call = call_of([(0, "One.", 1, 12), (1, "Two.", 2, 11)], 12)
    call *= np.abs(np.sin(np.arange(len(call)) * 10 / RATE))[:, None]  # syllables
    cues = usable_cues(upload(gateway, call, response_format=format).text, format, 12)
    lines = [line for *_, text in cues for line in re.split(r"\n(?=[AB]: )", text)]
    for label, word in (("A: ", "One."), ("B: ", "Two.")):
        said = " ".join(line[3:] for line in lines if line.startswith(label)).split()
        assert (said.count("on"), set(said)) == (6, {word, "and", "so", "on"})
    assert all(re.fullmatch("A: .*\nB: .*", text) for start, _, text in cues if 3 < start < 9)


def test_an_interruption_is_on_screen_while_it_is_spoken(gateway, backend):
    said = {" One.": "one two six ten red", " Two.": "Yes."}
    backend.answer = lambda call: {"text": said[listen(call)["text"]]}
    call = call_of([(0, "One.", 1, 6), (1, "Two.", 2, 3)], 8)
    cues = usable_cues(upload(gateway, call, response_format="srt").text, "srt", 8)
    ((start, end),) = [cue[:2] for cue in cues if "B: Yes." in cue[2]]
    assert (cues[0][0], start, end, cues[-1][1]) == pytest.approx((1, 2, 3, 6), abs=0.1)
    assert re.findall("[a-z]{3}", " ".join(cue[2] for cue in cues)) == said[" One."].split()


@pytest.mark.parametrize("format", ["json", "text", "diarized_json"])
def test_a_stream_says_what_the_whole_reply_says(gateway, format):
    headers = {"x-earpiece-chunk-seconds": "3"}
    reply = upload(gateway, call_of(), headers=headers, response_format=format, stream="true")
    *sent, done, _ = events(reply)
    assert "".join(event.get("delta", "") for event in sent) == done["text"]
    if format == "diarized_json":
        assert [event["channel"] for event in sent if "speaker" in event] == [0, 1, 0, 1, 1]
    else:
        assert done["text"] == DIALOGUE


@pytest.mark.parametrize("model", ["m", "whisper"])
def test_chat_and_responses_get_the_dialogue(gateway, model):
    content = with_audio(to_wav(call_of()))
    reply = gateway.chat(content, model=model, earpiece=SPLIT).json()
    assert (reply["choices"][0]["message"]["content"], "segments" in reply) == (DIALOGUE, False)
    streamed = gateway.chat(content, model=model, earpiece=SPLIT, stream=True)
    assert streamed_text(streamed) == DIALOGUE
    sdk = gateway.sdk(path="/with/channels=split,task_type=asr/v1")
    response = sdk.responses.create(model=model, input=[{"role": "user", "content": content[:1]}])
    assert response.output_text == DIALOGUE


@pytest.mark.parametrize("reference", ["one two three four five", DIALOGUE])
def test_labels_are_not_counted_as_words(gateway, reference):
    gateway.chat(with_audio(to_wav(call_of())), earpiece=SPLIT | {"reference": reference})
    [record] = gateway.records()
    assert (record["word_errors"], record["reference_words"]) == (0, 5)


@pytest.mark.parametrize("gain", [1, -1, 0.5, 1.2])
@pytest.mark.parametrize("format", ["wav", "mp3"])
def test_channels_that_are_copies_give_one_transcript(gateway, backend, gain, format):
    side = call_of()[:, 0]
    reply = upload(gateway, encode(to_wav(np.stack([side, gain * side], axis=1)), format))
    assert (reply.json()["text"], len(backend.calls)) == ("A: One. Three.", 1)


@pytest.mark.parametrize("pitch", [400, 425, 1000])
@pytest.mark.parametrize(("gain", "delay"), [(1, 0), (-1, 0), (0.3, 0.21), (1, -0.21)])
def test_copies_of_a_pure_tone_give_one_transcript(gateway, pitch, gain, delay):
    time = np.arange(8 * RATE) / RATE
    side = 9000 * np.sin(2 * np.pi * pitch * time) * np.isin(time // 0.5, [1, 2, 8, 9])
    call = np.stack([side, gain * np.roll(side, round(delay * RATE))], axis=1)
    turns = upload(gateway, call).json()["earpiece"]["chunks"]
    assert [turn["speaker"] for turn in turns] == ["B" if delay < 0 else "A"] * 2


@pytest.mark.parametrize(("gain", "delay"), [(0.03, 0), (0.3, 0.01), (0.1, 0.2)])
def test_crosstalk_is_not_transcribed_twice(gateway, gain, delay):
    call = call_of()
    call += gain * np.roll(call[:, ::-1], round(delay * RATE), axis=0)
    assert upload(gateway, call).json()["text"] == DIALOGUE


def test_a_quiet_speaker_is_no_crosstalk_even_while_the_other_speaks(gateway):
    call = call_of([(0, "One.", 1, 3), (1, "Four.", 1.1, 3)], 4) * [1, 0.05]
    assert upload(gateway, call).json()["text"] == "A: One.\nB: Four."


def test_speech_in_loud_noise_is_found_and_an_idle_sides_rumble_is_not(gateway, backend):
    rumble = np.convolve(bursts([], 8, hiss=8), np.ones(100), "same")
    call = np.stack([bursts([(2, 3), (5, 6)], 8, level=2000, hiss=1000), rumble / 3], axis=1)
    backend.answer = lambda call: {"text": "Yes. No."}
    turns = upload(gateway, call).json()["earpiece"]["chunks"]
    assert [(turn["channel"], round(turn["start"])) for turn in turns] == [(0, 2), (0, 5)]


def test_a_loud_ring_tone_does_not_hide_the_quiet_speaker_who_answers(gateway):
    call = call_of([(0, "Three.", 1, 4)], 12) * 5 + call_of([(0, "One.", 10, 11)], 12) / 5
    turns = upload(gateway, call).json()["earpiece"]["chunks"]
    assert [round(turn["start"]) for turn in turns] == [1, 10]


def test_with_vad_a_tone_is_no_turn(gateway, backend):
    if not has_vad():
        missing("needs the extra `vad`")
    call = call_of([(0, "Three.", 1, 2)], 8)
    call[3 * RATE :, 1] += samples(RECORDING.read_bytes())[: 5 * RATE]
    reply = upload(gateway, call, headers={"x-earpiece-vad": "true"})
    assert {turn["channel"] for turn in reply.json()["earpiece"]["chunks"]} == {1}


def test_no_line_keeps_the_header_of_qwens_transcripts(gateway, backend):
    backend.answer = lambda call: {"text": f"language English<asr_text>{listen(call)['text']}"}
    assert upload(gateway, call_of()).json()["text"] == DIALOGUE


def test_a_text_model_reads_the_dialogue_and_only_what_was_sent_is_paid_for(serve, backend):
    models = {"ears": {"uploads_via": "chat", "prices": {"audio_per_minute": 60}}}
    gateway = serve(upstream=backend.url, models=models | {"reader": {"transcriber": "ears"}})
    found = upload(gateway, call_of(), model="ears", response_format="diarized_json").json()
    assert [one["speaker"] for one in found["segments"]] == list("ABABB")
    sent = sum(len(samples(clips_in(call)[0])) for call in backend.calls) / RATE
    assert gateway.records()[0]["cost"] == pytest.approx(sent)
    backend.answer = lambda call: listen(call) if clips_in(call) else completion("Numbers.")
    content = [audio_part(to_wav(call_of())), {"type": "text", "text": "What is it about?"}]
    gateway.chat(content, model="reader", earpiece=SPLIT).raise_for_status()
    assert json.dumps(DIALOGUE)[1:-1].encode() in backend.calls[-1].raw


def test_a_turn_longer_than_the_window_is_cut_and_all_of_it_is_sent(gateway, backend):
    call = call_of([(1, "Two.", 1, 71)], 72) * 2
    segments = upload(gateway, call, response_format="verbose_json").json()["segments"]
    lengths = [len(samples(sent.file[2])) / RATE for sent in backend.calls]
    assert (max(lengths) <= 30, sum(lengths)) == (True, pytest.approx(70.5, abs=0.1))
    assert [one["end"] for one in segments[:-1]] == [one["start"] for one in segments[1:]]


@pytest.mark.parametrize("format", ["json", "srt", "diarized_json"])
def test_a_call_in_which_nobody_speaks_is_not_sent(gateway, backend, format):
    reply = upload(gateway, call_of([], 5), response_format=format).raise_for_status()
    assert ("skipped:no_speech" in changes(reply), backend.calls) == (True, [])


def test_a_split_call_can_be_perturbed(gateway):
    headers = {"x-earpiece-perturb": "speed:2"}
    found = upload(gateway, call_of(), headers=headers, response_format="verbose_json").json()
    starts = [one["start"] for one in found["segments"]]
    assert starts == pytest.approx([turn[2] / 2 for turn in CALL], abs=0.1)


@pytest.mark.parametrize("seconds", [5, 52])
def test_one_channel_is_selected_by_its_number(gateway, seconds):
    reply = upload(gateway, call_of(seconds=seconds), channels=1)
    assert reply.json()["text"].strip() == ("Two." if seconds == 5 else "Two. Four. Five.")
    assert "selected:channel" in changes(reply)
    assert not any(change.startswith("downmixed") for change in changes(reply))


@pytest.mark.parametrize(
    ("channels", "fields", "named"),
    [
        (2, {}, "no channel 2"),
        (-1, {}, "'channels' must be"),
        ("left", {}, "'channels' must be"),
        (True, {}, "'channels' must be"),
        ("split", {"n": 2}, "'n'"),
        ("split", {"response_format": {"type": "json_object"}}, "JSON"),
    ],
)
def test_what_cannot_be_served_is_refused_by_name(gateway, backend, channels, fields, named):
    content = with_audio(to_wav(call_of(seconds=2)))
    reply = gateway.chat(content, earpiece={"channels": channels}, **fields)
    assert (reply.status_code, backend.calls) == (400, [])
    assert named in reply.json()["error"]["message"]


def test_a_question_and_two_clips_are_refused(gateway):
    part = audio_part(to_wav(call_of(seconds=2)))
    question = {"type": "text", "text": "Why is the caller angry?"}
    for content, named in (([part, question], "transcriber"), ([part, part], "one clip")):
        assert named in gateway.chat(content, earpiece=SPLIT).json()["error"]["message"]
