"""Reads and edits what a model wrote in a complete reply, of chat or of transcription."""

import re
from collections import Counter
from collections.abc import Iterable

from earpiece.wire.body import Json, as_dict, dicts
from earpiece.wire.messages import text_of
from earpiece.wire.reply.loops import has_loop

# Qwen3-ASR opens every answer so, with `None` for the language where it heard no speech.
_ASR_HEADER = re.compile(r"\s*(?:language [^<\n]{0,80}\s*)?<asr_text>")


def answer_places(reply: Json) -> list[tuple[Json, str]]:
    """Returns the object and the key that hold the text of each choice, or of the transcript."""
    if "choices" not in reply:
        return [(reply, "text")]
    return [(as_dict(choice.get("message")), "content") for choice in dicts(reply["choices"])]


def answer_texts(reply: Json) -> list[str]:
    return [text_of(holder.get(key)) for holder, key in answer_places(reply)]


def without_asr_header(text: str) -> str:
    return text[header.end() :] if (header := _ASR_HEADER.match(text)) else text


class AsrHeaderFilter:
    """Leaves Qwen3-ASR's header only where a joined text begins. It takes the chunks in order."""

    def __init__(self) -> None:
        self._begun: set[int] = set()  # the choices that have text so far

    def strip(self, reply: Json) -> bool:
        """Changes `reply` in place, and says whether it did."""
        is_changed = False
        for index, (holder, key) in enumerate(answer_places(reply)):
            if not isinstance(text := holder.get(key), str):
                continue
            words = without_asr_header(text)
            if words.strip() and index not in self._begun:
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
