"""Checks the sound of a request's videos. A video is passed on as it is, so it cannot be cut."""

import re
from collections.abc import Iterator

from earpiece.audio.errors import NO_SOUND
from earpiece.errors import BadAudio, BadRequest
from earpiece.proxy.audio.limits import audio_limits
from earpiece.proxy.audio.read import ClipReader
from earpiece.proxy.budget import Lease
from earpiece.proxy.exchange import Exchange
from earpiece.proxy.plan import Plan
from earpiece.wire.body import Blob, Json, as_dict, dicts
from earpiece.wire.request import Request
from earpiece.wire.request.shapes import Slot, locate, media_type, naming

_VIDEO_PARTS = ("video_url", "video", "input_video")
_HOLDERS = (*_VIDEO_PARTS, "file", "image_url", "source")
_SOURCES = (*_VIDEO_PARTS, "url", "data", "base64", "file_data", "file_url", "image_url", "path")
_VIDEO_NAME = re.compile(r"\.(mp4|m4v|mov|mkv|webm|avi|mpe?g|flv|wmv|3gp)(\?|#|$)", re.IGNORECASE)


def hears_videos(body: Json) -> bool:
    """Does the request ask the model to listen to its videos?"""
    in_processor = as_dict(body.get("mm_processor_kwargs"))
    return bool(body.get("use_audio_in_video") or in_processor.get("use_audio_in_video"))


async def check_videos(exchange: Exchange, plan: Plan, reader: ClipReader) -> list[str]:
    """For a request that is ablated, or whose videos are heard. Returns the changes."""
    options, lease, videos = exchange.options, exchange.lease, list(_find_videos(plan.request))
    if options.ablate:  # some models hear a video's sound unasked
        for video in videos:
            if await _sound_seconds(video, reader, lease) != 0:
                raise BadAudio(
                    f"{video.place}: `ablate` cannot replace a video's sound, so the model might "
                    "still hear it. Send the video inline with no sound, and the sound as a clip.",
                    param=video.place,
                )
    if options.ablate or not videos:
        return []
    limits = audio_limits(videos, plan.rules, plan.target, options, exchange.intent)
    if limits.mode == "whole":
        return ["unchecked:video"]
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
    return []


def _find_videos(request: Request) -> Iterator[Slot]:
    """Yields a slot for each video file. The request stays as it is."""
    key = request.messages_key
    for number, message in enumerate(dicts(request.body.get(key))):
        parts = message.get("content")
        for index, part in enumerate(parts if isinstance(parts, list) else ()):
            place = f"{key}[{number}].content[{index}]"
            with naming(place):
                source = locate({"url": _video_in(as_dict(part))})
            if source:
                yield Slot(place, source)


def _video_in(part: Json) -> str | Blob | None:
    flat = part | {k: v for name in _HOLDERS for k, v in as_dict(part.get(name)).items()}
    value = next((v for v in map(flat.get, _SOURCES) if v and isinstance(v, str | Blob)), None)
    label = str(media_type(value) or flat.get("mime_type") or flat.get("format"))
    if label.startswith("video/jpeg"):  # vLLM's list of frames
        return None
    name = flat.get("filename") or value
    is_named = isinstance(name, str) and _VIDEO_NAME.search(name)
    is_typed = any(part.get("type") == kind or kind in part for kind in _VIDEO_PARTS)
    return value if is_typed or is_named or label.startswith("video/") else None


async def _sound_seconds(video: Slot, reader: ClipReader, lease: Lease) -> float | None:
    """Returns 0 for a video with no sound, and None for one that only the backend can get."""
    try:
        clips = await reader.read([video], lease)
    except BadAudio as error:
        if error.code == NO_SOUND:
            return 0
        raise
    return clips[video].info.seconds if clips else None
