"""Readers of tables whose rows follow another tool's conventions."""

import re
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from earpiece.errors import BadRequest
from earpiece.evaluation.datasets.cells import parse_cell
from earpiece.evaluation.datasets.source import DataSource
from earpiece.scoring.wer import normalise
from earpiece.tables.rows import Row
from earpiece.wire.body import as_dict, dicts
from earpiece.wire.messages import text_of
from earpiece.wire.request.intent import intent_of_prompt

_GYM = "responses_create_params"
_TASK_TYPES = {"transcript": "asr", "translation": "ast"}
_ROLES = {"human": "user", "gpt": "assistant"}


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
            fields["id"] = fields["sample_id"]
            del fields["sample_id"]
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
