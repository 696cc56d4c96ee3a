"""Digests of what was asked and answered, so that records can be matched without keeping text.

A harness's output finds its request by `prompt_digest` and `reply_digest`. A further turn finds
the turn before it because its `continues` equals that request's `conversation`.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import msgspec
from xxhash import xxh3_64_hexdigest, xxh3_64_intdigest

from earpiece.wire.body import Blob, Json, dicts, text_of
from earpiece.wire.reply.reasoning import said_text
from earpiece.wire.request.shapes import Slot

_MAX_ID_LENGTH = 256


class Conversation(msgspec.Struct, frozen=True):
    """What a request says, reduced to digests."""

    prompt_digest: str | None = None  # of the last user message's text
    continues: str | None = None  # the conversation up to its last reply, or that reply's id
    state: int | None = None  # the running digest of all its messages
    prompts: int | None = None  # how many prompts a batch has; None for a single one

    def with_reply(self, reply: str | None) -> str | None:
        """The `continues` of a request that carries on from here. Takes a `reply_digest`."""
        if self.state is None or reply is None:
            return None
        return xxh3_64_hexdigest(reply.encode(), self.state)


def read_conversation(body: Json, labels: str = "") -> Conversation:
    """Takes the body of any route, once its audio is read. Turns must share their `labels`."""
    messages = body.get("messages") or body.get("input")
    if isinstance(messages, str):
        messages = [{"role": "user", "content": messages}]
    if not (isinstance(messages, list) and messages and isinstance(messages[0], dict)):
        return _read_prompt(body.get("prompt"))
    state = _chain(f"{labels}\0{body.get('instructions')}", 0)
    continues, prompt = None, None
    reply: list[Json] = []  # Responses spreads one reply over several items
    for message in messages:
        if not isinstance(message, dict):
            continue
        role = message.get("role")
        if role != "user" and is_from_model(message):
            reply.append(message)
            continue
        if reply:
            state = _chain(digest_of_reply_items(reply), state)
            continues, reply = f"{state:016x}", []
        content = message.get("content") or message.get("output")
        state = _chain_content(content, state)
        prompt = content if role == "user" else prompt
    if reply:  # the model is asked to carry on with its own words
        state = _chain(digest_of_reply_items(reply), state)
        continues = f"{state:016x}"
    if "previous_response_id" in body:
        continues = kept_id(body["previous_response_id"]) or continues
    return Conversation(prompt_digest(text_of(prompt)), continues, state)


def _read_prompt(prompt: Any) -> Conversation:
    """A completion's prompt is text, a list of token ids, or a batch of either."""
    if isinstance(prompt, list) and prompt and isinstance(prompt[0], str | list):
        if len(prompt) > 1:
            return Conversation(prompts=len(prompt))
        prompt = prompt[0]
    return Conversation(prompt_digest(prompt) if isinstance(prompt, str) else None)


def prompt_digest(prompt: str | list[Any]) -> str:
    """Digests a plain prompt, or the text of the last user message in a list of messages."""
    if not isinstance(prompt, str):
        asked = [message for message in dicts(prompt) if message.get("role") == "user"]
        prompt = text_of(asked[-1].get("content")) if asked else ""
    return xxh3_64_hexdigest(prompt.strip().encode(errors="replace"))


def reply_digest(text: str, calls: Sequence[str] = ()) -> str:
    """Digests what clients keep of a reply: its tool calls' ids, or else its text.

    They rewrite a call's arguments, drop reasoning and trim spaces, so those are left out.
    """
    kept = "\0".join(calls) or text.rpartition("</think>")[2].strip()
    return xxh3_64_hexdigest(kept.encode(errors="replace"))


def is_from_model(item: Json) -> bool:
    """Whether a chat message or a Responses item is part of a reply."""
    role = item.get("role")
    if role is not None:
        return bool(role == "assistant")
    return str(item.get("type")).endswith(("_call", "reasoning"))


def digest_of_reply_items(items: Sequence[Json]) -> str:
    """The `reply_digest` of a reply that is written as chat messages or Responses items."""
    said = [item for item in items if item.get("type") != "reasoning"]
    return reply_digest("".join(said_text(item.get("content")) for item in said), call_ids(said))


def call_ids(items: Iterable[Json]) -> list[str]:
    """The ids of the tool calls in chat messages, stream deltas or Responses items."""
    found = []
    for item in items:
        found += [item.get("call_id"), *(call.get("id") for call in dicts(item.get("tool_calls")))]
    return list(
        dict.fromkeys(id_[:_MAX_ID_LENGTH] for id_ in found if id_ and isinstance(id_, str))
    )


def kept_id(value: Any) -> str | None:
    """Another party's id, as a record keeps it. One that is too long to be an id is not kept."""
    return value if isinstance(value, str) and 0 < len(value) <= _MAX_ID_LENGTH else None


def _chain(text: str, state: int) -> int:
    return xxh3_64_intdigest(text.encode(errors="replace"), state)


def _chain_content(content: Any, state: int) -> int:
    """A string and a list of one text part give the same digest."""
    if isinstance(content, str):
        return _chain(content, state)
    for part in content if isinstance(content, list) else [content]:
        if isinstance(part, dict) and isinstance(text := part.get("text"), str):
            state = _chain(text, state)
        else:
            state = xxh3_64_intdigest(_encode_media(part), state)
    return state


def _media_digest(media: Slot | Blob) -> str | None:
    if isinstance(media, Blob):
        return xxh3_64_hexdigest(media.text)
    return media.digest or media.source.address


_encode_media = msgspec.json.Encoder(enc_hook=_media_digest, order="sorted").encode
