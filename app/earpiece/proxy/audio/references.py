"""The keys of an audio part that refer to state at the provider: a stored file, or its cache."""

from earpiece.errors import BadAudio
from earpiece.providers.model import Rules
from earpiece.proxy.audio.limits import AudioLimits
from earpiece.proxy.audio.prepare import PreparedAudio
from earpiece.wire.request.shapes import CACHE_BREAKPOINT, AudioPart, Slot, naming


def without_stored_files(slots: list[Slot], rules: Rules, limits: AudioLimits) -> list[Slot]:
    """Returns the slots whose audio can be prepared. Only its provider can read a stored file."""
    stored = next((slot for slot in slots if "file_id" in slot.extras), None)
    if stored and not (rules.audio and rules.audio.shape == "input_audio_url"):
        raise BadAudio(
            f"{stored.place}: Provider '{rules.provider}' takes no audio by file_id on "
            f"{rules.route.path}. Send the audio as base64.",
            param=f"{stored.place}.file_id",
            code="audio_not_supported",
        )
    if stored:
        with naming(stored.place):
            limits.check_unmeasured(stored.source)
    return [slot for slot in slots if "file_id" not in slot.extras]


def add_references(audio: PreparedAudio, slots: list[Slot], rules: Rules) -> None:
    for slot in slots:
        if "file_id" in slot.extras:
            audio.parts[slot] = [AudioPart(None, "wav", extras=slot.extras)]
            audio.changes.append("unchecked:file_id")
        if CACHE_BREAKPOINT not in slot.extras:
            continue
        # It marks the end of a prompt's prefix, so it belongs on the clip's last part.
        last = audio.parts[slot][-1] if slot in audio.parts else None
        if last:
            last.extras = {k: v for k, v in last.extras.items() if k != CACHE_BREAKPOINT}
        if last and rules.audio and rules.audio.keeps_cache_breakpoint:
            last.extras[CACHE_BREAKPOINT] = slot.extras[CACHE_BREAKPOINT]
        else:
            audio.changes.append(f"dropped:{CACHE_BREAKPOINT}")
