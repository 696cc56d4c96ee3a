"""`uploads_via: chat`: a transcription client in front of a model that only chats."""

import json

import pytest

from tests.support import audio
from tests.support.heard import changes, heard
from tests.support.provider_facts import FACTS
from tests.support.upstream import completion

WAV = audio.speechlike(1.5)
CUT = {"x-earpiece-chunk-seconds": "5", "x-earpiece-cut": "fixed"}
TRANSLATED = "translated:transcriptions>chat"


def upload(fleet, model, route="transcriptions", **fields):
    form = {"model": model, **fields}
    return fleet.http.post(f"/v1/audio/{route}", data=form, files={"file": ("a.wav", WAV)})


def prompt_of(call):
    return call.json["messages"][-1]["content"][-1]["text"]


@pytest.mark.parametrize("model", [*(f"{n}-chat" for n in FACTS if FACTS[n].shapes), "qwen-omni"])
def test_every_provider_that_hears_can_transcribe_whole_or_streamed(fleet, model):
    ask = {"model": model, "file": ("a.wav", WAV), "language": "de"}
    transcriptions = fleet.sdk().audio.transcriptions
    raw = transcriptions.with_raw_response.create(**ask, extra_headers={"x-earpiece-strict": "1"})
    *deltas, done = transcriptions.create(**ask, stream=True)
    assert json.loads(raw.parse().text) == {"heard": [1.5], "ignored": []}
    assert "".join(delta.delta for delta in deltas) == done.text == raw.parse().text
    assert changes(raw) - {"changed:stream"} == {TRANSLATED}
    assert (raw.parse().usage.input_tokens, done.usage.output_tokens) == (7, 3)
    assert [(r["route"], r["total_tokens"]) for r in fleet.records()] == [
        ("transcriptions", 10)
    ] * 2


def test_a_long_file_in_each_format(fleet, mocks):
    mocks["gemini"].answer = lambda call: completion("Hello.")

    def transcribe(response_format):
        return fleet.sdk().audio.transcriptions.create(
            model="gemini-chat",
            file=("a.wav", audio.speechlike(8)),
            response_format=response_format,
            extra_headers=CUT,
        )

    assert transcribe("json").text == transcribe("text").strip() == "Hello. Hello."
    assert [(s.start, s.end) for s in transcribe("verbose_json").segments] == [(0, 5), (5, 8)]
    assert transcribe("srt").endswith("2\n00:00:05,000 --> 00:00:08,000\nHello.\n\n")
    assert transcribe("vtt").startswith("WEBVTT\n\n00:00:00.000 --> 00:00:05.000\nHello.")
    assert "estimated:timestamps" in fleet.records()[-1]["changes"]


def test_hints_go_into_the_prompt_and_numbers_become_numbers(fleet, mocks):
    hints = {"language": "de", "prompt": "A talk on {braces}.", "keywords[]": ["vLLM", "Qwen"]}
    assert upload(fleet, "vllm-chat", top_p="0.5", seed="7", **hints).status_code == 200
    [call] = mocks["vllm"].calls
    assert all(hint in prompt_of(call) for hint in (": de.", "{braces}", "vLLM, Qwen"))
    sent = {name: value for name, value in call.json.items() if name != "messages"}
    assert json.dumps(sent) == '{"model": "m", "top_p": 0.5, "seed": 7, "temperature": 0}'


def test_a_translation_asks_for_english(fleet, mocks):
    reply = upload(fleet, "gemini-chat", "translations")
    assert (heard(reply.json()["text"]), changes(reply)) == (
        [1.5],
        {"translated:translations>chat"},
    )
    assert "into English" in prompt_of(mocks["gemini"].calls[0])


def test_a_model_that_takes_no_instruction_gets_its_own_language_field(fleet, mocks):
    assert heard(upload(fleet, "qwen-asr", language="zh", prompt="Names.").json()["text"]) == [1.5]
    sent = mocks["dashscope"].calls[0].json
    assert sent["asr_options"] == {"language": "zh"}
    assert [message["role"] for message in sent["messages"]] == ["system", "user"]
    assert upload(fleet, "qwen-asr", "translations").status_code == 400


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("timestamp_granularities[]", "word"),
        ("response_format", "diarized_json"),
        ("diarize", "true"),
    ],
)
def test_word_times_and_speakers_are_refused_by_name(fleet, mocks, name, value):
    reply = upload(fleet, "gemini-chat", **{"response_format": "verbose_json", name: value})
    assert (reply.status_code, reply.json()["error"]["param"]) == (400, name.removesuffix("[]"))
    assert not mocks["gemini"].calls


def test_an_answer_that_was_cut_off_is_reported(fleet, mocks):
    mocks["vllm"].answer = lambda call: completion("One, t", "length")
    assert "truncated:length" in changes(upload(fleet, "vllm-chat", response_format="text"))
    assert fleet.records()[0]["finish_reason"] == "length"


def test_without_the_setting_the_refusal_names_it(fleet):
    assert "uploads_via: chat" in upload(fleet, "gemini:m").json()["error"]["message"]
