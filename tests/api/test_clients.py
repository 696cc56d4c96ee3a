"""The OpenAI SDK, LangChain and LiteLLM, unchanged."""

import openai
import pytest

from tests.support.audio import encode, speechlike, tone
from tests.support.chat import b64, clips_in, user, with_audio
from tests.support.upstream import chunk, event, stream

LONG = speechlike(40)
TWICE = "Hi there. Hi there."


def test_the_openai_sdk(gateway):
    client, messages = gateway.sdk(), user(with_audio(LONG))
    reply = client.chat.completions.create(model="m", messages=messages)
    assert (reply.choices[0].message.content, reply.earpiece["num_audio_chunks"]) == (TWICE, 2)
    with client.chat.completions.stream(model="m", messages=messages) as streamed:
        assert streamed.get_final_completion().choices[0].message.content == TWICE
    assert (
        client.audio.transcriptions.create(model="m", file=LONG, response_format="text")
        == f"{TWICE}\n"
    )
    assert "whisper" in [model.id for model in client.models.list()]


async def test_the_async_sdk(gateway):
    async with openai.AsyncOpenAI(base_url=f"{gateway.url}/v1", api_key="k") as client:
        pieces = await client.chat.completions.create(
            model="m", messages=user(with_audio(LONG)), stream=True
        )
        assert "".join([piece.choices[0].delta.content or "" async for piece in pieces]) == TWICE
        assert (await client.audio.transcriptions.create(model="m", file=LONG)).text == TWICE


def test_the_azure_sdk(gateway, backend):
    client = openai.AzureOpenAI(azure_endpoint=gateway.url, api_key="k", api_version="2024-10-21")
    assert client.chat.completions.create(model="dep", messages=user()).usage.total_tokens == 10
    assert backend.calls[0].json["model"] == "dep"


def test_tools(gateway, backend):
    called = {
        "index": 0,
        "id": "c",
        "type": "function",
        "function": {"name": "f", "arguments": "{}"},
    }
    pieces = [chunk({"role": "assistant", "tool_calls": [called]}), chunk(None, "tool_calls")]
    backend.answer = lambda call: stream(call, [*pieces, event(b"[DONE]")])
    tools = [{"type": "function", "function": {"name": "f", "parameters": {"type": "object"}}}]
    request = {"model": "openai:gpt-audio", "messages": user(with_audio(tone(1))), "tools": tools}
    with gateway.sdk().chat.completions.stream(**request) as streamed:
        assert streamed.get_final_completion().choices[0].message.tool_calls[0].function.name == "f"
    assert backend.calls[0].json["tools"] == tools
    assert gateway.stats()["requests"]["empty"] == 0


def test_langchain(gateway, backend):
    from langchain_openai import ChatOpenAI

    model = ChatOpenAI(base_url=f"{gateway.url}/v1", api_key="k", model="openai:gpt-audio")
    mp3 = encode(tone(1), "mp3")
    block = {"type": "audio", "base64": b64(mp3), "mime_type": "audio/mpeg"}
    reply = model.invoke(user([block]))
    assert (reply.content, reply.usage_metadata["total_tokens"]) == ("Hi there.", 10)
    assert backend.calls[0].json["messages"][0]["content"][0]["input_audio"]["format"] == "mp3"
    assert "".join(piece.content for piece in model.stream(user([block]))) == "Hi there."


@pytest.mark.filterwarnings("ignore")
def test_litellm(gateway, backend, monkeypatch):
    monkeypatch.setenv("LITELLM_LOCAL_MODEL_COST_MAP", "True")  # or importing it goes online
    import litellm

    where = {"model": "openai/m", "api_base": f"{gateway.url}/v1", "api_key": "k"}
    reply = litellm.completion(messages=user(with_audio(LONG)), **where)
    assert (reply.choices[0].message.content, reply.usage.total_tokens) == (TWICE, 20)
    pieces = litellm.completion(messages=user(with_audio(tone(1))), stream=True, **where)
    assert "".join(piece.choices[0].delta.content or "" for piece in pieces) == "Hi there."
    assert clips_in(backend.calls[-1]) == [tone(1)]
