"""Takes keys, and the secrets that URLs carry, out of what is shown or kept."""

import json
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import product
from typing import Any, AnyStr, NamedTuple
from urllib.parse import quote

from earpiece.wire.body import Json, as_dict, dicts, dumps, loads
from earpiece.wire.reply.sse import Framer, field_of, split_events, write_event

SECRET_NAME = re.compile(
    r"auth|key|token|secret|cookie|signature|passw|credential|jwt|^(sig|code)$", re.IGNORECASE
)

_MARK = "[key]"
_OPTIONAL_ESCAPES = (("/", "\\/"), ("+", "\\u002B"), ("=", "\\u003d"))  # PHP, .NET and Gson
_HEAD = 4  # characters of a key that make events wait; many an ordinary word ends in fewer
_MAX_HELD_BYTES, _MAX_CHOICES = 1 << 20, 1024
_RECENT_BLOCKS, _RECENT_BYTES = 32, 8192  # how many blocks of events are remembered, and how much
_TEXT_NAMES = frozenset(
    ("content", "text", "delta", "reasoning", "reasoning_content", "refusal", "arguments")
) | {"transcript"}
_ENDING_TYPES = ("done", "completed", "incomplete", "failed", "error")

_WHOLE_URL = re.compile(r"\s*[a-z][a-z0-9+.-]{1,15}://\S+\s*", re.IGNORECASE)
_LOGIN = re.compile(r"(?<=://)[^\s/?#\"<>]+@")
_QUERY = re.compile(r"(://[^\s\"'<>?#]{1,2000})[?#][^\s\"'<>]+")
_PATHS_QUERY = re.compile(r"(?<=[\w/])\?[\w.%-]{1,64}=[^\s\"'<>]+")  # quoted without its host
_PARAMETER = re.compile(r"(?<=[?&#])([\w.%-]{1,64})=[^\s&#\"'<>]+")
_URL_FIELD = re.compile("url|uri|address|data|file|audio|image|video", re.IGNORECASE)

_Search = Callable[[bytes], object]


def bare_url(url: str) -> str:
    """The URL without its login, query and fragment. A signed URL has its key in the query."""
    return _LOGIN.sub("", re.split("[?#]", url, maxsplit=1)[0])


def without_queries(message: str) -> str:
    """An error or a line of the log, without the login and the query of any URL that it quotes."""
    return _PATHS_QUERY.sub("", _QUERY.sub(r"\1", _LOGIN.sub("", message)))


def without_url_secrets(value: Any, field: str = "") -> Any:
    """A copy of a JSON value. The address of a clip or a file is left bare.

    Other text is somebody's own words, so a URL in it loses only its login and the values whose
    names speak of a secret.
    """
    if isinstance(value, dict):
        return {name: without_url_secrets(item, name) for name, item in value.items()}
    if isinstance(value, list):
        return [without_url_secrets(item, field) for item in value]
    if not isinstance(value, str) or "://" not in value:
        return value
    if _URL_FIELD.search(field) and _WHOLE_URL.match(value):
        return bare_url(value)
    return _PARAMETER.sub(_hide_secret_value, _LOGIN.sub("", value))


def _hide_secret_value(parameter: re.Match[str]) -> str:
    return f"{parameter[1]}=[key]" if SECRET_NAME.search(parameter[1]) else parameter[0]


def spellings(keys: Iterable[str]) -> tuple[bytes, ...]:
    """The ways in which an answer could quote these keys, longest first.

    A stand-in such as "ollama" or "not-needed" counts only as part of a header, since an answer
    may well say that word.
    """
    found: set[str] = set()
    for key in keys:
        if len(key) >= 12 or (len(key) >= 8 and re.search(r"\d", key) and not key.isdecimal()):
            escaped = json.dumps(key)[1:-1]
            found |= {key, escaped, quote(key, safe="")}
            found |= {escaped.replace(*escape) for escape in _OPTIONAL_ESCAPES}
        elif len(key) > 5:
            found.add(f"Bearer {key}")
    return tuple(sorted((text.encode(errors="replace") for text in found), key=len, reverse=True))


