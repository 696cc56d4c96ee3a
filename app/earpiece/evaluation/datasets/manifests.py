"""Readers of tables: any with a header, and those that follow another tool's conventions."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

from earpiece.errors import BadRequest, UsageError
from earpiece.evaluation.datasets.cells import parse_cell
from earpiece.evaluation.datasets.selection import LEFT_OUT, split_of
from earpiece.evaluation.datasets.source import AUDIO_ENDING, AUDIO_FILE, DataSource, column_name
from earpiece.scoring.error_rates import normalise
from earpiece.tables.cells import is_nan
from earpiece.tables.rows import Row
from earpiece.wire.body import as_dict, dicts, text_of
from earpiece.wire.request.intent import intent_of_prompt

_COMMON_VOICE = {"client_id", "path", "sentence"}
_SPONTANEOUS = {"client_id", "audio_file", "prompt", "transcription"}
_TAG = re.compile(r"\[[^\[\]]*\]")
_FLEURS = ("sentence_id", "file_name", "raw_text", "text", "characters", "samples", "gender")
_QUOTED = re.compile(r'"((?:[^"]|"")*)"')
_SWALLOWED_ROW = re.compile(rf"\n.*\w{AUDIO_ENDING}(?:[,;\t|]|$)", re.IGNORECASE | re.MULTILINE)
_GYM = "responses_create_params"
_TASK_TYPES = {"transcript": "asr", "translation": "ast"}
_ROLES = {"human": "user", "gpt": "assistant"}


def read_table(source: DataSource) -> Iterator[Row]:
    is_csv = not source.is_parquet and not source.text.lstrip().startswith(("[", "{"))
    names = source.columns or re.split(r"[,;\t|]", source.first_line)
    if is_csv and (clip := next((name for name in names if AUDIO_FILE.search(name)), None)):
        raise UsageError(
            f"{source.path} has no header: its first row names the clip {clip[:80]}. "
            "Name its columns, as in --header audio,text."
        )
    for row in source.rows:
        for name, cell in row.fields.items() if is_csv else ():
            if isinstance(cell, str) and cell[:1] not in "[{" and _SWALLOWED_ROW.search(cell):
                raise BadRequest(
                    f"{row.place}: a quote in '{name}' runs on over the next rows. Put quotes "
                    "around the whole value, and double each quote inside it."
                )
        clip = row.fields.get("file_name") if source.path.stem.lower() == "metadata" else None
        # As in the Hub's audio folders, a clip's split may be told by its folder.
        yield replace(row, fields=split_of(clip) | row.fields) if isinstance(clip, str) else row


def is_common_voice(source: DataSource) -> bool:
    return _has_columns(source, _COMMON_VOICE)


def read_common_voice(source: DataSource) -> Iterator[Row]:
    return _common_voice_rows(source, _COMMON_VOICE)


def is_spontaneous_speech(source: DataSource) -> bool:
    return _has_columns(source, _SPONTANEOUS)


def read_spontaneous_speech(source: DataSource) -> Iterator[Row]:
    """`prompt` is the question that the speaker answered, and `language` is a name, not a code."""
    locale = re.fullmatch(r"ss-corpus-([\w-]+)\..*", source.path.name)
    for row in _common_voice_rows(source, _SPONTANEOUS):
        fields = {"speaker_prompt" if k == "prompt" else k: v for k, v in row.fields.items()}
        if locale:
            fields["language"] = locale[1]
        if text := " ".join(_TAG.sub(" ", str(fields.get("transcription") or "")).split()):
            fields["transcription"] = text
        else:
            fields[LEFT_OUT] = "they have no transcribed words"
        yield replace(row, fields=fields)


def _has_columns(source: DataSource, names: set[str]) -> bool:
    header = set(_tab_header(source))
    # Parsed as any other table, Common Voice's own files may fail on their quotes.
    return names <= (header if "client_id" in header else source.columns)


def _common_voice_rows(source: DataSource, names: set[str]) -> Iterator[Row]:
    if not set(header := _tab_header(source)) >= names:  # no longer as it was downloaded
        return read_table(source)
    rows = _split(source, "\t", header)
    return (row for row in rows if column_name(row.fields.get("client_id", "")) != "client_id")


def _tab_header(source: DataSource) -> list[str]:
    return [column_name(name) for name in source.first_line.split("\t")]


def is_ljspeech(source: DataSource) -> bool:
    name, *texts = source.first_line.rstrip("|").split("|")
    if len(texts) not in (1, 2) or not re.fullmatch(r"[\w.-]{1,200}", name):
        return False
    return name.startswith("LJ0") or (source.path.parent / "wavs" / f"{name}.wav").is_file()


def read_ljspeech(source: DataSource) -> Iterator[Row]:
    """The third column has the numbers in words, as they were spoken."""
    for row in _split(source, "|", ("id", "raw_text", "text"), fewest=2):
        text = row.fields.get("text") or row.fields.pop("raw_text", None)
        yield Row(row.place, {**row.fields, "audio": f"{row.fields.get('id')}.wav", "text": text})


def is_fleurs(source: DataSource) -> bool:
    cells = source.first_line.split("\t")[: len(_FLEURS)]
    return len(cells) == len(_FLEURS) and cells[0].isdigit() and cells[1].endswith(".wav")


def read_fleurs(source: DataSource) -> Iterator[Row]:
    """Several speakers read each sentence, so the first column is not a task's id."""
    folder = source.path.absolute().parent.name
    language = {"language": folder} if re.fullmatch(r"[a-z]{2,3}(_\w{4})?_\w{2,3}", folder) else {}
    for row in _split(source, "\t", _FLEURS, fewest=len(_FLEURS) - 1):
        name = row.fields.get("file_name", "").removesuffix(".wav")
        yield Row(row.place, {"id": name, **row.fields, **language})


