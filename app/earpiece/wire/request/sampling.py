"""A request's settings: the parameters, other than what it asks, that can change its answer.

Every provider has parameters of its own, so one counts as a setting unless it is known not to be.
No text of the user's is kept: a digest such as "#1a2b3c4d" stands in its place.
"""

import math
import re
from contextlib import suppress
from itertools import islice
from typing import Any

import msgspec
from xxhash import xxh32_hexdigest

from earpiece.wire.body import Json, as_dict, loads

Sampling = dict[str, float | str]

DIGEST = re.compile("#[0-9a-f]{8}")

_NUMBERS = {"temperature", "top_p", "top_k", "min_p", "max_tokens"}
_NUMBERS |= {"repetition_penalty", "frequency_penalty", "presence_penalty"}
# Other spellings of a parameter, and the name that it is recorded under.
_SPELLINGS = {
    "max_completion_tokens": "max_tokens",
    "max_output_tokens": "max_tokens",
    "reasoning.effort": "reasoning_effort",
}
_QUESTION = {"model", "messages", "input", "prompt", "instructions", "system", "suffix", "file"}
_QUESTION |= {"conversation", "url", "audios", "audio_url", "audio_data", "multi_modal_data"}
_REPLY_FORM = {"stream", "n", "echo", "include", "timestamp_granularities", "usage"}
_TRANSPORT = {"earpiece", "extra_body", "user", "metadata", "store", "service_tier", "priority"}
_TRANSPORT |= {"safety_identifier", "timeout", "background", "keep_alive", "tags"}
_NO_SETTINGS = _QUESTION | _REPLY_FORM | _TRANSPORT
_NO_SETTING = re.compile(
    r"^(_|stream_|return_|include\[|timestamp|trace)|logprobs|cache|metadata|headers|transfer"
    r"|(^|[_.])(id|uuid|key|seed|index|summary)$"
)
_NAME = re.compile(r"[A-Za-z][\w.\[\]-]{0,63}", re.ASCII)
# Objects whose members are each a setting, such as "chat_template_kwargs.enable_thinking".
_GROUPS = ("_kwargs", "_config", "_options", "_xargs", "thinking", "reasoning", "text")
_EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
_WORDS = {*_EFFORTS, "true", "false", "auto", "required", "enabled", "disabled", "adaptive"}
_LANGUAGE = re.compile("[a-z]{2,3}(-[A-Za-z]{2,4})?")
_MOST_SETTINGS = 64

# Audio in a parameter belongs to the question.
_encode = msgspec.json.Encoder(enc_hook=lambda audio: None, order="sorted").encode


def read_sampling(body: Json) -> Sampling | None:
    """Returns the settings that the client gave, or None if it gave none."""
    if "extra_body" in body:
        body = as_dict(body["extra_body"]) | body
    found: Sampling = {}
    for name, value in body.items():
        if name in _NO_SETTINGS:
            continue
        if name in _NUMBERS and type(value) in (int, float) and abs(value) < 1e300:
            found[name] = float(value)  # the usual case, which needs none of the checks below
        elif len(found) < _MOST_SETTINGS:
            found |= _settings(name, value)
    return found or None


def _settings(name: str, value: Any) -> Sampling:
    members = {name: value}
    if name.endswith(_GROUPS):
        if isinstance(value, str):  # a form spells an object as text
            value = loads(value.encode())
        if isinstance(value, dict):
            members = {f"{name}.{key}": one for key, one in islice(value.items(), _MOST_SETTINGS)}
    found: Sampling = {}
    for key, given in members.items():
        key = _SPELLINGS.get(key, key)
        if not _NO_SETTING.search(key) and (kept := _kept(key, given)) is not None:
            found[key if _NAME.fullmatch(key) else _digest(key)] = kept
    return found


def _kept(name: str, value: Any) -> float | str | None:
    """The value as it is recorded. None if it asks for nothing, or the upstream will refuse it."""
    if value in (None, "", [], {}, {"type": "text"}):
        return None
    if name == "reasoning_effort":
        return value if value in _EFFORTS else None
    if name == "response_format" and isinstance(value, str):  # only the form of a transcript
        return None
    if isinstance(value, bool | str) and (word := str(value).lower()) in _WORDS:
        return None if name in _NUMBERS else word
    if name != "stop":
        with suppress(TypeError, ValueError, OverflowError):
            if math.isfinite(number := float(value)):  # a form spells numbers as text
                return number
    if name.endswith("language") and isinstance(value, str) and _LANGUAGE.fullmatch(value):
        return value
    if name == "stop" and isinstance(value, str):
        value = [value]
    return None if name in _NUMBERS else _digest(value)


def _digest(value: Any) -> str:
    return f"#{xxh32_hexdigest(_encode(value))}"


def scores_its_prompt(body: Json) -> bool:
    """Whether a completion asks only for its prompt's log-likelihood, and wants no answer."""
    return body.get("echo") is True and body.get("max_tokens") in (0, 1)
