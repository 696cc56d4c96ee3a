"""A transcript misses no stretch, keeps its speakers apart, and makes usable subtitles."""

import base64

import numpy as np
import pytest
from aiohttp import web

from tests.support import audio
from tests.support.chat import clips_in, events, with_audio
from tests.support.heard import b64, changes, heard
from tests.support.provider_replies import response
from tests.support.subtitles import usable_cues, words_in
from tests.support.upstream import chunk, completion, stream

CUT = {"x-earpiece-chunk-seconds": "4", "x-earpiece-cut": "fixed"}
MEASURED = {"x-earpiece-guard": "flag"}
FORMATS = ["json", "text", "verbose_json", "srt", "vtt"]
STORY = " ".join(f"Sentence {n} tells of thing {n}, and of its many small parts." for n in range(9))
EIGHT = "One two three four five six seven eight."


def upload(fleet, model, wav, headers=None, **fields):
    form, file = {"model": model, **fields}, {"file": ("a.wav", wav)}
    return fleet.http.post("/v1/audio/transcriptions", data=form, files=file, headers=headers)


def steps(*seconds):
    """A clip whose stretches are ever louder, so that `step_of` can tell its chunks apart."""
    waves = [
        np.sin(np.arange(length * audio.RATE) / 5) * 1000 * n for n, length in enumerate(seconds, 1)
    ]
    return audio.to_wav(np.concatenate(waves))


def step_of(call):
    return round(audio.samples(clips_in(call)[0]).max() / 1000)


def form_of(call):
    return dict(call.form).get("response_format", "json")


def refusal():
    reply = completion(None)
    reply["choices"][0]["message"]["refusal"] = "I cannot help with that."
    return reply


@pytest.mark.parametrize("streams", ["false", "true"])
@pytest.mark.parametrize("form", FORMATS)
def test_a_filtered_chunk_fails_the_upload_and_is_named(fleet, mocks, form, streams):
    filtered = completion("", "content_filter")
    mocks["vllm"].answer = lambda call: filtered if step_of(call) == 2 else completion()
    reply = upload(fleet, "vllm-chat", steps(4, 4, 4), CUT, response_format=form, stream=streams)
    error = (events(reply)[-1] if reply.status_code == 200 else reply.json())["error"]
    assert (error["code"], "from 4.0 s to 8.0 s" in error["message"]) == ("content_filter", True)
    assert fleet.records()[0]["outcome"] != "ok"


@pytest.mark.parametrize(
    "withheld",
    [completion("It be", "content_filter: RECITATION"), refusal(), completion("", "length")],
)
def test_an_upload_that_is_not_cut_has_no_gap_either(fleet, mocks, withheld):
    mocks["gemini"].answer = lambda call: withheld
    assert upload(fleet, "gemini-chat", steps(2), response_format="text").status_code == 400


def test_a_joined_chat_or_response_has_no_gap_and_a_short_chat_is_the_models_own(fleet, mocks):
    mocks["vllm"].answer = lambda call: refusal()
    assert fleet.chat(with_audio(steps(4, 4)), headers=CUT).status_code == 400
    assert fleet.chat(with_audio(steps(2))).json() == refusal()
    filtered = response("") | {"incomplete_details": {"reason": "content_filter"}}
    mocks["openai"].answer = lambda call: filtered
    ask = {"model": "openai:m", "input": [{"role": "user", "content": with_audio(steps(4, 4))[:1]}]}
    assert fleet.http.post("/v1/responses", json=ask, headers=CUT).status_code == 400


@pytest.mark.parametrize("reason", ["content_filter", "length"])
def test_a_relayed_stream_that_stops_early_says_so(fleet, mocks, reason):
    pieces = [chunk({"content": "One"}), 0.02, chunk(None, reason), b"data: [DONE]\n\n"]
    mocks["vllm"].answer = lambda call: stream(call, pieces)
    upload(fleet, "m", steps(2), stream="true")
    [record] = fleet.records()
    assert record.get("error") == reason or "truncated:length" in record["changes"]