class Redactor:
    """Replaces keys in a reply, also where the network or the reply's own events split them."""

    def __init__(self, keys: tuple[bytes, ...]) -> None:
        """`keys` come from `spellings`."""
        self._keys, self._held = keys, b""
        self._events: _EventFilter | None = None
        self.has_found = False

    def expect_events(self, max_event_bytes: int) -> None:
        """Makes `feed` follow the texts that a stream of events spells out."""
        self._events = _EventFilter(self._keys, max_event_bytes, self.redact)

    def redact(self, data: bytes) -> bytes:
        for key in self._keys:
            if data.find(key) >= 0:
                data, self.has_found = data.replace(key, _MARK.encode()), True
        return data

    def redact_reply(self, data: bytes) -> bytes:
        """Takes a whole reply, whose text may be a list of parts or of segments."""
        if not any(data.find(key[:_HEAD]) >= 0 for key in self._keys):
            return data
        reply = _Event(self.redact(data), is_framed=False)
        _Texts(self._keys).add(reply)
        self.has_found |= reply.is_edited
        return dumps(reply.parsed) if reply.is_edited else reply.raw

    def feed(self, piece: bytes) -> bytes:
        """Holds back an ending that may be the start of a key. An empty piece gets what is held."""
        if self._events:
            data = self._events.feed(piece)
            self.has_found |= self._events.has_found
            return data
        data, self._held = self.redact(self._held + piece), b""
        if piece:
            end = len(data) - len(_unfinished_key(data, self._keys))
            data, self._held = data[:end], data[end:]
        return data


def _unfinished_key(text: AnyStr, keys: Sequence[AnyStr]) -> AnyStr:
    """The longest ending of a text that a key starts with."""
    ending = text[:0]
    for key in keys:
        at = text.find(key[:1], max(0, len(text) - len(key) + 1))
        while at >= 0 and not key.startswith(text[at:]):
            at = text.find(key[:1], at + 1)
        if 0 <= at < len(text) - len(ending):
            ending = text[at:]
    return ending


class _EventFilter:
    """Holds events back while a text ends in at least `_HEAD` characters of a key.

    Many words end like a key's first letter, so parsing starts only at an event that has a key's
    head, or that may carry one on. The events just before it then show whether it does.
    """

    def __init__(
        self, keys: tuple[bytes, ...], max_event_bytes: int, redact: Callable[[bytes], bytes]
    ) -> None:
        self._framer, self._texts, self._redact = Framer(max_event_bytes), _Texts(keys), redact
        self._may_be_in_key, self._may_open_key = _searches(keys)
        self._skipped: deque[bytes] = deque(maxlen=_RECENT_BLOCKS)
        self._held: list[_Event] = []
        self._held_bytes = 0
        self.has_found = False

    def feed(self, piece: bytes) -> bytes:
        block = self._framer.feed(piece) if piece else self._framer.rest()
        if not (self._texts.tails or self._may_be_in_key(block)):
            if block:
                self._skipped.append(block[-_RECENT_BYTES:])
            return block
        recent = [one for one in self._skipped if self._may_open_key(one)]
        for raw in split_events(b"".join(recent)):
            if self._may_open_key(raw):
                self._texts.add(_Event(raw))
        self._skipped.clear()
        ready = []
        for raw in split_events(self._redact(block)):
            self._held.append(event := _Event(raw))
            self._held_bytes += len(raw)
            self._texts.add(event)
            self.has_found |= event.is_edited
            if not self._texts.is_in_key() or self._held_bytes > _MAX_HELD_BYTES:
                ready += self._release()
        return b"".join(ready if piece else ready + self._release())

    def _release(self) -> list[bytes]:
        held, self._held, self._held_bytes = self._held, [], 0
        return [
            write_event(one.parsed, field_of(one.raw, b"event")) if one.is_edited else one.raw
            for one in held
        ]


@lru_cache(maxsize=256)
def _searches(keys: tuple[bytes, ...]) -> tuple[_Search, _Search]:
    """Two searches: for a key's head or a value that carries it on, and for less than the head."""
    heads = {re.escape(key[:_HEAD]) for key in keys}
    rests, openings = set(), set()
    for key, at in product(keys, range(1, _HEAD)):
        openings.add(re.escape(key[:at]))
        rests.add(re.escape(key[at : at + _HEAD]))
        rests |= {re.escape(key[at : at + size]) + b'"' for size in range(1, _HEAD)}
    return (
        re.compile(b'%s|: ?"(?:%s)' % (b"|".join(heads), b"|".join(rests))).search,
        re.compile(b'(?:%s)"(?!:)' % b"|".join(openings)).search,
    )


