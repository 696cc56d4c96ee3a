"""Applies a provider's rules on the values of fields that it takes."""

import json
from collections.abc import Mapping
from typing import Any, TypeGuard

from earpiece.providers.changes import Changes
from earpiece.providers.fields import from_form, same
from earpiece.providers.schema import ValueRule


def apply(fields: dict[str, Any], changes: Changes) -> None:
    for name, rule in changes.rules.values.items():
        if fields.get(name) is None or not changes.rules.allows(name):
            continue
        read = (
            {k: from_form(v) for k, v in fields.items()} if changes.rules.route.is_form else fields
        )
        if why := _objection(rule, read[name], read):
            changes.leave_out(name, fields.pop(name), why)
        elif rule.count_from and read[name] is True:
            _count(name, rule.count_from, fields, changes)
        elif rule.becomes is not None and _holds(rule.when, read):
            if not same(read[name], rule.becomes):
                fields[name] = rule.becomes
                changes.note("changed", name)
        elif rule.cap is not None and _is_number(read[name]) and read[name] > rule.cap:
            changes.lose("changed", name, f"above {rule.cap:g}")
            fields[name] = int(rule.cap) if rule.cap.is_integer() else rule.cap
        elif rule.no_blanks:
            _remove_blanks(name, fields, changes)


def _objection(rule: ValueRule, value: Any, fields: dict[str, Any]) -> str | None:
    if not _holds(rule.needs, fields):
        return "without " + " and ".join(f"{k}: {json.dumps(v)}" for k, v in rule.needs.items())
    if rule.max is not None and isinstance(value, list) and len(value) > rule.max:
        return f"with more than {rule.max:g} items"
    if rule.max is not None and _is_number(value) and value > rule.max:
        return f"above {rule.max:g}"
    return None


def _count(name: str, source: str, fields: dict[str, Any], changes: Changes) -> None:
    count = fields.get(source)
    fields[name] = 1
    changes.note("changed", name)
    if _is_number(count) and count > 0:
        fields[name] = fields.pop(source)
        changes.note("translated", source, name)


def _remove_blanks(name: str, fields: dict[str, Any], changes: Changes) -> None:
    items = fields[name] if isinstance(fields[name], list) else [fields[name]]
    kept = [item for item in items if not (isinstance(item, str) and item.isspace())]
    if len(kept) < len(items):
        changes.lose("changed" if kept else "dropped", name, "as white space alone")
        fields[name] = kept
        if not kept:
            del fields[name]


def _holds(wanted: Mapping[str, Any], fields: dict[str, Any]) -> bool:
    return all(same(fields.get(name), value) for name, value in wanted.items())


def _is_number(value: Any) -> TypeGuard[float]:
    return type(value) in (int, float)