@pytest.mark.parametrize("model", ["openai:gpt-4o-transcribe", "gemini-chat"])
def test_audio_whose_text_passes_the_token_limit_is_sent_again_in_pieces(fleet, mocks, model):
    def answer(call):
        seconds = audio.seconds(clips_in(call)[0])
        text, is_cut_off = f'{{"heard": [{seconds}]}}', seconds > 50
        usage = {"input_tokens": 7, "output_tokens": 2000 if is_cut_off else 3}
        return (
            {"text": text, "usage": usage}
            if call.file
            else completion(text, "length" if is_cut_off else "stop")
        )

    mocks["openai"].answer = mocks["gemini"].answer = answer
    reply = upload(fleet, model, audio.speechlike(70))
    assert sum(pieces := heard(reply.json()["text"])) == pytest.approx(70)
    assert (len(pieces), reply.json()["usage"]["input_tokens"]) == (2, 21)
    assert changes(reply) & {"recut:length", "truncated:length"} == {"recut:length"}


def loses_untimed_text(call):
    """Like vLLM, where the model closed only its first segment."""
    segment = {"id": 0, "start": 0, "end": 3, "text": " One two"}
    return (
        {"text": " One two", "segments": [segment]} if form_of(call) != "json" else {"text": EIGHT}
    )


@pytest.mark.parametrize("container", ["wav", "mp3"])
@pytest.mark.parametrize(("seconds", "chunks"), [(20, 1), (50, 2)])
@pytest.mark.parametrize("form", ["verbose_json", "srt"])
def test_text_that_has_no_times_is_recovered(fleet, mocks, form, seconds, chunks, container):
    mocks["vllm"].answer = loses_untimed_text
    reply = upload(
        fleet, "m", audio.encode(audio.speechlike(seconds), container), response_format=form
    )
    if form == "srt":
        words = words_in(usable_cues(reply.text, form, seconds + 0.1))
    else:
        words = " ".join(segment["text"] for segment in reply.json()["segments"]).split()
        assert words == reply.json()["text"].split()
    assert (words, "estimated:timestamps" in changes(reply)) == (EIGHT.split() * chunks, True)


@pytest.mark.parametrize("container", ["wav", "flac"])
def test_silence_outside_the_segments_costs_no_second_call(fleet, mocks, container):
    mocks["vllm"].answer = loses_untimed_text
    wav = audio.to_wav(np.pad(audio.samples(audio.tone(3)), (0, 10 * audio.RATE)))
    reply = upload(fleet, "m", audio.encode(wav, container), response_format="verbose_json")
    assert (reply.json()["text"], changes(reply), len(mocks["vllm"].calls)) == (
        " One two",
        set(),
        1,
    )


def test_segments_are_completed_from_the_replys_own_text(fleet, mocks):
    mocks["groq"].answer = lambda call: loses_untimed_text(call) | {"text": EIGHT}
    reply = upload(fleet, "groq:m", audio.speechlike(9), response_format="verbose_json")
    assert [s["text"] for s in reply.json()["segments"]] == [" One two", EIGHT[8:]]
    assert len(mocks["groq"].calls) == 1


@pytest.mark.parametrize("kind", ["srt", "vtt"])
@pytest.mark.parametrize("model", ["openai:gpt-transcribe", "gemini-chat"])
def test_a_model_without_times_gives_usable_subtitles(fleet, mocks, model, kind):
    mocks["openai"].answer = lambda call: {"text": STORY}
    mocks["gemini"].answer = lambda call: completion(f"<think>Hm.</think>{STORY}")
    cues = usable_cues(
        upload(fleet, model, audio.speechlike(55), response_format=kind).text, kind, 55
    )
    assert words_in(cues) == STORY.split() * 2
    assert all(said.endswith((".", ",")) for _, _, said in cues)


@pytest.mark.parametrize("kind", ["srt", "vtt"])
def test_a_backends_own_subtitles_are_reflowed(fleet, mocks, kind):
    times = "00:00:01.000 --> 00:00:28.000"
    head = f"1\r\n{times.replace('.', ',')}" if kind == "srt" else f"WEBVTT\r\n\r\n{times}"
    mocks["openai"].answer = lambda call: web.Response(text=f"{head}\r\n<i>1</i> {STORY}\r\n42\r\n")
    reply = upload(fleet, "openai:whisper-1", audio.speechlike(29), MEASURED, response_format=kind)
    assert words_in(usable_cues(reply.text, kind, 28)) == ["<i>1</i>", *STORY.split(), "42"]
    assert changes(reply) == {"reflowed:subtitles"}


