"""Checks the sound of a request's videos. A video is passed on as it is, so it cannot be cut."""

import re
from collections.abc import Iterator
from typing import Any

from earpiece.audio.errors import NO_SOUND
from earpiece.errors import BadAudio, BadRequest
from earpiece.proxy.audio.limits import audio_limits
from earpiece.proxy.audio.read import ClipReader, changes_sound
from earpiece.proxy.budget import Lease
from earpiece.proxy.exchange import Exchange
from earpiece.proxy.plan import Plan
from earpiece.wire.body import Blob, Json, as_dict, dicts
from earpiece.wire.request import Request
from earpiece.wire.request.shapes import AudioSource, Slot, locate, media_type, naming

_VIDEO_PARTS = ("video_url", "video", "input_video")
_HOLDERS = (*_VIDEO_PARTS, "file", "image_url", "source")
_SOURCES = (*_VIDEO_PARTS, "url", "data", "base64", "file_data", "file_url", "image_url", "path")
_VIDEO_NAME = re.compile(r"\.(mp4|m4v|mov|mkv|webm|avi|mpe?g|flv|wmv|3gp)(\?|#|$)", re.IGNORECASE)


def hears_videos(body: Json) -> bool:
    """Does the request ask the model to listen to its videos?"""
    in_processor = as_dict(body.get("mm_processor_kwargs"))
    return bool(body.get("use_audio_in_video") or in_processor.get("use_audio_in_video"))


async def check_videos(exchange: Exchange, plan: Plan, reader: ClipReader) -> list[str]:
    """For a request whose sound is changed, or whose videos are heard. Returns the changes."""
    options, lease, videos = exchange.options, exchange.lease, list(_find_videos(plan.request))
    if option := changes_sound(options):  # some models hear a video's sound unasked
        for video in videos:
            if await _sound_seconds(video, reader, lease) != 0:
                raise BadAudio(
                    f"{video.place}: `{option}` cannot change a video's sound, so the model might "
                    "still hear it. Send the video inline with no sound, and the sound as a clip.",
                    param=video.place,
                )
    changes = _drop_uuids(plan)
    if option or not videos:
        return changes
    limits = audio_limits(videos, plan.rules, plan.target, options, exchange.intent)
    if limits.mode == "whole":
        return [*changes, "unchecked:video"]
    for video in videos:
        with naming(video.place):
            if (seconds := await _sound_seconds(video, reader, lease)) is None:
                limits.check_unmeasured(video.source)
            elif limits.is_over(seconds, 0):
                raise BadRequest(
                    f"The video's sound lasts {seconds:.1f} s, and the model hears "
                    f"{limits.heard_seconds:g} s. Send the sound as a clip of its own, which can "
                    "be cut. If the model hears more, raise chunk_seconds, or set long_audio to "
                    "'whole'.",
                    code="audio_too_long",
                )
    return changes


def _drop_uuids(plan: Plan) -> list[str]:
    """Given a `uuid` that it has seen, vLLM answers about the video that it cached under it."""

    def without_uuid(part: Any) -> Any:
        if not (as_dict(part).get("uuid") and _video_in(part).get("content")):
            return part
        return {name: value for name, value in part.items() if name != "uuid"}

    key = plan.request.messages_key
    if not isinstance(plan.body.get(key), list):
        return []
    messages = [
        message | {"content": list(map(without_uuid, message["content"]))}
        if isinstance(as_dict(message).get("content"), list)
        else message
        for message in plan.body[key]
    ]
    if messages == plan.body[key]:
        return []
    plan.body = plan.body | {key: messages}
    return ["dropped:uuid"]


def _find_videos(request: Request) -> Iterator[Slot]:
    """Yields a slot for each video file. The request stays as it is."""
    key = request.messages_key
    for number, message in enumerate(dicts(request.body.get(key))):
        parts = message.get("content")
        for index, part in enumerate(parts if isinstance(parts, list) else ()):
            place = f"{key}[{number}].content[{index}]"
            with naming(place):
                source = _source_of(as_dict(part))
            if source:
                yield Slot(place, source)


def _source_of(part: Json) -> AudioSource | None:
    video = _video_in(part)
    if not video or video["label"].startswith("video/jpeg"):  # vLLM's list of frames has no sound
        return None
    if video["content"]:
        return locate({"url": video["content"]})
    if video.get("file_id"):
        return AudioSource("file_id")
    return AudioSource("uuid") if video.get("uuid") else None


def _video_in(part: Json) -> Json:
    """Returns a video part's fields with its `label` and `content`, or {} for another part."""
    flat = part | {k: v for name in _HOLDERS for k, v in as_dict(part.get(name)).items()}
    value = next((v for v in map(flat.get, _SOURCES) if v and isinstance(v, str | Blob)), None)
    label = str(media_type(value) or flat.get("mime_type") or flat.get("format"))
    name = flat.get("filename") or value
    is_named = isinstance(name, str) and _VIDEO_NAME.search(name)
    is_typed = any(part.get("type") == kind or kind in part for kind in _VIDEO_PARTS)
    is_video = is_typed or is_named or label.startswith("video/")
    return flat | {"label": label, "content": value} if is_video else {}


async def _sound_seconds(video: Slot, reader: ClipReader, lease: Lease) -> float | None:
    """Returns 0 for a video with no sound, and None for one that only the backend can get."""
    try:
        clips = await reader.read([video], lease)
    except BadAudio as error:
        if error.code == NO_SOUND:
            return 0
        raise
    return clips[video].info.seconds if clips else None
