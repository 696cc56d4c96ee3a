"""The reader of Lhotse's manifests: cuts, or supervisions with their recordings beside them."""

from collections.abc import Iterator
from typing import Any

from earpiece.errors import BadRequest, UsageError
from earpiece.evaluation.datasets.selection import LEFT_OUT
from earpiece.evaluation.datasets.source import DataSource
from earpiece.tables.rows import Row

_ROUNDING_SECONDS = 0.1
_MOST_UNTRANSCRIBED_SECONDS = 0.5


def is_lhotse(source: DataSource) -> bool:
    if "supervisions" in source.path.name and "recording_id" in source.columns:
        return True
    return {"id", "type"} <= source.columns and bool({"supervisions", "tracks"} & source.columns)


def read_lhotse(source: DataSource) -> Iterator[Row]:
    recordings = _recordings(source) if "recording_id" in source.columns else None
    for row in source.rows:
        cut = row.fields
        if recordings is not None:
            recording = recordings.get(str(cut.get("recording_id")))
            cut = {**cut, "supervisions": [{**cut, "start": 0}], "recording": recording}
        try:
            yield Row(row.place, {"id": cut["id"], **_audio(cut), **_speech(cut, source)})
        except UsageError as error:
            raise BadRequest(f"{row.place}: {error}") from None
        except (LookupError, TypeError, AttributeError) as error:
            raise BadRequest(f"{row.place}: this is not a whole Lhotse cut ({error!r}).") from None


def _recordings(source: DataSource) -> dict[str, Any]:
    path = source.path.with_name(source.path.name.replace("supervisions", "recordings"))
    if not path.is_file():
        raise UsageError(f"{source.path} holds Lhotse supervisions, and {path.name} is missing.")
    return {str(row.fields.get("id")): row.fields for row in source.beside(path.name).rows}


def _audio(cut: dict[str, Any]) -> dict[str, Any]:
    if not (recording := cut.get("recording")):
        raise _not_a_file("the cut is mixed or padded, or it has no recording.")
    if any(step["name"] != "Resample" for step in recording.get("transforms") or ()):
        raise _not_a_file("the recording is changed as Lhotse loads it.")
    channels = _channels(cut)
    for file in recording["sources"]:
        if channels == set(file["channels"]):
            selected = {}
            break
        if len(channels) == 1 and channels < set(file["channels"]):
            selected = {"channel": file["channels"].index(*channels)}
            break
    else:
        raise _not_a_file("the cut's channels are not those of one file, or one of them.")
    if file["type"] not in ("file", "url"):
        raise _not_a_file(f"the audio's source is a '{file['type']}', and not a file.")
    whole = not cut["start"] and cut["duration"] == recording.get("duration")
    times = {} if whole else {"offset": cut["start"], "duration": cut["duration"]}
    return {"audio": file["source"], **times, **selected}


def _not_a_file(cause: str) -> UsageError:
    return UsageError(f"{cause} Write the cuts to files with CutSet.save_audios().")


def _channels(holder: dict[str, Any]) -> set[int]:
    channel = holder.get("channel", 0)
    return set(channel) if isinstance(channel, list) else {channel}


def _speech(cut: dict[str, Any], source: DataSource) -> dict[str, Any]:
    """Trimmed and windowed cuts keep every supervision that touches them, with all its text."""
    length = cut["duration"]
    heard = [s for s in cut["supervisions"] if "channel" not in s or _channels(s) & _channels(cut)]
    inside = [supervision for supervision in heard if _is_inside(supervision, length)]
    spoken = list(inside)
    for crossing in (supervision for supervision in heard if supervision not in inside):
        if (words := _aligned_words(crossing, cut)) is not None:
            spoken += [{**crossing, "text": words}] if words else []
        elif _seconds_alone(crossing, inside, length) <= _MOST_UNTRANSCRIBED_SECONDS:
            source.warn(
                f"{source.path}: supervisions that only reach into a cut are not in its reference."
            )
        else:
            raise UsageError(
                "a supervision runs past the cut's edge, so which of its words are in the cut is "
                "not known. Use the cuts of trim_to_supervisions(keep_overlapping=False)."
            )
    spoken.sort(key=lambda supervision: supervision["start"])
    texts = [one["text"] for one in spoken if one.get("text") is not None]
    fields = {"text": " ".join(texts)} if texts else {}
    if not spoken and cut["supervisions"]:
        fields[LEFT_OUT] = "no supervision lies within their cut"
    for name in ("speaker", "language"):
        if len(values := {one.get(name) for one in spoken} - {None}) == 1:
            fields[name] = values.pop()
    return fields


def _is_inside(supervision: dict[str, Any], length: float) -> bool:
    start, end = _span(supervision)
    is_within = start >= -_ROUNDING_SECONDS and end <= length + _ROUNDING_SECONDS
    return is_within or "duration" not in supervision


def _span(supervision: dict[str, Any]) -> tuple[float, float]:
    """Counts from the cut's start."""
    return supervision["start"], supervision["start"] + supervision.get("duration", 0)


def _seconds_alone(crossing: dict[str, Any], inside: list[dict[str, Any]], length: float) -> float:
    """How long it speaks in the cut before and after the cut's own supervisions."""
    start, end = max(_span(crossing)[0], 0), min(_span(crossing)[1], length)
    if not inside:
        return end - start
    first, last = min(_span(s)[0] for s in inside), max(_span(s)[1] for s in inside)
    return max(min(end, first) - start, 0) + max(end - max(start, last), 0)


def _aligned_words(supervision: dict[str, Any], cut: dict[str, Any]) -> str | None:
    """The words whose middle is in the cut. Their times count from the recording's start."""
    if not (items := (supervision.get("alignment") or {}).get("word")):
        return None
    keys = ("symbol", "start", "duration")
    words = [[item[key] for key in keys] if isinstance(item, dict) else item for item in items]
    return " ".join(
        word
        for word, start, duration, *_ in words
        if word and 0 <= start + duration / 2 - cut["start"] < cut["duration"]
    )
