"""Decides, without touching the audio, what a backend's limits mean for a clip."""

import math
from dataclasses import dataclass, replace
from enum import Enum, auto

from earpiece.audio.headers import PADDING_SECONDS, RATE, WAV_HEADER_BYTES, AudioInfo
from earpiece.errors import BadAudio, BadRequest
from earpiece.providers.model import AudioRules, Rules
from earpiece.proxy.routing import Target
from earpiece.records import DEFAULT_RUN, Intent
from earpiece.settings import Cut, LongAudio
from earpiece.settings.model import MIN_CHUNK_SECONDS
from earpiece.wire.body import as_dict
from earpiece.wire.request.intent import is_listed
from earpiece.wire.request.options import Options
from earpiece.wire.request.shapes import AudioSource, Slot

_WAV_BYTES_PER_SECOND = 2 * RATE  # converted audio is mono PCM16


class Action(Enum):
    """What a clip needs before a backend can take it."""

    KEEP = auto()
    CONVERT = auto()
    CUT = auto()


def wav_bytes(seconds: float) -> int:
    return WAV_HEADER_BYTES + math.ceil(seconds * _WAV_BYTES_PER_SECOND)


@dataclass(slots=True)
class AudioLimits:
    """The limits on one request's audio, from the provider, the settings and the options."""

    provider: str
    rules: AudioRules
    seconds: float
    mode: LongAudio
    cut: Cut
    vad: bool = False  # audio with no speech is not sent
    is_mode_set: bool = False  # by the user, and not by what the request wants
    is_measured: bool = False
    as_base64: bool = True
    has_parts: bool = True  # the audio goes in a message, and not as an upload

    @property
    def sends_silence(self) -> bool:
        """An evaluation must see what a model invents for silence. A question may be about it."""
        return not self.vad and (self.is_measured or self.mode == "parts")

    @property
    def heard_seconds(self) -> float:
        return min(self.seconds, self.rules.max_seconds or math.inf)

    def room(self, others_bytes: int = 0) -> float:
        """The bytes that one clip may have, beside the other clips of its request."""
        in_request = (self.rules.max_request_bytes or math.inf) - others_bytes
        return min(self.rules.max_bytes or math.inf, in_request)

    def is_over(self, seconds: float, size: int, others_bytes: int = 0) -> bool:
        longest = min(self.seconds + PADDING_SECONDS, self.rules.max_seconds or math.inf)
        return seconds > longest or size > self.room(others_bytes)

    def takes(self, info: AudioInfo) -> bool:
        rate = self.rules.sample_rate
        has_rate = rate is None or (info.sample_rate, info.channels) == (rate, 1)
        return info.plain and not info.edit and has_rate and info.format in self.rules.formats

    def action_for(self, info: AudioInfo, size: int) -> Action:
        if info.edit and info.edit.split:
            return Action.CUT
        uncut = Action.KEEP if self.takes(info) else Action.CONVERT
        converted_size = wav_bytes(info.seconds)
        size = size if uncut is Action.KEEP else converted_size
        if self.mode == "whole" or not self.is_over(info.seconds, size):
            return uncut
        if self.mode == "refuse":
            raise self._refusal(info.seconds, size)
        # A clip with too many bytes may fit whole at 16 kHz.
        return Action.CUT if self.is_over(info.seconds, converted_size) else Action.CONVERT

    def chunk_seconds(self, others_bytes: int, most_bytes: float) -> float:
        room = min(self.room(others_bytes), most_bytes)
        fitting = (room - WAV_HEADER_BYTES) / _WAV_BYTES_PER_SECOND
        fitting = min(fitting, self.rules.max_seconds or math.inf)
        tail = 1 if self.cut == "fixed" else 0  # a fixed last chunk may be a second longer
        return max(MIN_CHUNK_SECONDS, min(self.seconds, fitting - tail))

    def check_clip_count(self, slots: list[Slot]) -> None:
        """`slots` has one entry for each audio part of the call."""
        if (most := self.rules.max_clips) and len(slots) > most:
            why = f"'{self.provider}' takes {most} audio part(s) a request, not {len(slots)}."
            fix = (
                "A question about a long clip needs all its parts in one request, so send a "
                "shorter clip. For a transcript or a translation, set task_type to 'asr' or 'ast', "
                "or long_audio to 'join'."
                if self.mode == "parts" and len(set(slots)) <= most
                else "Send fewer clips."
            )
            raise _not_taken(slots[most], f"{why} {fix}")

    def check_served(self, slot: Slot) -> None:
        """Refuses audio that the gateway cannot get, if the backend cannot get it either."""
        kind, rules = slot.source.kind, self.rules
        if kind == "url" and not rules.takes_urls:
            raise BadAudio(
                "This backend takes no audio by URL. Add the URL's host to audio_hosts, so that "
                "the gateway fetches it, or send the audio as base64.",
                code="invalid_audio_url",
            )
        if kind in ("uuid", "audio_embeds") and not rules.keeps_uuid:
            what = "a uuid" if kind == "uuid" else "embeddings"
            raise BadAudio(f"The part has {what} and no audio. Only vLLM can serve that.")
        is_chat_file = self.has_parts and as_dict(slot.source.part).get("type") == "file"
        if kind == "file_id" and not (is_chat_file or rules.shape == "input_audio_url"):
            raise BadAudio(
                f"{slot.place}: Provider '{self.provider}' takes no audio by file_id on this "
                "route. Send the audio as base64.",
                param=f"{slot.place}.file_id",
                code="audio_not_supported",
            )

    def check_unmeasured(self, source: AudioSource) -> None:
        """Refuses audio that only the backend can get: a model may hear only its start."""
        if self.mode == "whole":
            return
        fix = "Add its URL's host to audio_hosts" if source.kind == "url" else "Send it as base64"
        raise BadAudio(
            "The gateway cannot measure this audio, so it cannot tell whether the model hears all "
            f"of it. {fix}, or set long_audio to 'whole' to pass it on unchecked.",
            code="audio_not_measured",
        )

    def _refusal(self, seconds: float, size: int) -> BadRequest:
        if size > self.room():
            fact = f"has {size:,} bytes, and the backend takes {self.room():,.0f}"
        else:
            fact = f"lasts {seconds:.1f} s, and the model hears {self.heard_seconds:g} s"
        return BadRequest(
            f"The clip {fact}. Shorten it, or set long_audio to join, parts or whole.",
            code="audio_too_long",
        )


