"""Reads the settings: flag, then environment, `.env`, the YAML file and the default."""

import os
import re
import typing
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml
from dotenv import dotenv_values
from pydantic import BaseModel, ValidationError

from earpiece.errors import UsageError, did_you_mean
from earpiece.settings.model import Settings


def load_settings(config: Path | None = None, flags: Mapping[str, Any] | None = None) -> Settings:
    """`flags` maps settings to their command-line values, with None for one not given."""
    config = config or (Path(name) if (name := variable("EARPIECE_CONFIG")) else None)
    merged = read_yaml(config.expanduser()) if config else {}
    for values in _read_variables():
        merged = _overlay(merged, _from_variables(values))
    merged = _overlay(merged, {k: v for k, v in (flags or {}).items() if v is not None})
    try:
        return Settings.model_validate(merged)
    except ValidationError as error:
        where = f" ({config}, flags or EARPIECE_* variables)" if config else ""
        raise UsageError(f"Bad settings{where}:\n{describe_invalid(error, Settings)}") from None


def variable(name: str) -> str | None:
    """A variable that a setting names, from the environment or else from `.env`."""
    value = os.environ.get(name) or dotenv_values(".env", encoding="utf-8-sig").get(name)
    return (value or "").strip() or None


def require_variable(name: str, place: str) -> str:
    if value := variable(name):
        return value
    raise UsageError(f"{place} names the variable {name}, which is not set. Set it and try again.")


def describe_invalid(error: ValidationError, model: type[BaseModel], prefix: str = "") -> str:
    """One line per fault, with its place and, for an unknown key, the nearest right name."""
    lines = []
    for fault in error.errors():
        place = prefix + ".".join(map(str, fault["loc"]))
        if fault["type"] == "extra_forbidden":
            *parents, key = fault["loc"]
            text = f"unknown key.{did_you_mean(str(key), _keys_at(model, parents))}"
        else:
            text = fault["msg"].removeprefix("Value error, ")
        lines.append(f"  {place}: {text}" if place else f"  {text}")
    return "\n".join(lines)


def _keys_at(model: type[BaseModel], path: list[int | str]) -> list[str]:
    """The keys of the section at `path`, which also holds list indices and users' own names."""
    skip = 0
    for step in path:
        if skip:
            skip -= 1
        elif (field := model.model_fields.get(str(step))) and (
            found := _section_in(field.annotation)
        ):
            model, skip = found
    return [field.alias or name for name, field in model.model_fields.items()]


def _section_in(annotation: Any, depth: int = 0) -> tuple[type[BaseModel], int] | None:
    """The section that a type holds, and how many lists or mappings lie around it."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation, depth
    depth += typing.get_origin(annotation) in (dict, list, tuple)
    inner = (_section_in(argument, depth) for argument in typing.get_args(annotation))
    return next(filter(None, inner), None)


def _read_variables() -> list[dict[str, Any]]:
    """Those of `.env`, and those of the environment."""
    import pydantic_settings as library  # slow, and of no use to a gateway's child processes

    class Names(Settings, library.BaseSettings):
        model_config = library.SettingsConfigDict(
            env_prefix="EARPIECE_",
            env_nested_delimiter="__",
            env_file=".env",
            env_file_encoding="utf-8-sig",
            env_ignore_empty=True,
            enable_decoding=False,
            extra="ignore",
        )

    return [library.DotEnvSettingsSource(Names)(), library.EnvSettingsSource(Names)()]


def _from_variables(values: dict[str, Any]) -> dict[str, Any]:
    # Kubernetes sets EARPIECE_PORT=tcp://… in pods when a Service is called "earpiece".
    if str(values.get("port", "")).startswith("tcp://"):
        del values["port"]
    return {k: _decode(v) for k, v in values.items() if k in Settings.model_fields}


def _decode(value: Any) -> Any:
    """Reads the variables that hold a JSON list or object."""
    if isinstance(value, dict):
        return {key: _decode(item) for key, item in value.items()}
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
        with suppress(yaml.YAMLError):  # validation then reports it as a wrong type
            return yaml.safe_load(value)
    return value


def _overlay(below: dict[str, Any], above: dict[str, Any]) -> dict[str, Any]:
    """Merges nested mappings. Variables arrive in lower case, so names match in any case."""
    merged = dict(below)
    spelling = {str(key).lower(): key for key in below}
    for name, value in above.items():
        key = name if name in below else spelling.get(name, name)
        both = isinstance(value, dict) and isinstance(merged.get(key), dict)
        merged[key] = _overlay(merged[key], value) if both else value
    return merged


class Loader(yaml.SafeLoader):
    """A YAML loader that refuses a key given twice, where PyYAML would keep the last."""

    def __init__(self, data: bytes) -> None:
        super().__init__(data)
        # Text pasted from a web page has no-break spaces where YAML needs plain ones.
        pasted = r"(?m)(?:^[\ufeff -]*|:)\xa0[\xa0 ]*"
        self.buffer = re.sub(pasted, lambda run: run[0].replace("\xa0", " "), self.buffer)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                if key.value in seen:
                    problem = f"'{key.value}' is given twice; keep one"
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                seen.add(key.value)
                key.tag = "tag:yaml.org,2002:str"  # a model may be called `4` or `no`
        return super().construct_mapping(node, deep)


def read_yaml(path: Path, loader: type[Loader] = Loader) -> dict[str, Any]:
    try:
        data = yaml.load(path.read_bytes(), loader)
    except OSError as error:
        raise UsageError(f"Cannot read the settings file {path}: {error.strerror}.") from None
    except yaml.MarkedYAMLError as error:
        # The line itself is left out, since it may hold a key.
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        tabs = " Indent with spaces, not tabs." if "\\t" in str(error.problem) else ""
        raise UsageError(f"{path}{line}: not valid YAML: {error.problem}.{tabs}") from None
    except yaml.YAMLError:
        raise UsageError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    if data is not None and not isinstance(data, dict):
        raise UsageError(f"{path} must hold settings as 'name: value' lines.")
    return data or {}
