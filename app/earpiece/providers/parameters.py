"""Fits a request's fields to a provider. Each goes, is changed and reported, or is refused."""

from collections.abc import Mapping
from typing import Any

from earpiece.providers import constraints, extra_body, json_upload, nested, values
from earpiece.providers.changes import Changes
from earpiece.providers.fields import same
from earpiece.providers.rules import Rules

# A server that takes any field would ignore these without a word.
_IGNORED = frozenset({"extra_body", *constraints.LEGACY})


def adapt(
    body: Mapping[str, Any], rules: Rules, *, strict: bool
) -> tuple[dict[str, Any], list[str]]:
    """The body to send and the changes made, or BadRequest. `body` is left as it was."""
    if _goes_as_it_is(body, rules):
        return dict(body), []
    changes = Changes(rules, strict)
    fields, lifted = extra_body.lift(body, rules)
    constraints.translate(fields, changes)
    fields = {name: value for name, value in fields.items() if not _idle(name, value, changes)}
    _rename(fields, changes)
    values.apply(fields, changes)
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
    return unruled and not rules.route.is_form and _IGNORED.isdisjoint(body)


def _idle(name: str, value: Any, changes: Changes) -> bool:
    """Does the field ask for nothing, in a way that the provider might refuse?"""
    if value is None and not changes.rules.nulls:
        return True
    rule = changes.rules.values.get(name)
    if rule and rule.omit_neutral is not None:
        return rule.omit_neutral and changes.is_neutral(name, value)
    is_foreign = changes.kind(name).vllm_only and not changes.rules.takes_all
    return is_foreign and changes.is_neutral(name, value)


def _rename(fields: dict[str, Any], changes: Changes) -> None:
    for old, new in changes.rules.renames.items():
        if (value := _take(fields, old)) is None:
            continue
        if fields.get(new) is None or same(fields[new], value):
            fields[new] = value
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
        # An extra_body that is still here holds only the keys that the provider reads in it.
        if not rules.allows(field) and name != "extra_body":
            changes.leave_out(field, fields.pop(name))