def is_measured(options: Options) -> bool:
    """Is the model being evaluated? Then nothing may flatter it."""
    return options.reference is not None or options.run != DEFAULT_RUN


def audio_limits(
    slots: list[Slot], rules: Rules, target: Target, options: Options, intent: Intent | None
) -> AudioLimits:
    """Returns the limits for a request, or refuses it if the backend takes no such audio."""
    audio, route, policy = rules.audio, rules.route, target.settings
    if audio is None:
        why = f"'{rules.provider}' takes no audio on {route.path}. {route.body.no_audio_advice}"
        raise _not_taken(slots[0], why)
    for slot in slots:
        if audio.roles is not None and slot.role not in audio.roles:
            roles = " or ".join(sorted(audio.roles))
            raise _not_taken(slot, f"'{rules.provider}' takes audio only in {roles} messages.")
    seconds = options.chunk_seconds or policy.chunk_seconds or audio.chunk_seconds or math.inf
    types, task_type = policy.chunk_task_types, options.task_type
    is_unlisted = types is not None and task_type is not None and not is_listed(task_type, types)
    is_exempt = is_unlisted and not options.long_audio
    usual: LongAudio = "parts" if intent == "answer" else "join"
    mode = "whole" if is_exempt else options.long_audio or policy.long_audio or usual
    audio = replace(audio, **route.body.audio_overrides(target.upstream.settings.audio_format))
    return AudioLimits(
        rules.provider,
        audio,
        seconds,
        route.body.long_audio(mode),
        cut=options.cut or policy.cut or "pause",
        vad=bool(policy.vad if options.vad is None else options.vad),
        is_mode_set=bool(options.long_audio or policy.long_audio),
        is_measured=is_measured(options),
        has_parts=route.body.long_audio("parts") == "parts",
        as_base64=route.body.as_base64(rules),
    )


def _not_taken(slot: Slot, why: str) -> BadAudio:
    return BadAudio(f"{slot.place}: Provider {why}", param=slot.place, code="audio_not_supported")


def cannot_join(what: str, param: str) -> BadRequest:
    return BadRequest(
        f"The audio is longer than the model hears, and answers to its chunks cannot be joined "
        f"with {what}. Set long_audio to 'parts' (one request, in consecutive parts), 'whole' "
        "(sent as it is) or 'refuse'.",
        param=param,
        code="audio_too_long",
    )
