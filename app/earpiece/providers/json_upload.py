"""Turns a form's strings into JSON values, for a provider that takes its uploads as JSON."""

from typing import Any

from earpiece.errors import BadRequest
from earpiece.providers.changes import label
from earpiece.providers.fields import from_form, from_json_text
from earpiece.providers.model import Rules

_MAX_DEPTH = 8


def typed(fields: dict[str, Any], rules: Rules) -> dict[str, Any]:
    """`provider[zdr]=true` becomes `{"provider": {"zdr": true}}`."""
    body: dict[str, Any] = {}
    for name, value in fields.items():
        path = name.replace("]", "").split("[", _MAX_DEPTH)
        is_json = path[0] in rules.json_fields
        _put(body, path, from_form(from_json_text(value)) if is_json else value, name)
    return body


def _put(body: dict[str, Any], path: list[str], value: Any, name: str) -> None:
    key, *rest = path
    if key in body and not (rest and isinstance(body[key], dict)):
        message = f"'{label(name)}' is given both whole and in parts. Send it in one way."
        raise BadRequest(message, param=label(name))
    if rest:
        body[key] = dict(body.get(key, {}))
        _put(body[key], rest, value, name)
    else:
        body[key] = value
