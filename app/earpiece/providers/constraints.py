"""Constraints on the output (`guided_*`, `structured_outputs`), in the form a provider obeys."""

from typing import Any

from earpiece.errors import BadRequest
from earpiece.providers.changes import Changes, conflict
from earpiece.providers.fields import same
from earpiece.wire.request.forms import from_json_text

LEGACY = {
    "guided_json": "json",
    "guided_regex": "regex",
    "guided_choice": "choice",
    "guided_grammar": "grammar",
    "guided_whitespace_pattern": "whitespace_pattern",
}
_OPTIONS = frozenset(
    {"whitespace_pattern", "disable_any_whitespace", "disable_additional_properties"}
)


def translate(fields: dict[str, Any], changes: Changes) -> None:
    rules = changes.rules
    if rules.constraints == "structured_outputs":
        _to_structured_outputs(fields, changes)
    elif rules.constraints == "response_format":
        _to_response_format(fields, changes)


def _to_structured_outputs(fields: dict[str, Any], changes: Changes) -> None:
    """vLLM 0.32 answers 200 to the legacy names, and ignores them."""
    given = {name: fields.pop(name) for name in LEGACY if fields.get(name) is not None}
    if not given:
        return
    merged = _structured_outputs(fields)
    for name, value in given.items():
        key = LEGACY[name]
        if not same(merged.setdefault(key, value), value):
            raise conflict(name, f"structured_outputs.{key}")
        if key not in _OPTIONS:
            _check_alone(name, merged, given, fields)
    if merged.keys() <= _OPTIONS:
        changes.lose("dropped", "guided_whitespace_pattern", "without guided_json")
        return
    fields["structured_outputs"] = merged
    for name in given:
        changes.note("translated", name, "structured_outputs")


def _check_alone(
    name: str, merged: dict[str, Any], given: dict[str, Any], fields: dict[str, Any]
) -> None:
    rivals = [other for other in given if other != name and LEGACY[other] not in _OPTIONS]
    rivals += [f"structured_outputs.{key}" for key in merged.keys() - _OPTIONS - {LEGACY[name]}]
    if _has_format(fields):
        rivals.append("response_format")
    if rivals:
        raise conflict(name, rivals[0])


def _to_response_format(fields: dict[str, Any], changes: Changes) -> None:
    """A constraint that `response_format` cannot express is left in place, and refused later."""
    rules = changes.rules
    if not rules.allows("response_format") or "response_format" in rules.route.body.settled:
        return
    for name in ("guided_json", "structured_outputs"):
        if fields.get(name) is None or rules.allows(name) or name in rules.renames:
            continue
        asked = {"json": fields[name]} if name in LEGACY else _structured_outputs(fields)
        if (wanted := _response_format(name, asked)) is None:
            continue
        if _has_format(fields) and not _same_format(fields["response_format"], wanted):
            raise conflict(name, "response_format")
        del fields[name]
        if not _has_format(fields):
            fields["response_format"] = wanted
        changes.note("translated", name, "response_format")


def _response_format(name: str, asked: dict[str, Any]) -> dict[str, Any] | None:
    if asked.keys() == {"json_object"} and asked["json_object"] is True:
        return {"type": "json_object"}
    if asked.keys() != {"json"}:
        return None
    schema = from_json_text(asked["json"])
    if not isinstance(schema, dict):
        raise BadRequest(f"'{name}' must hold a JSON Schema object.", param=name)
    return {"type": "json_schema", "json_schema": {"name": "response", "schema": schema}}


def _structured_outputs(fields: dict[str, Any]) -> dict[str, Any]:
    """Returns a copy of `structured_outputs` without its null and false members."""
    value = fields.get("structured_outputs")
    if not isinstance(value, dict | None):
        raise BadRequest("'structured_outputs' must be a JSON object.", param="structured_outputs")
    return {k: v for k, v in (value or {}).items() if v is not None and v is not False}


def _has_format(fields: dict[str, Any]) -> bool:
    return fields.get("response_format") not in (None, {"type": "text"})


def _same_format(given: Any, wanted: dict[str, Any]) -> bool:
    match given, wanted:
        case {"json_schema": {"schema": one}}, {"json_schema": {"schema": other}}:
            return same(one, other)
    return same(given, wanted)
