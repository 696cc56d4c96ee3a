"""Reads and edits what a model wrote in a reply of chat, Responses or transcription."""

import re
from collections import Counter
from collections.abc import Iterable
from functools import reduce
from itertools import compress
from typing import Any

from earpiece.wire.body import Json, as_dict, dicts, loads, text_of
from earpiece.wire.reply.joining import join_texts
from earpiece.wire.reply.loops import has_loop, outside_loops
from earpiece.wire.reply.reasoning import (
    is_reasoning,
    said_text,
    split_reasoning,
    without_reasoning,
)

# Qwen3-ASR opens every answer so, with `None` for the language where it heard no speech.
_ASR_HEADER = re.compile(r"\s*(?:language [^<\n]{0,80}\s*)?<asr_text>")
_OPEN, _CLOSE = "<debug_info>", "</debug_info>"


def answers(reply: Json) -> list[Json]:
    """Returns a chat reply's choices. Any other reply is itself the only answer."""
    return dicts(reply["choices"]) if "choices" in reply else [reply]


def answer_text(answer: Json) -> str:
    """Leaves out reasoning and `<debug_info>`, which are no speech and may repeat themselves."""
    holder, key = _text_place(answer)
    before, _, rest = without_reasoning(holder.get(key)).partition(_OPEN)
    return before + rest.partition(_CLOSE)[2]


def _text_place(answer: Json) -> tuple[Json, str]:
    if "message" in answer:
        return as_dict(answer["message"]), "content"
    if "output" in answer:
        messages = [item for item in dicts(answer["output"]) if item.get("type") == "message"]
        return next((part for item in messages for part in dicts(item.get("content"))), {}), "text"
    return answer, "text"


def move_reasoning(reply: Json) -> bool:
    """Leaves only the answer in each text of a chunk's reply, and says whether that changed one.

    Once texts are joined, nothing shows where a chunk's reasoning began. A chat message keeps its
    reasoning in a field of its own. A transcript has no such field.
    """
    is_changed = False
    for answer in answers(reply):
        holder, key = _text_place(answer)
        said = said_text(content := holder.get(key))
        text, thought = split_reasoning(said)
        if text == said:
            continue
        is_changed, holder[key] = True, text
        if isinstance(content, list):
            others = [part for part in dicts(content) if is_reasoning(part) or "text" not in part]
            holder[key] = [*others, {"type": "text", "text": text}]
        if thought and "message" in answer:
            field = "reasoning" if "reasoning" in holder else "reasoning_content"
            holder[field] = join_texts(text_of(holder.get(field)), thought)
        for segment in dicts(holder.get("segments")):
            segment["text"] = without_reasoning(segment.get("text"))
    return is_changed


def remove_loops(answer: Json, seconds: float | None) -> None:
    """Takes out of an answer, in place, the loops that cannot have been spoken in `seconds`."""
    holder, key = _text_place(answer)
    text = text_of(holder.get(key))
    if (kept := outside_loops(text, seconds)) == [(0, len(text))]:
        return
    holder[key] = reduce(join_texts, (text[start:end] for start, end in kept), "")
    for name, item_key in (("segments", "text"), ("speaker_segments", "text"), ("words", "word")):
        if items := dicts(answer.get(name)):
            answer[name] = _without_loops(items, item_key, seconds) if holder[key] else []
    if answer.get("logprobs"):  # they no longer match the text
        answer["logprobs"] = None


def _without_loops(items: list[Json], key: str, seconds: float | None) -> list[Json]:
    """A loop can span many segments or words, so it is looked for in their joined text."""
    texts = [text_of(item.get(key)).strip() + " " for item in items]
    whole = "".join(texts)
    is_kept = bytearray(len(whole))
    for start, end in outside_loops(whole, seconds):
        is_kept[start:end] = b"\1" * (end - start)
    kept, at = [], 0
    for item, text in zip(items, texts, strict=True):
        left = "".join(compress(text, is_kept[at : (at := at + len(text))])).strip()
        if left:
            kept.append(item if left == text.strip() else item | {key: left})
    return kept


def without_asr_header(text: str) -> str:
    return text[header.end() :] if (header := _ASR_HEADER.match(text)) else text


class AsrHeaderFilter:
    """Leaves Qwen3-ASR's header only where a joined text begins. It takes the chunks in order."""

    def __init__(self, *, keeps_first: bool = True) -> None:
        self._keeps_first = keeps_first
        self._begun: set[int] = set()  # the choices that have text so far

    def strip(self, reply: Json) -> bool:
        """Changes `reply` in place, and says whether it did."""
        is_changed = False
        for index, (holder, key) in enumerate(map(_text_place, answers(reply))):
            if not isinstance(text := holder.get(key), str):
                continue
            words = without_asr_header(text)
            if self._keeps_first and words.strip() and index not in self._begun:
                self._begun.add(index)
            elif words != text:
                holder[key], is_changed = words, True
                for first in dicts(holder.get("segments"))[:1]:
                    first["text"] = without_asr_header(text_of(first.get("text")))
        return is_changed


def main_language(chunks: Iterable[tuple[str, str]]) -> str | None:
    """Returns the language of most of the speech, given each chunk's language and text.

    Music gets a language too, but only a few words or a loop, so the amount of text decides.
    """
    amounts: Counter[str] = Counter()
    for language, text in chunks:
        amounts[language] += 0 if has_loop(text) else len(text.encode(errors="replace"))
    return amounts.most_common(1)[0][0] if amounts else None


class DebugFilter:
    """Takes `<debug_info>{JSON}</debug_info>` blocks out of one text, which may come in pieces.

    A block that is not JSON, or never closes, stays in the text.
    """

    def __init__(self) -> None:
        self.blocks: list[Any] = []
        self._held = ""
        self._has_text = False

    def feed(self, piece: str) -> str:
        """Returns the text that is sure to stay. White space before a block is removed with it."""
        text, kept = self._held + piece, ""
        while (start := text.find(_OPEN)) >= 0 and (end := text.find(_CLOSE, start)) >= 0:
            start = text.rfind(_OPEN, start, end)
            block = loads(text[start + len(_OPEN) : end].encode(errors="replace"))
            end += len(_CLOSE)
            if block is None:
                kept += text[:end]
            else:
                self.blocks.append(block)
                kept += text[:start].rstrip()
            text = text[end:]
        sure = text[: _undecided_from(text)].rstrip()
        self._held = text[len(sure) :]
        return self._release(kept + sure)

    def flush(self) -> str:
        rest, self._held = self._held, ""
        return "" if self.blocks and rest.isspace() else self._release(rest)

    def _release(self, text: str) -> str:
        text = text.lstrip() if self.blocks and not self._has_text else text
        self._has_text = self._has_text or bool(text)
        return text


def _undecided_from(text: str) -> int:
    """Where an open block, or what may yet become its tag, starts."""
    if (start := text.find(_OPEN)) >= 0:
        return start
    start = text.rfind("<")
    return start if start >= 0 and _OPEN.startswith(text[start:]) else len(text)
