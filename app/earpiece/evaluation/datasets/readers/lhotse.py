"""The reader of Lhotse's manifests: cuts, or supervisions with their recordings beside them."""

from collections.abc import Iterator
from typing import Any

from earpiece.errors import BadRequest, UsageError
from earpiece.evaluation.datasets.source import DataSource
from earpiece.tables.rows import Row


def is_lhotse(source: DataSource) -> bool:
    if "supervisions" in source.path.name and "recording_id" in source.columns:
        return True
    return {"id", "type"} <= source.columns and bool({"supervisions", "tracks"} & source.columns)


def read_lhotse(source: DataSource) -> Iterator[Row]:
    recordings = _recordings(source) if "recording_id" in source.columns else None
    for row in source.rows:
        cut = row.fields
        if recordings is not None:
            cut = {**cut, "supervisions": [cut], "recording": recordings.get(cut["recording_id"])}
        try:
            yield Row(row.place, {"id": cut["id"], **_audio(cut), **_speech(cut)})
        except UsageError as error:
            hint = "Write the cuts to files with CutSet.save_audios()."
            raise BadRequest(f"{row.place}: {error} {hint}") from None
        except (LookupError, TypeError, AttributeError) as error:
            raise BadRequest(f"{row.place}: this is not a whole Lhotse cut ({error!r}).") from None


def _recordings(source: DataSource) -> dict[str, Any]:
    path = source.path.with_name(source.path.name.replace("supervisions", "recordings"))
    if not path.is_file():
        raise UsageError(f"{source.path} holds Lhotse supervisions, and {path.name} is missing.")
    return {str(row.fields.get("id")): row.fields for row in DataSource(path).rows}


def _audio(cut: dict[str, Any]) -> dict[str, Any]:
    if not (recording := cut.get("recording")):
        raise UsageError("the cut is mixed or padded, or it has no recording.")
    if any(step["name"] != "Resample" for step in recording.get("transforms") or ()):
        raise UsageError("the recording is changed as Lhotse loads it.")
    channel = cut.get("channel", 0)
    channels = sorted(channel) if isinstance(channel, list) else [channel]
    files = [file for file in recording["sources"] if sorted(file["channels"]) == channels]
    if not files:
        raise UsageError("the cut's channels are not those of one file.")
    if files[0]["type"] not in ("file", "url"):
        raise UsageError(f"the audio's source is a '{files[0]['type']}', and not a file.")
    whole = not cut["start"] and cut["duration"] == recording.get("duration")
    times = {} if whole else {"offset": cut["start"], "duration": cut["duration"]}
    return {"audio": files[0]["source"], **times}


def _speech(cut: dict[str, Any]) -> dict[str, Any]:
    spoken = sorted(cut["supervisions"], key=lambda supervision: supervision["start"])
    texts = [one["text"] for one in spoken if one.get("text") is not None]
    fields = {"text": " ".join(texts)} if texts else {}
    for name in ("speaker", "language"):
        if len(values := {one.get(name) for one in spoken} - {None}) == 1:
            fields[name] = values.pop()
    return fields
