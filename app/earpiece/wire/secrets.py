"""Takes keys, and the secrets that URLs carry, out of what is shown or kept."""

import json
import re
from collections.abc import Iterable
from typing import Any
from urllib.parse import quote

SECRET_NAME = re.compile(
    r"auth|key|token|secret|cookie|signature|passw|credential|jwt|^(sig|code)$", re.IGNORECASE
)

_MARK = b"[key]"
_WHOLE_URL = re.compile(r"\s*[a-z][a-z0-9+.-]{1,15}://\S+\s*", re.IGNORECASE)
_LOGIN = re.compile(r"(?<=://)[^\s/?#\"<>]+@")
_QUERY = re.compile(r"(://[^\s\"'<>?#]{1,2000})[?#][^\s\"'<>]+")
_PATHS_QUERY = re.compile(r"(?<=[\w/])\?[\w.%-]{1,64}=[^\s\"'<>]+")  # quoted without its host
_PARAMETER = re.compile(r"(?<=[?&#])([\w.%-]{1,64})=[^\s&#\"'<>]+")
_URL_FIELD = re.compile("url|uri|address|data|file|audio|image|video", re.IGNORECASE)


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
            found |= {key, escaped, escaped.replace("/", "\\/"), quote(key, safe="")}
        elif len(key) > 5:
            found.add(f"Bearer {key}")
    return tuple(sorted((text.encode(errors="replace") for text in found), key=len, reverse=True))


class Redactor:
    """Replaces keys in bytes that may come in pieces."""

    def __init__(self, keys: tuple[bytes, ...]) -> None:
        """`keys` come from `spellings`."""
        self._keys, self._held = keys, b""
        self.has_found = False

    def redact(self, data: bytes) -> bytes:
        for key in self._keys:
            if data.find(key) >= 0:
                data, self.has_found = data.replace(key, _MARK), True
        return data

    def feed(self, piece: bytes) -> bytes:
        """Holds back an ending that may be the start of a key. An empty piece gets what is held."""
        data, self._held = self.redact(self._held + piece), b""
        if piece and not data.endswith(b"\n"):  # as nearly every piece of an event stream does
            for start in range(max(0, len(data) - len(self._keys[0])), len(data)):
                if any(key.startswith(data[start:]) for key in self._keys):
                    data, self._held = data[:start], data[start:]
                    break
        return data
