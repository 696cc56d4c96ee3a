"""Drops or refuses the fields that a provider does not accept, and lists the changes."""

import re
from typing import Any

from earpiece.errors import BadRequest
from earpiece.providers.fields import UNKNOWN, Kind, kinds
from earpiece.providers.model import Rules

# Clients choose the field names that end up in a header and a record, so these are bounded.
MAX_CHANGES = 48
MAX_NAME_LENGTH = 48
_UNSAFE = re.compile(r"[^A-Za-z0-9_.\[\]-]")


def label(name: str) -> str:
    return _UNSAFE.sub("_", name[:MAX_NAME_LENGTH]) or "_"


class Changes:
    """The changes made to one request's fields, in the words of `x-earpiece-changes`."""

    def __init__(self, rules: Rules, strict: bool) -> None:
        self.rules, self.strict = rules, strict
        self._kinds = kinds(rules.route.name)
        self._noted: dict[str, None] = {}

    def kind(self, name: str) -> Kind:
        return self._kinds.get(name, UNKNOWN)

    def is_neutral(self, name: str, value: Any) -> bool:
        kind = self.kind(name)
        return kind.is_neutral(value) or kind.is_neutral(self.rules.route.body.value(value))

    def note(self, verb: str, *names: str) -> None:
        self._noted[f"{verb}:{'>'.join(map(label, names))}"] = None

    def leave_out(self, name: str, value: Any, why: str = "", place: str = "") -> None:
        """Lets a field be left out quietly or with a report, or refuses the request."""
        effect = self.kind(name).effect
        if effect == "none" or self.is_neutral(name, value):
            return
        if effect == "meaning":
            raise self._refusal(
                place or name, why, "It changes what is asked, so it cannot be dropped. Remove it"
            )
        self.lose("dropped", name, why, place)

    def lose(self, verb: str, name: str, why: str = "", place: str = "") -> None:
        """Reports a change that may alter the answer, which `strict` forbids."""
        if self.strict:
            raise self._refusal(
                place or name, why, f"With strict on, it is not {verb}. Remove it, turn strict off"
            )
        self.note(verb, name)

    def listed(self) -> list[str]:
        noted = list(self._noted)
        if len(noted) <= MAX_CHANGES:
            return noted
        # Only dropped names can be arbitrarily many, so the list is cut among them.
        noted.sort(key=lambda text: text.startswith("dropped:"))
        return [*noted[: MAX_CHANGES - 1], "dropped:..."]

    def _refusal(self, name: str, why: str, advice: str) -> BadRequest:
        why = why or f"on {self.rules.route.name} for this model"
        return BadRequest(
            f"The provider '{self.rules.provider}' does not take '{label(name)}' "
            f"{why}. {advice}, or, if the server does "
            f"take it, adjust providers.{self.rules.provider} in the settings.",
            param=label(name),
            code="unsupported_parameter",
        )


def conflict(name: str, other: str) -> BadRequest:
    return BadRequest(
        f"'{label(name)}' and '{label(other)}' ask for different things. Send only one of them.",
        param=label(name),
        code="conflicting_parameters",
    )
