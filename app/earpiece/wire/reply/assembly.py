"""Builds a whole chat reply from its stream, keeping fields that the gateway does not know."""

from typing import Any

import pybase64

from earpiece.errors import BadReply
from earpiece.wire.body import Json, as_dict, dicts
from earpiece.wire.reply.stats import usage_of

# A stream repeats the values of these keys, so they must not be concatenated.
NAMING_KEYS = frozenset({"id", "type", "role", "name", "format", "index", "expires_at"})


class Assembly:
    """Collects a chat stream's events into the reply that they add up to."""

    def __init__(self) -> None:
        self._head: Json = {}
        self._choices: dict[int, Json] = {}
        self._speech = Speech()

    def add(self, event: Json) -> bool:
        """Takes one event. It serves as a `StreamReader`'s edit, so it returns False: unchanged."""
        for key, value in event.items():
            if key != "choices" and (value or key not in self._head):
                self._head[key] = value
        for choice in dicts(event.get("choices")):
            index = index_of(choice)
            whole = self._choices.setdefault(index, {"index": index, "message": {}})
            delta = as_dict(choice.get("delta"))
            self._speech.take(index, delta)
            _extend(whole["message"], delta)
            for key, value in choice.items():
                if key in ("delta", "message"):
                    continue
                if isinstance(value, dict | list):
                    _extend(whole, {key: value})
                elif value is not None or key not in whole:
                    whole[key] = value
        return False

    def reply(self) -> Json:
        for index, choice in self._choices.items():
            message = choice["message"] = {"role": "assistant", "content": None} | choice["message"]
            for call in dicts(message.get("tool_calls")):
                call.pop("index", None)
            if speech := self._speech.pop(index):
                data = pybase64.b64encode_as_string(speech)
                message["audio"] = as_dict(message.get("audio")) | {"data": data}
        choices = [self._choices[index] for index in sorted(self._choices)]
        reply = {**self._head, "object": "chat.completion", "choices": choices}
        return reply | {"usage": usage} if (usage := usage_of(reply)) else reply


class Speech:
    """Collects the audio that a model returns. Each piece is base64 with padding of its own."""

    def __init__(self) -> None:
        self._pieces: dict[int, list[str]] = {}

    def take(self, index: int, said: Json) -> bool:
        audio = as_dict(said.get("audio"))
        if not isinstance(audio.get("data"), str):
            return False
        self._pieces.setdefault(index, []).append(audio.pop("data"))
        return True

    def pop(self, index: int) -> bytes:
        runs = "".join(self._pieces.pop(index, ())).split("=")
        try:
            return b"".join(pybase64.b64decode(run + "=" * (-len(run) % 4)) for run in runs)
        except ValueError:
            raise BadReply("The audio in the upstream's reply is not valid base64.") from None


def index_of(choice: Json) -> int:
    index = choice.get("index")
    return index if isinstance(index, int) else 0


def _extend(whole: Json, delta: Json) -> None:
    for key, value in delta.items():
        so_far = whole.get(key)
        if not so_far and not isinstance(value, list):
            whole[key] = so_far if value is None else value
        elif value is None or key in NAMING_KEYS:
            continue
        elif isinstance(so_far, dict) and isinstance(value, dict):
            _extend(so_far, value)
        elif isinstance(so_far, str) and isinstance(value, str):
            whole[key] = so_far + value
        elif isinstance(so_far, list) or isinstance(value, list):
            whole[key] = _extend_list(as_parts(so_far), as_parts(value))
        else:
            whole[key] = value


def as_parts(value: Any) -> list[Any]:
    """Returns content as a list of parts. Some providers mix strings and lists in one stream."""
    if isinstance(value, list):
        return value
    return [{"type": "text", "text": value}] if value else []


def _extend_list(items: list[Any], more: list[Any]) -> list[Any]:
    """An item with an `index`, such as a tool call, continues the earlier one with that index."""
    for item in more:
        index = as_dict(item).get("index")
        same = [] if index is None else [old for old in dicts(items) if old.get("index") == index]
        if same and (item.get("id") or None) in (None, same[-1].get("id")):
            _extend(same[-1], item)
        else:
            items.append(item)
    return items