def _split(source: DataSource, mark: str, names: Sequence[str], fewest: int = 1) -> Iterator[Row]:
    for place, line in source.lines():
        cells = [_unquoted(cell.strip()) for cell in line.split(mark)]
        if not any(cells):
            continue
        if len(cells) < fewest or any(cells[len(names) :]):
            raise BadRequest(f"{place}: {len(cells)} cells, where {len(names)} were expected.")
        named = zip(names, cells, strict=False)
        yield Row(place, {name: cell for name, cell in named if cell and not is_nan(cell)})


def _unquoted(cell: str) -> str:
    """Undoes a spreadsheet's quoting, which its doubled quotes give away."""
    found = _QUOTED.fullmatch(cell)
    return found[1].replace('""', '"') if found and '""' in found[1] else cell


def is_gym(source: DataSource) -> bool:
    return _GYM in source.columns


def read_gym(source: DataSource) -> Iterator[Row]:
    for row in source.rows:
        fields = dict(row.fields)
        request = dict(as_dict(parse_cell(fields.pop(_GYM, None))))
        given = request.pop("input", None)
        items = [{"role": "user", "content": given}] if isinstance(given, str) else dicts(given)
        if not items or any("role" not in item for item in items) or request.get("tools"):
            raise BadRequest(
                f"{row.place}: '{_GYM}' needs an 'input' of messages, and no tools. "
                "Run rows with tools in NeMo Gym, with the gateway as its model."
            )
        if instructions := request.pop("instructions", None):
            items = [{"role": "system", "content": instructions}, *items]
        fields["messages"] = [_chat_message(item) for item in items]
        metadata = as_dict(request.pop("metadata", None))
        keys = ("audio_data", "audio_path", "audio_paths", "audio_url")
        fields["audio"] = next(filter(None, map(metadata.get, keys)), fields.get("audio"))
        if "sample_id" in fields:
            fields["id"] = fields.pop("sample_id")
        fields.setdefault("task_type", _asked_for("\n".join(map(_words, items))))
        # Parameters come from the command line. These are listed among the ignored columns.
        yield Row(row.place, fields | {f"{_GYM}.{k}": v for k, v in request.items() if v})


def _chat_message(item: dict[str, Any]) -> dict[str, Any]:
    content = item.get("content")
    if isinstance(content, list):
        content = [
            {"type": "text", "text": part.get("text")}
            if as_dict(part).get("type") in ("input_text", "output_text")
            else part
            for part in content
        ]
    return {"role": item["role"], "content": content}


def _words(message: dict[str, Any]) -> str:
    return text_of(message.get("content"))


@lru_cache(maxsize=1024)
def _asked_for(prompt: str) -> str | None:
    """The task type of a row that states none, going by its prompt."""
    return _TASK_TYPES.get(intent_of_prompt(prompt) or "")


def is_canary(source: DataSource) -> bool:
    if {"source_lang", "target_lang"} <= source.columns and {"taskname", "pnc"} & source.columns:
        return True
    asks = not source.columns.isdisjoint(("question", "messages", "choices"))
    return "text" in source.columns and not asks and any(map(_has_filler, source.rows))


