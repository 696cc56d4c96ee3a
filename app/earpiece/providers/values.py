"""Applies a provider's rules for the values of the fields that it accepts."""

import json
from collections.abc import Callable, Mapping
from typing import Any, TypeGuard

from earpiece.providers.changes import Changes
from earpiece.providers.fields import same
from earpiece.providers.schema import ValueRule
from earpiece.wire.body import as_dict


def apply(fields: dict[str, Any], changes: Changes, seconds: float | None = None) -> None:
    for name, rule in changes.rules.values.items():
        is_long = seconds is None or seconds > rule.over_seconds
        is_due = rule.default is not None and is_long and _holds(rule.when, fields)
        if is_due and fields.get(name) is None:
            fields[name] = rule.default
            changes.note("added", name)
        if fields.get(name) is None or not changes.rules.allows(name):
            continue
        read = {key: changes.rules.route.body.value(given) for key, given in fields.items()}
        if why := _objection(rule, read[name], read):
            changes.leave_out(name, fields.pop(name), why)
        elif rule.not_with and fields.get(rule.not_with):
            _drop(name, fields, changes, f"beside {rule.not_with}")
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
            _remove_items(name, fields, changes, _is_blank, "as white space alone")
        elif rule.without:
            why = f"with {' or '.join(rule.without)}"
            _remove_items(name, fields, changes, rule.without.__contains__, why)
        else:
            _reshape(name, rule, fields, changes)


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


def _drop(name: str, fields: dict[str, Any], changes: Changes, why: str) -> None:
    if not changes.is_neutral(name, fields.pop(name)):
        changes.lose("dropped", name, why)


def _reshape(name: str, rule: ValueRule, fields: dict[str, Any], changes: Changes) -> None:
    """Turns a value into a list, or a list or an object into a value."""
    value = fields[name]
    if rule.member in as_dict(value):
        fields[name] = value[rule.member]
    elif not isinstance(value, list):
        if rule.as_list:
            fields[name] = [value] if value else []
    elif rule.joined_by is not None:
        fields[name] = rule.joined_by.join(map(str, value))
    elif rule.as_single and len(value) > 1:
        _drop(name, fields, changes, "as a list of several")
    elif rule.as_single:
        fields[name] = value[0] if value else None


def _is_blank(item: Any) -> bool:
    return isinstance(item, str) and item.isspace()


def _remove_items(
    name: str, fields: dict[str, Any], changes: Changes, unwanted: Callable[[Any], bool], why: str
) -> None:
    items = fields[name] if isinstance(fields[name], list) else [fields[name]]
    kept = [item for item in items if not unwanted(item)]
    if len(kept) < len(items):
        changes.lose("changed" if kept else "dropped", name, why)
        fields[name] = kept
        if not kept:
            del fields[name]


def _holds(wanted: Mapping[str, Any], fields: dict[str, Any]) -> bool:
    return all(_matches(_look_up(fields, name), value) for name, value in wanted.items())


def _look_up(fields: dict[str, Any], name: str) -> Any:
    """`a.b` names the member `b` of the object `a`."""
    outer, _, member = name.partition(".")
    return as_dict(fields.get(outer)).get(member) if member else fields.get(name)


def _matches(given: Any, wanted: Any) -> bool:
    alternatives = wanted if isinstance(wanted, list) else ()
    return any(same(given, one) for one in (wanted, *alternatives))


def _is_number(value: Any) -> TypeGuard[float]:
    return type(value) in (int, float)
