"""The parameters of a request that decide how its reply is sampled."""

import math
from contextlib import suppress

from earpiece.wire.body import Json, as_dict

Sampling = dict[str, float | str]

_NUMBERS = (
    "temperature",
    "top_p",
    "top_k",
    "min_p",
    "repetition_penalty",
    "frequency_penalty",
    "presence_penalty",
    "max_tokens",
)
# Each spelling of a parameter, and the name that it is recorded under.
_SPELLINGS = {name: name for name in _NUMBERS} | {
    "max_completion_tokens": "max_tokens",
    "max_output_tokens": "max_tokens",
}
_EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")


def read_sampling(body: Json) -> Sampling | None:
    """Returns the parameters that the client set, or None if it set none."""
    found: Sampling = {}
    if "extra_body" in body:
        body = as_dict(body["extra_body"]) | body
    for key, value in body.items():
        if key in _SPELLINGS and value is not None:
            with suppress(TypeError, ValueError, OverflowError):  # the upstream judges bad values
                if math.isfinite(number := float(value)):  # a form spells numbers as text
                    found[_SPELLINGS[key]] = number
    effort = body.get("reasoning_effort") or as_dict(body.get("reasoning")).get("effort")
    if effort and effort in _EFFORTS:
        found["reasoning_effort"] = effort
    return found or None


def scores_its_prompt(body: Json) -> bool:
    """Whether a completion asks only for its prompt's log-likelihood, and wants no answer."""
    return body.get("echo") is True and body.get("max_tokens") in (0, 1)
