"""A literal `extra_body`, as sent by clients that don't merge it in the way of OpenAI's SDK."""

from collections.abc import Mapping
from typing import Any

from earpiece.errors import BadRequest
from earpiece.providers.changes import conflict, label
from earpiece.providers.fields import from_json_text, same
from earpiece.providers.model import Rules

# The gateway has acted on these by now: it has routed, found the audio and chosen how to reply.
_SETTLED = {"earpiece", "extra_body", "file", "input", "messages", "metadata", "model", "stream"}


def lift(body: Mapping[str, Any], rules: Rules) -> tuple[dict[str, Any], list[str]]:
    """Moves the members of `extra_body` to the top level. Returns the new body and their names."""
    fields, kept, moved = dict(body), {}, []
    for name, value in _take(fields, rules).items():
        if name in rules.extra_body_keys:
            kept[name] = value
        elif value is None or same(fields.get(name), value):
            continue
        elif fields.get(name) is not None:
            raise conflict(f"extra_body.{name}", name)
        elif name in _SETTLED or (rules.route.is_form and name == "response_format"):
            place = label(f"extra_body.{name}")
            raise BadRequest(f"Move '{place}' to the top level of the request.", param=place)
        else:
            fields[name] = value
            moved.append(name)
    if kept:
        fields["extra_body"] = kept
    return fields, moved


def _take(fields: dict[str, Any], rules: Rules) -> dict[str, Any]:
    extra = from_json_text(fields.pop("extra_body", None) or None)
    if not isinstance(extra, dict | None):
        raise BadRequest("'extra_body' must be a JSON object.", param="extra_body")
    # A form spells an object's members as extra_body[top_k].
    spelled = [n for n in fields if rules.route.is_form and n.startswith("extra_body[")]
    members = {n.removeprefix("extra_body[").replace("]", "", 1): fields.pop(n) for n in spelled}
    return {**(extra or {}), **members}