def test_a_diarizing_model_gives_subtitles_its_own_times(fleet, mocks):
    reply = upload(fleet, "openai:gpt-4o-transcribe-diarize", steps(3), response_format="srt")
    assert heard(usable_cues(reply.text, "srt", 3)[0][2]) == [3]
    assert (form_of(mocks["openai"].calls[0]), changes(reply)) == (
        "diarized_json",
        {"changed:response_format"},
    )


def test_word_times_that_a_model_lacks_are_reported_and_real_ones_get_no_segments(fleet, mocks):
    ask = {"response_format": "verbose_json", "timestamp_granularities[]": "word"}
    assert "dropped:timestamp_granularities" in changes(
        upload(fleet, "openai:gpt-transcribe", steps(2), **ask)
    )
    mocks["openai"].answer = lambda call: {
        "text": "Hi.",
        "words": [{"word": "Hi", "start": 1, "end": 2}],
    }
    reply = upload(fleet, "openai:whisper-1", steps(4, 4), CUT, **ask)
    assert ([word["start"] for word in reply.json()["words"]], reply.json()["segments"]) == (
        [1, 5],
        [],
    )
    assert changes(reply) == {"cut:fixed"}


def test_each_language_is_listed_once(fleet, mocks):
    mocks["openai"].answer = lambda call: {
        "text": "Hi.",
        "languages": [{"code": "de" if step_of(call) == 2 else "en"}],
    }
    whole = upload(
        fleet, "openai:gpt-transcribe", steps(4, 4, 4), CUT, response_format="verbose_json"
    ).json()
    assert (whole["languages"], whole["language"]) == ([{"code": "en"}, {"code": "de"}], "en")


@pytest.mark.parametrize("provider", ["vllm", "openai", "mistral", "together", "openrouter"])
def test_no_two_chunks_share_a_speakers_label(fleet, provider):
    ask = {"response_format": "diarized_json"}
    reply = upload(fleet, f"{provider}:m", steps(4, 4, 4), CUT, **ask)
    labels = [segment["speaker"] for segment in reply.json()["segments"]]
    assert [label[:2] for label in labels] == ["1-", "2-", "3-"]
    assert "unchecked:speakers" in changes(reply)
    whole = upload(fleet, f"{provider}:m", steps(2), **ask)
    assert [segment["speaker"] for segment in whole.json()["segments"]] == [labels[0][2:]]
    assert "unchecked:speakers" not in changes(whole)


@pytest.mark.parametrize("headers", [{}, CUT])
def test_a_diarized_stream_has_an_event_for_each_segment(fleet, headers):
    reply = upload(fleet, "m", steps(4, 4), headers, response_format="diarized_json", stream="true")
    *pairs, done, _ = events(reply)
    deltas, segments = pairs[0::2], pairs[1::2]
    assert {segment["type"] for segment in segments} == {"transcript.text.segment"}
    ids = [f"seg_{n}" for n in range(2 if headers else 1)]
    assert (
        [delta["segment_id"] for delta in deltas] == [segment["id"] for segment in segments] == ids
    )
    assert "".join(delta["delta"] for delta in deltas) == done["text"]


def test_togethers_words_within_turns_are_on_the_clips_clock(fleet, mocks):
    word = {"word": "Hi.", "start": 1, "end": 2, "speaker_id": "S"}
    turn = {"start": 1, "end": 2, "text": "Hi.", "speaker_id": "S", "words": [word]}
    mocks["together"].answer = lambda call: {"text": "Hi.", "speaker_segments": [turn]}
    last = upload(fleet, "together:m", steps(4, 4), CUT, response_format="diarized_json").json()[
        "segments"
    ][-1]
    assert (last["speaker"], last["words"]) == (
        "2-S",
        [word | {"start": 5, "end": 6, "speaker_id": "2-S"}],
    )


