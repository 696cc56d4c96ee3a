"""What is kept of a request and its reply. No I/O."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Annotated, Any, NamedTuple

import msgspec
import xxhash

from earpiece.wire.body import Blob, Json, as_dict, dicts
from earpiece.wire.request import Request
from earpiece.wire.request.content import AudioBytes
from earpiece.wire.request.shapes import AudioPart, Slot
from earpiece.wire.secrets import bare_url, without_url_secrets

NOTE = "note_"  # how a note's key starts. A capture's key is its request's id.


class CapturedClip(msgspec.Struct, frozen=True):
    """One clip of a captured request, in the container that the client sent."""

    digest: str
    media_type: str
    size: int
    seconds: float | None = None


class Capture(msgspec.Struct):
    """The content of one request. It is stored as JSON, so fields are only added, with defaults."""

    messages: list[dict[str, Any]] = []  # an audio part is {"type": "audio", "clip": N}
    reply: str | None = None
    error: str | None = None
    reference: str | None = None
    language: str | None = None
    chunks: list[dict[str, Any]] = []
    audio: list[CapturedClip] = []
    choices: list[str] = []  # the text of each, if the reply has several


class Note(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True):
    """What `earpiece eval` knows and no request carries: about a task, or one failed sample."""

    task: str
    subset: str = ""
    question: str | None = None
    reference: str | None = None  # the right answer, for any scorer
    model: str = ""  # only for a failed sample
    repeat: Annotated[int, msgspec.Meta(ge=0, lt=2**31)] = 0
    error: str | None = None

    def of_task(self) -> "Note":
        return Note(self.task, self.subset)

    def key(self, run: str) -> str:
        labels = "\0".join([run, self.subset, self.task, self.model, str(self.repeat)])
        return NOTE + xxhash.xxh3_128_hexdigest(labels.encode(errors="replace"))


class ClipFile(msgspec.Struct, omit_defaults=True):
    """Where a data set has a clip. The fields are those of `evaluation.tasks.AudioFile`."""

    name: str
    path: str
    offset: float | None = None
    duration: float | None = None
    channel: int | None = None
    may_be_cut_already: bool = False
    member: tuple[str | int, ...] = ()


class LocalNote(Note, omit_defaults=True, forbid_unknown_fields=False):
    """Only a process that can write to the folder stores one, so no client ever names a path."""

    files: list[ClipFile] = []


class Draft(NamedTuple):
    """A capture that is ready to be stored."""

    json: bytes
    clips: dict[str, AudioBytes]  # by digest


def draft_capture(
    request: Request,
    clips: Mapping[Slot, tuple[AudioBytes, str, float]],
    *,
    reply: str = "",
    final_body: bytes = b"",
    error: str | None = None,
    reference: str | None = None,
    language: str | None = None,
    chunks: Sequence[Json] = (),
    choices: Sequence[str] = (),
) -> Draft:
    """`clips` has the bytes, format and seconds of each clip that could be read.

    `reply` is the reply's text. If it has none, its tool calls are taken from `final_body`.
    """
    numbers = {slot: number for number, slot in enumerate(clips)}

    def stand_in(value: Slot | Blob) -> Json | str:
        if isinstance(value, Blob):  # an image or a file, or audio that was never read
            return f"[{len(value.text):,} bytes, not kept]"
        if value in numbers:
            return {"type": "audio", "clip": numbers[value]}
        return {"type": "audio", "clip": None, "address": bare_url(value.source.address)}

    capture = Capture(
        messages=_messages(request),
        reply=reply or _tool_calls(final_body) or (None if error else ""),
        error=error,
        reference=reference,
        language=language,
        chunks=list(chunks),
        choices=list(choices) if len(choices) > 1 else [],
        audio=[
            CapturedClip(audio.digest, AudioPart(None, format).media_type, audio.size, seconds)
            for audio, format, seconds in clips.values()
        ],
    )
    encoded = hide_url_secrets(msgspec.json.encode(capture, enc_hook=stand_in))
    return Draft(encoded, {audio.digest: audio for audio, _, _ in clips.values()})


def hide_url_secrets(encoded: bytes) -> bytes:
    if b"://" not in encoded:
        return encoded
    return msgspec.json.encode(without_url_secrets(msgspec.json.decode(encoded)))


def _messages(request: Request) -> list[Json]:
    """The prompt of any route, as chat messages."""
    body = request.body
    messages = (
        [{"role": "system", "content": body["instructions"]}] if body.get("instructions") else []
    )
    asked = body.get("messages") or body.get("input") or body.get("prompt")
    if request.upload:
        prompt = [{"type": "text", "text": asked}] if isinstance(asked, str) else []
        return [*messages, {"role": "user", "content": [*request.slots, *prompt]}]
    if items := dicts(asked):
        return [*messages, *items]
    if isinstance(asked, list):  # several texts, or token ids
        is_text = all(isinstance(item, str) for item in asked)
        asked = [{"type": "text", "text": text} for text in asked] if is_text else str(asked)
    return [*messages, {"role": "user", "content": asked}] if asked else messages


def _tool_calls(final_body: bytes) -> str:
    if b'"tool_calls"' not in final_body and b'"function_call"' not in final_body:
        return ""
    with suppress(msgspec.DecodeError, RecursionError):
        reply = as_dict(msgspec.json.decode(final_body))
        messages = [as_dict(choice.get("message")) for choice in dicts(reply.get("choices"))]
        calls = [call for message in messages[:1] for call in dicts(message.get("tool_calls"))]
        calls += [item for item in dicts(reply.get("output")) if "arguments" in item]
        return msgspec.json.encode(calls).decode() if calls else ""
    return ""