def _has_filler(row: Row) -> bool:
    return str(row.fields.get("answer")).lower() == "na"


def read_canary(source: DataSource) -> Iterator[Row]:
    """`answer` is the filler "na" when `text` is the reference."""
    for row in source.rows:
        fields = dict(row.fields)
        if _has_filler(row):
            del fields["answer"]
        name = fields.pop("taskname", None)
        differ = fields.get("source_lang") != fields.get("target_lang")
        if differ or name in ("ast", "s2t_translation"):
            fields.setdefault("task_type", "ast")
        elif "answer" in fields:
            fields.setdefault("task_type", "asr")
        yield Row(row.place, fields)


def is_audiobench(source: DataSource) -> bool:
    has_context = bool({"context", "context.audio"} & source.columns)
    return source.is_parquet and has_context and {"instruction", "answer"} <= source.columns


def read_audiobench(source: DataSource) -> Iterator[Row]:
    """Rows word the same request in many ways, so the task type is found for the whole file."""
    rows = [Row(row.place, dict(row.fields)) for row in source.rows]
    for row in rows:
        for name in ("instruction", "answer"):
            if isinstance(row.fields.get(name), dict):
                row.fields[name] = row.fields[name].get("text")
    prompts = [str(row.fields.get("instruction")) for row in rows]
    types = Counter(map(_asked_for, prompts))
    same_request = 2 * len(set(prompts)) <= len(rows) or None not in types
    for task_type, count in types.most_common(1):
        for row in rows if task_type and same_request and 2 * count >= len(rows) else ():
            row.fields.setdefault("task_type", task_type)
    return iter(rows)


def is_chat(source: DataSource) -> bool:
    if not {"messages", "conversations"} & source.columns:
        return False
    return any(_label(_conversation(row)) is not None for row in source.rows)


def read_chat(source: DataSource) -> Iterator[Row]:
    """The last assistant message is the reference, and the model must not see it."""
    for row in source.rows:
        fields, messages = dict(row.fields), _conversation(row)
        if (label := _label(messages)) is not None and not _is_prefill(label, fields):
            fields.pop("conversations", None)
            fields["messages"] = _with_clips_at_tags(messages[:-1], fields)
            fields["text"] = label
            if isinstance(fields.get("system"), str) and messages[0].get("role") != "system":
                fields["messages"].insert(0, {"role": "system", "content": fields.pop("system")})
        yield Row(row.place, fields)


def _is_prefill(label: str, fields: dict[str, Any]) -> bool:
    """Beside a stated answer, an assistant message that does not hold it only starts the reply."""
    if (answer := fields.get("expected_answer", fields.get("answer"))) not in (None, ""):
        answers = answer if isinstance(answer, list) else [answer]
        return not any(f" {normalise(str(one))} " in f" {normalise(label)} " for one in answers)
    return bool(fields.get("text")) and label.rstrip()[-1:] in ("", ":")


def _conversation(row: Row) -> list[dict[str, Any]]:
    """A row's messages, from OpenAI's form or ShareGPT's."""
    messages = dicts(parse_cell(row.fields.get("messages") or row.fields.get("conversations")))
    return [
        {"role": _ROLES.get(str(message["from"]), message["from"]), "content": message.get("value")}
        if "from" in message
        else message
        for message in messages
    ]


def _label(messages: list[dict[str, Any]]) -> str | None:
    if len(messages) > 1 and messages[-1].get("role") == "assistant":
        return _words(messages[-1])
    return None


def _with_clips_at_tags(messages: list[dict[str, Any]], fields: dict[str, Any]) -> list[Any]:
    """Training sets write `<audio>` in the text for each clip of the row's `audios`."""
    given = parse_cell(fields.get("audios") or fields.get("audio") or [])
    clips = list(given) if isinstance(given, list) else [given]
    texts = [m["content"] if isinstance(m.get("content"), str) else "" for m in messages]
    if sum(text.count("<audio>") for text in texts) != len(clips):
        return messages
    fields.pop("audios" if fields.get("audios") else "audio", None)

    def part(piece: str) -> Any:
        if piece != "<audio>":
            return {"type": "text", "text": piece.strip()}
        clip = clips.pop(0)
        return {"type": "audio", "audio": clip} if isinstance(clip, str | dict) else clip

    return [
        {**message, "content": [part(p) for p in re.split("(<audio>)", text) if p.strip()]}
        if "<audio>" in text
        else message
        for message, text in zip(messages, texts, strict=True)
    ]
