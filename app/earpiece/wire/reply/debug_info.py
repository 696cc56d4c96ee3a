"""Takes `<debug_info>{JSON}</debug_info>` blocks out of a text that may arrive in pieces."""

from typing import Any

from earpiece.wire.body import loads

_OPEN, _CLOSE = "<debug_info>", "</debug_info>"


class DebugFilter:
    """Filters one text. A block that is not JSON, or never closes, stays in the text."""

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
