"""Tells a model's reasoning from its answer, however its server marks it."""

import re
from typing import Any

from earpiece.wire.body import Json, dicts, text_of

_NAMES = (
    "think|thinking|thought|thoughts|reasoning|reflection|scratchpad|analysis|(?:seed|mm):think"
)
_MARKS = re.compile(
    rf"""(?=[<\[◁])(?:
      (?P<opens>
          <(?:{_NAMES})> | \[THINK\] | ◁think▷  # most models; Mistral; Kimi
        | <\|channel>(?:thought\b)?  # Gemma
        | (?:<\|start\|>assistant)?<\|channel\|>(?:analysis|commentary)\b  # harmony
        | <\|(?:begin_of_thought|START_THINKING|inner_prefix|think)\|>)
    | (?P<closes>
          </(?:{_NAMES})> | \[/THINK\] | ◁/think▷ | <channel\|>
        | (?:<\|start\|>assistant)?<\|channel\|>final\b[^\n]{{0,40}}?<\|message\|>
        | <\|(?:end_of_thought|END_THINKING|inner_suffix|/think)\|>
        | \[BEGIN\ FINAL\ RESPONSE\])  # Apriel
    | <\|(?:return|(?:begin|end)_of_solution|(?:START|END)_RESPONSE)\|> | \[END\ FINAL\ RESPONSE\]
    )""",
    re.VERBOSE | re.IGNORECASE,
)
_HARMONY_TOKENS = re.compile(r"<\|(?:message|end)\|>")
_PART_TYPES = ("think", "reason", "thought", "redacted_thinking", "summary_text")


def split_reasoning(text: str) -> tuple[str, str]:
    """Returns the answer and the reasoning. A text with no reasoning is returned as it is.

    A chat template may open the first block itself, and a reply that was cut never closes its last.
    """
    if text.startswith("analysis") and "assistantfinal" in text:  # harmony, less its special tokens
        thought, _, answer = text.removeprefix("analysis").rpartition("assistantfinal")
        return answer.strip(), thought.strip()
    if not ("<" in text or "[" in text or "◁" in text):
        return text, ""
    said: list[str] = []
    thoughts: list[str] = []
    opened: list[str] = []  # the blocks that are open, outermost first
    at = 0
    for mark in _MARKS.finditer(text):
        (thoughts if opened else said).append(text[at : mark.start()])
        at = mark.end()
        if mark["opens"]:
            opened.append(_name(mark[0]))
        elif mark["closes"] and not opened:
            thoughts += said
            said.clear()
        elif mark["closes"] and (_name(mark[0]) == opened[0] or _name(mark[0]) != opened.pop()):
            opened.clear()
    if not at:
        return text, ""
    (thoughts if opened else said).append(text[at:])
    return _joined(said, " "), _HARMONY_TOKENS.sub("", _joined(thoughts, "\n"))


def _name(mark: str) -> str:
    return mark.lower().replace("/", "")


def _joined(pieces: list[str], gap: str) -> str:
    return gap.join(filter(None, map(str.strip, pieces)))


def is_reasoning(part: Json) -> bool:
    """Whether a content part or a Responses item holds reasoning."""
    return part.get("thought") is True or str(part.get("type")).startswith(_PART_TYPES)


def said_text(content: Any) -> str:
    """A reply's text without its reasoning parts. Tags stay, since a stream may split them."""
    if isinstance(content, str):
        return content
    return text_of([part for part in dicts(content) if not is_reasoning(part)])


def without_reasoning(content: Any) -> str:
    """The answer in a whole reply's content, which is a string or a list of parts."""
    return split_reasoning(said_text(content))[0]