def turns(*speakers):
    segments = [
        {"start": 3 * n, "end": 3 * n + 3, "text": "Hi.", "speaker": name}
        for n, name in enumerate(speakers)
    ]
    return {"text": "Hi. " * len(speakers), "segments": segments}


def test_the_first_chunks_voices_name_the_speakers_of_the_others(fleet, mocks):
    mocks["openai"].answer = lambda call: (
        turns("A", "B") if step_of(call) == 1 else turns("1-B", "A")
    )
    headers = CUT | {"x-earpiece-chunk-seconds": "6"}
    reply = upload(
        fleet,
        "openai:gpt-4o-transcribe-diarize",
        steps(6, 6),
        headers,
        response_format="diarized_json",
    )
    assert [segment["speaker"] for segment in reply.json()["segments"]] == [
        "1-A",
        "1-B",
        "1-B",
        "2-A",
    ]
    known = [value for name, value in mocks["openai"].calls[1].form if name.startswith("known")]
    lengths = [audio.seconds(base64.b64decode(url.partition(",")[2])) for url in known[2:]]
    assert (known[:2], lengths) == (["1-A", "1-B"], [3, 3])


@pytest.mark.parametrize(("seconds", "references"), [(805, 2), (830, 0)])
def test_a_full_chunk_fits_beside_the_voices(fleet, mocks, seconds, references):
    voices = [f"data:audio/wav;base64,{b64(audio.tone(8))}"] * references
    ask = {"known_speaker_names[]": ["A", "Bob"][:references], "known_speaker_references[]": voices}
    model, wav = "openai:gpt-4o-transcribe-diarize", audio.tone(seconds)
    segments = upload(fleet, model, wav, response_format="diarized_json", **ask).json()["segments"]
    assert sum(segment["end"] - segment["start"] for segment in segments) == pytest.approx(seconds)
    assert [segment["speaker"] for segment in segments] == (
        ["A", "A"] if references else ["1-A", "2-A"]
    )


def test_vllms_diarizing_model_takes_a_recording_whole(fleet, mocks):
    model = "OpenMOSS-Team/MOSS-Transcribe-Diarize"
    reply = upload(fleet, model, audio.tone(90, rate=4000), response_format="diarized_json")
    assert (changes(reply), len(mocks["vllm"].calls)) == (set(), 1)


@pytest.mark.parametrize(("said", "labels"), [("", ["1-A"]), ("Hm.", ["1-A", "unknown-1"])])
def test_a_chunk_in_which_vllm_finds_no_turn_fails_nothing_and_loses_nothing(
    fleet, mocks, said, labels
):
    def answer(call):
        if step_of(call) == 1:
            return turns("A")
        error = {"message": "Model output did not contain a valid diarized transcript"}
        return {"text": said} if form_of(call) == "json" else web.json_response(error, status=400)

    mocks["vllm"].answer = answer
    whole = upload(fleet, "moss-diarize", steps(4, 4), CUT, response_format="diarized_json").json()
    assert ([s["speaker"] for s in whole["segments"]], whole["text"]) == (
        labels,
        f"Hi. {said}".strip(),
    )


def test_max_reply_mb_bounds_every_reply_that_the_gateway_keeps(serve, upstream):
    gateway, piece = serve(upstream=upstream.url, max_reply_mb=1), "word " * 2**14
    upstream.answer = lambda call: stream(call, [chunk({"content": piece}), 0.01] * 100)
    ask = {
        "model": "m",
        "stream": True,
        "input": [{"role": "user", "content": with_audio(steps(1))[:1]}],
    }
    translated = gateway.http.post("/v1/responses", json=ask)
    relayed = upload(gateway, "m", steps(1), MEASURED, stream="true")
    upstream.answer = lambda call: {"text": "Hi.", "more": piece * 8}
    joined = upload(gateway, "m", steps(4, 4), CUT)
    errors = [events(translated)[-1], events(relayed)[-1], joined.json()]
    assert [error["error"]["code"] for error in errors] == ["reply_too_large"] * 3
    assert len(translated.content) < 1.1 * 2**20
