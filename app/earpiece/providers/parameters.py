"""Adapts a request's fields to a provider: each is sent, changed with a report, or refused."""

from collections.abc import Mapping
from typing import Any

from earpiece.errors import BadRequest
from earpiece.providers import constraints, nested, values
from earpiece.providers.changes import Changes, conflict, label
from earpiece.providers.fields import same
from earpiece.providers.model import Rules
from earpiece.wire.body import as_dict
from earpiece.wire.request.forms import from_form, from_json_text

# A server that takes any field would silently ignore these.
_IGNORED = frozenset({"extra_body", *constraints.LEGACY})
_MAX_DEPTH = 8  # of a form's key, such as a[b][c]


def adapt(
    body: Mapping[str, Any], rules: Rules, *, strict: bool, seconds: float | None = None
) -> tuple[dict[str, Any], list[str]]:
    """Returns a new body to send and the changes made. `seconds` is the length of the audio."""
    if _goes_as_it_is(body, rules):
        return dict(body), []
    changes = Changes(rules, strict)
    fields, lifted = _lift(body, rules)
    constraints.translate(fields, changes)
    fields = {name: value for name, value in fields.items() if not _idle(name, value, changes)}
    _rename(fields, changes)
    values.apply(fields, changes, seconds)
    _keep_allowed(fields, changes)
    if not rules.takes_all:
        nested.apply(fields, changes)
    for name in lifted:
        if name in fields:
            changes.note("renamed", f"extra_body.{name}", name)
    if rules.upload == "json":
        fields = _as_json(fields, rules)
    return fields, changes.listed()


def _goes_as_it_is(body: Mapping[str, Any], rules: Rules) -> bool:
    unruled = rules.takes_all and rules.nulls and not (rules.denied or rules.values)
    names = rules.route.body.names(body)
    is_ignored = not (_IGNORED.isdisjoint(names) and rules.ignores.isdisjoint(names))
    return unruled and not (is_ignored or rules.upload == "json")


def lift_extra_body(body: Mapping[str, Any], changes: Changes) -> dict[str, Any]:
    """For a translation, which must see every field before the request is adapted."""
    fields, lifted = _lift(body, changes.rules)
    for name in lifted:
        changes.note("renamed", f"extra_body.{name}", name)
    return fields


def _lift(body: Mapping[str, Any], rules: Rules) -> tuple[dict[str, Any], list[str]]:
    """Moves the members of `extra_body` to the top level, as OpenAI's SDK does and others don't.

    Returns the new body and their names.
    """
    fields, kept, moved = dict(body), {}, []
    for name, value in _take_extra_body(fields, rules).items():
        if name in rules.extra_body_keys:
            kept[name] = value
        elif value is None or same(fields.get(name), value):
            continue
        elif fields.get(name) is not None:
            raise conflict(f"extra_body.{name}", name)
        elif name in rules.route.body.settled:
            place = label(f"extra_body.{name}")
            raise BadRequest(f"Move '{place}' to the top level of the request.", param=place)
        else:
            fields[name] = value
            moved.append(name)
    if kept:
        fields["extra_body"] = kept
    return fields, moved


def _take_extra_body(fields: dict[str, Any], rules: Rules) -> dict[str, Any]:
    extra = from_json_text(fields.pop("extra_body", None) or None)
    if not isinstance(extra, dict | None):
        raise BadRequest("'extra_body' must be a JSON object.", param="extra_body")
    spelled = [n for n in fields if rules.route.body.field_of(n) == "extra_body"]
    members = {n.removeprefix("extra_body[").replace("]", "", 1): fields.pop(n) for n in spelled}
    return {**(extra or {}), **members}


def _idle(name: str, value: Any, changes: Changes) -> bool:
    """Is this a value that says nothing, and that the provider might refuse?

    A number or a switch that turns a feature off is sent, since the server's default may be on.
    """
    if value is None and not changes.rules.nulls:
        return True
    rule = changes.rules.values.get(name)
    if rule and rule.omit_neutral is not None:
        return rule.omit_neutral and changes.is_neutral(name, value)
    is_foreign = changes.kind(name).vllm_only and not changes.rules.takes_all
    return is_foreign and value in (None, "", [], {}) and changes.is_neutral(name, value)


def _rename(fields: dict[str, Any], changes: Changes) -> None:
    for old, new in changes.rules.renames.items():
        if (value := _take(fields, old)) is None:
            continue
        outer, _, member = new.partition(".")
        if member:
            fields[outer] = dict(as_dict(fields.get(outer)))
        holder, key = (fields[outer], member) if member else (fields, new)
        if holder.get(key) is None or same(holder[key], value):
            holder[key] = value
            changes.note("renamed", old, new)
        else:
            changes.lose("dropped", old, f"beside a different {new}")


def _take(fields: dict[str, Any], name: str) -> Any:
    """Removes a field, or for `a.b` one member of a field, and returns its value."""
    outer, _, member = name.partition(".")
    if not member:
        return fields.pop(name, None)
    if not isinstance(fields.get(outer), dict):
        return None
    fields[outer] = dict(fields[outer])
    return fields[outer].pop(member, None)


def _keep_allowed(fields: dict[str, Any], changes: Changes) -> None:
    rules = changes.rules
    for name in list(fields):
        field = rules.route.body.field_of(name)
        if field in rules.ignores:
            if not changes.is_neutral(field, fields.pop(name)):
                changes.lose("dropped", field)
        # An extra_body that is still here holds only the keys that the provider reads in it.
        elif not rules.allows(field) and name != "extra_body":
            changes.leave_out(field, fields.pop(name))


def _as_json(fields: dict[str, Any], rules: Rules) -> dict[str, Any]:
    """For an upload in JSON: `provider[zdr]=true` becomes `{"provider": {"zdr": true}}`."""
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
