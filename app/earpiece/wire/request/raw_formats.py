"""The labels that say how to read samples that come with no header."""

import re
from typing import Literal, NamedTuple

from earpiece.errors import BadAudio
from earpiece.wire.body import Json

LABEL_KEYS = ("format", "mime_type", "media_type")

RawEncoding = Literal["pcm16", "l16", "g711_ulaw", "g711_alaw"]

# Each label's encoding, and its usual rate. None: services disagree, so the client must say.
_LABELS: dict[str, tuple[RawEncoding, int | None]] = {
    "pcm16": ("pcm16", 24000),
    **dict.fromkeys(("pcm", "pcm_s16le", "s16le", "linear16"), ("pcm16", None)),
    "l16": ("l16", None),
    **dict.fromkeys(("g711_ulaw", "ulaw", "mulaw", "pcmu", "basic"), ("g711_ulaw", 8000)),
    **dict.fromkeys(("g711_alaw", "alaw", "pcma"), ("g711_alaw", 8000)),
}
_RATE = re.compile(r';\s*(?:sample_?)?rate\s*=\s*"?([^;"\s]*)')
_CHANNELS = re.compile(r';\s*channels\s*=\s*"?([^;"\s]*)')


class RawFormat(NamedTuple):
    """How to read samples that have no header."""

    encoding: RawEncoding
    rate: int | None
    channels: int = 1


def raw_format(holder: Json, stated_type: str | None = None) -> RawFormat | None:
    """Reads a label such as `g711_ulaw` or `audio/L16;rate=16000`, in a media type or `holder`."""
    labels = (stated_type, *map(holder.get, LABEL_KEYS))
    for label in (label.lower() for label in labels if isinstance(label, str)):
        name = label.split(";")[0].split("/")[-1].strip().removeprefix("x-").replace("-", "_")
        if name not in _LABELS:
            continue
        (encoding, usual_rate), in_label = _LABELS[name], _RATE.search(label)
        rate = holder.get("sample_rate") or (in_label[1] if in_label else usual_rate)
        if rate is not None and not re.fullmatch(r"[1-9][0-9]{3,5}(\.0)?", str(rate)):
            raise BadAudio("sample_rate must be a whole number of hertz, such as 16000.")
        channels = found[1] if (found := _CHANNELS.search(label)) else "1"
        if not re.fullmatch(r"[1-8]", channels):
            raise BadAudio("channels must be a whole number from 1 to 8.")
        return RawFormat(encoding, None if rate is None else int(float(rate)), int(channels))
    return None
