"""Adapts a request's fields to a provider: each is sent, changed with a report, or refused."""

from collections.abc import Mapping
from typing import Any

from earpiece.providers import constraints, extra_body, json_upload, nested, values
from earpiece.providers.changes import Changes
from earpiece.providers.fields import same
from earpiece.providers.model import Rules
from earpiece.wire.body import as_dict

# A server that takes any field would silently ignore these.
_IGNORED = frozenset({"extra_body", *constraints.LEGACY})


def adapt(
    body: Mapping[str, Any], rules: Rules, *, strict: bool, seconds: float | None = None
) -> tuple[dict[str, Any], list[str]]:
    """Returns a new body to send and the changes made. `seconds` is the length of the audio."""
    if _goes_as_it_is(body, rules):
        return dict(body), []
    changes = Changes(rules, strict)
    fields, lifted = extra_body.lift(body, rules)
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
        fields = json_upload.typed(fields, rules)
    return fields, changes.listed()


def _goes_as_it_is(body: Mapping[str, Any], rules: Rules) -> bool:
    unruled = rules.takes_all and rules.nulls and not (rules.denied or rules.values)
    is_ignored = not (_IGNORED.isdisjoint(body) and rules.ignores.isdisjoint(body))
    return unruled and not (rules.route.is_form or is_ignored)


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
        # A form spells an object's members as chunking_strategy[type].
        field = name.partition("[")[0] if rules.route.is_form else name
        if field in rules.ignores:
            if not changes.is_neutral(field, fields.pop(name)):
                changes.lose("dropped", field)
        # An extra_body that is still here holds only the keys that the provider reads in it.
        elif not rules.allows(field) and name != "extra_body":
            changes.leave_out(field, fields.pop(name))