class _Event:
    """An event of a stream, or a whole reply."""

    def __init__(self, raw: bytes, *, is_framed: bool = True) -> None:
        self.raw, self.data = raw, field_of(raw) if is_framed else raw
        self.parsed = as_dict(loads(self.data))
        self.is_edited = False

    def ends_texts(self) -> bool:
        is_last = str(self.parsed.get("type")).endswith(_ENDING_TYPES)
        return is_last or self.data == b"[DONE]" or bool(self.parsed.get("error"))


class _Piece(NamedTuple):
    """A string in an event, which carries on a text."""

    event: _Event
    answer: Json  # the choice that it is in, or else the whole event
    holder: Json
    name: str

    def replace(self, text: str) -> None:
        self.holder[self.name], self.event.is_edited = text, True
        for name in ("logprobs", "token_ids"):  # they would still spell the key
            if self.answer.get(name):
                self.answer[name] = [] if isinstance(self.answer[name], list) else None


class _Tail(NamedTuple):
    """The end of a text so far, with which a key starts, and the pieces that it stands in."""

    text: str = ""
    pieces: Sequence[_Piece] = ()


class _Texts:
    """Follows each text of each choice from piece to piece, and cuts out a key that spans them."""

    def __init__(self, keys: tuple[bytes, ...]) -> None:
        self._keys = [key.decode() for key in keys]
        self.tails: dict[int | None, dict[str, _Tail]] = {}  # by choice, and by place within it

    def is_in_key(self) -> bool:
        return any(len(one.text) >= _HEAD for some in self.tails.values() for one in some.values())

    def add(self, event: _Event) -> None:
        self._add_answer(None, event, event.parsed)
        for position, choice in enumerate(dicts(event.parsed.get("choices"))):
            index = choice.get("index")
            self._add_answer(index if type(index) is int else position, event, choice)
        if event.ends_texts() or len(self.tails) > _MAX_CHOICES:
            self.tails.clear()

    def _add_answer(self, index: int | None, event: _Event, answer: Json) -> None:
        """A text has ended once its choice finishes or goes on with another, as after reasoning."""
        before, after = self.tails.pop(index, {}), dict[str, _Tail]()
        for place, holder, name in _strings(answer):
            tail = after.get(place, before.get(place, _Tail()))
            after[place] = self._extend(tail, _Piece(event, answer, holder, name))
        tails = {place: tail for place, tail in (after or before).items() if tail.text}
        if tails and not answer.get("finish_reason"):
            self.tails[index] = tails

    def _extend(self, tail: _Tail, piece: _Piece) -> _Tail:
        text = tail.text + piece.holder[piece.name]
        for key in self._keys:
            if 0 <= (at := text.find(key)) < len(tail.text):
                left = len(tail.text) - at
                for earlier in reversed(tail.pieces):
                    if left > 0:
                        said = earlier.holder[earlier.name]
                        earlier.replace(said[:-left])
                        left -= len(said)
                piece.replace(text := _MARK + text[at + len(key) :])
                break
        ending = _unfinished_key(text, self._keys)
        return _Tail(ending, [*tail.pieces, piece][-len(ending) :]) if ending else _Tail()


def _strings(answer: Json) -> Iterator[tuple[str, Json, str]]:
    """Yields each piece of text outside `choices`, in order: its place, its holder and its name."""
    holders = deque([("", answer)])
    while holders:
        place, holder = holders.popleft()
        for name, value in holder.items():
            if isinstance(value, str) and value and name in _TEXT_NAMES:
                # `content` may be a string in one event, and a list of parts in the next.
                yield f"{place}.{name}".removesuffix(".text"), holder, name
            elif isinstance(value, dict | list) and name not in ("choices", "logprobs"):
                inner = [value] if isinstance(value, dict) else dicts(value)
                holders += ((f"{place}.{name}", one) for one in inner)
