"""A suite: the data sets, models and settings of a run, from YAML, flags or keywords."""

import glob
import os
import re
import unicodedata
from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar

import yaml
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    ValidationError,
    model_validator,
)

from earpiece.errors import BadRequest, UsageError, did_you_mean
from earpiece.evaluation.datasets.columns import IGNORE, ROLES
from earpiece.evaluation.datasets.locate import HUB_PREFIX, data_sets, default_run_name, expand
from earpiece.evaluation.datasets.read import ReadOptions, Wanted
from earpiece.evaluation.datasets.source import column_name
from earpiece.scoring.scorers import SCORERS
from earpiece.settings.load import Loader, describe_invalid, read_yaml
from earpiece.wire.body import Json, as_dict
from earpiece.wire.languages import LANGUAGE_NAMES, language_code
from earpiece.wire.request.options import Options, apply_options

PARAMETERS = ("temperature", "max_tokens", "seed")
OPTIONS = ("long_audio", "chunk_seconds", "cut", "guard", "vad", "channels", "capture")
_OWN_OPTIONS = {"run", "task", "repeat", "fallbacks"}
_OTHER_SPELLINGS = {
    **dict.fromkeys(("data_sets", "dataset", "data_set"), "datasets"),
    **dict.fromkeys(("sources", "path"), "source"),
    "model": "models",
    "column": "columns",
    "scorer": "score",
}
_ANY_LENGTH = 1 << 30  # the gateway has the limit on labels

M = TypeVar("M", bound=BaseModel)


def _key(written: object) -> str:
    name = column_name(str(written)).lstrip("_")
    return _OTHER_SPELLINGS.get(name, name)


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _split(value: Any) -> Any:
    return value.split(",") if isinstance(value, str) else _listed(value)


def _text(value: Any) -> Any:
    return value.strip() if isinstance(value, str) else value


def _path(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _keyword(text: str) -> str:
    """Without what typing adds: full-width letters, or a final stop."""
    return unicodedata.normalize("NFKC", text).rstrip(".")


def check_language(name: str) -> str:
    """An unknown language is scored as any that is not English, so a typo would change the rate."""
    first = re.split(r"[-_ (]", name.strip().lower())[0]
    near = get_close_matches(first, LANGUAGE_NAMES, n=1, cutoff=0.8) if len(first) > 3 else []
    if near and not language_code(name):
        raise ValueError(
            f"'{name}' is no known language. Did you mean '{near[0]}'? For another, give its code."
        )
    return name


def _scorer(name: str) -> str:
    if name.lower() not in SCORERS:
        raise ValueError(f"'{name}' is no scorer. Give one of: {', '.join(SCORERS)}.")
    return name.lower()


def _role(written: str) -> str:
    if (role := column_name(written)) not in (known := [*ROLES, IGNORE]):
        raise ValueError(f"'{role}' is no role.{did_you_mean(role, known)}")
    return role


def read_column(text: str) -> tuple[str, list[str]]:
    role, _, names = text.partition("=")
    if not all(name.strip() for name in names.split(",")):
        raise ValueError("write ROLE=NAME, such as text=sentence")
    return _role(role), names.split(",")


def _columns(value: Any) -> Any:
    """Takes the flag's ROLE=NAME as well as a mapping."""
    if isinstance(value, Mapping):
        return value
    columns: dict[str, list[str]] = {}
    for role, names in (read_column(str(text)) for text in _listed(value)):
        columns.setdefault(role, []).extend(names)
    return columns


def check_extra_body(fields: Any) -> Any:
    if not isinstance(fields, dict) or not isinstance(fields.get("earpiece", {}), dict):
        raise ValueError('must be a JSON object, such as {"top_p": 0.9}')
    nested = as_dict(fields.get("extra_body"))  # the gateway lifts its members
    if "n" in fields | nested:
        raise ValueError("give --repeats in place of 'n', so each answer is scored")
    taken = (fields | nested).keys() & {"model", "messages", "stream"}
    taken |= {f"earpiece.{name}" for name in _OWN_OPTIONS & fields.get("earpiece", {}).keys()}
    if taken:
        raise ValueError(f"'{min(taken)}' is for this command to set")
    return fields


def _option(name: str) -> BeforeValidator:
    """Checks a request option as the gateway does, and gives it in the gateway's spelling."""

    def check(value: Any) -> Any:
        if isinstance(value, dict) and len(value) == 1:  # YAML's reading of `noise: 10`
            value = "{}:{}".format(*next(iter(value.items())))
        try:
            apply_options(options := Options(), {name: value}, _ANY_LENGTH)
        except BadRequest as error:
            raise ValueError(error.message) from None
        return getattr(options, name)

    return BeforeValidator(check)


Text = Annotated[str, Field(min_length=1), BeforeValidator(_text)]
Place = Annotated[str, Field(min_length=1), BeforeValidator(_path)]
Keyword = Annotated[Text, AfterValidator(_keyword)]
Count = Annotated[int, Field(ge=1)]
Names = Annotated[list[Annotated[str, AfterValidator(column_name)]], BeforeValidator(_split)]
Columns = Annotated[dict[Annotated[str, AfterValidator(_role)], Names], BeforeValidator(_columns)]


class Reading(BaseModel):
    """How to read a data set. Each key is the flag of that name."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    prompt: str | None = None
    language: Annotated[Keyword, AfterValidator(check_language)] | None = None
    score: Annotated[Keyword, AfterValidator(_scorer)] | None = None
    audio_dir: Place | None = None
    columns: Columns = {}
    header: Names = []
    encoding: Text | None = None
    split: Text | None = None
    limit: Count | None = None

    @model_validator(mode="before")
    @classmethod
    def _in_any_spelling(cls, given: Any) -> Any:
        if not isinstance(given, Mapping):
            return given
        fields: Json = {}
        for written, value in given.items():
            if (key := _key(written)) in fields:
                raise ValueError(f"'{key}' is given twice; keep one")
            is_blank = isinstance(value, str) and not value.strip() and key != "prompt"
            fields[key] = None if is_blank else value
        return {k: v for k, v in fields.items() if v is not None or k not in cls.model_fields}

    def reading(self) -> Json:
        return self.model_dump(include=set(Reading.model_fields), exclude_defaults=True)


class DataSet(Reading):
    """One data set. Its own keys win over the suite's."""

    name: Text | None = None
    source: Annotated[list[Place], Field(min_length=1), BeforeValidator(_listed)]


def _entries(value: Any) -> Any:
    """A data set may be its source alone, and the list may be a mapping from names."""

    def entry(given: Any) -> Any:
        return given if isinstance(given, Mapping | DataSet) else {"source": given}

    if isinstance(value, Mapping) and "source" not in map(_key, value):
        return [{"name": name, **entry(given)} for name, given in value.items()]
    return list(map(entry, _listed(value)))


class Suite(Reading):
    """Everything that decides a run's replies and scores."""

    run: Text | None = None
    datasets: Annotated[list[DataSet], BeforeValidator(_entries)] = []
    models: Annotated[list[Text], BeforeValidator(_split)] = []
    repeats: Count = 1
    judge: Text | None = None
    ablate: Annotated[str, _option("ablate")] | None = None
    perturb: Annotated[list[Annotated[str, _option("perturb")]], BeforeValidator(_split)] = []
    live: bool | None = None
    temperature: float | None = None
    max_tokens: Count | None = None
    seed: int | None = None
    long_audio: Annotated[str, _option("long_audio")] | None = None
    chunk_seconds: Annotated[float, _option("chunk_seconds")] | None = None
    cut: Annotated[str, _option("cut")] | None = None
    guard: Annotated[str, _option("guard")] | None = None
    vad: bool | None = None
    channels: Annotated[str | int, _option("channels")] | None = None
    capture: bool | None = None
    extra_body: Annotated[dict[str, JsonValue], BeforeValidator(check_extra_body)] = {}
    made_with: Json = {}  # what the run that wrote the suite found: see provenance.py

    def parameters(self) -> Json:
        """The further fields of each request."""
        fields: Json = dict(self.extra_body)
        options = dict(fields.get("earpiece", {}))
        for names, place in ((PARAMETERS, fields), (OPTIONS, options)):
            for name in names:
                value = getattr(self, name)
                if value is not None and place.setdefault(name, value) != value:
                    flag = "--" + name.replace("_", "-")
                    raise UsageError(
                        f"{flag} and --extra-body give different values for '{name}'. Give one."
                    )
        return {**fields, "earpiece": options} if options else fields

    def wanted(self, *, first_format: bool = False) -> list[Wanted]:
        """What to read. A lone data set with no name is no subset."""
        sets = [Wanted(s.name, sorted(s.source), self._read_options(s)) for s in self.datasets]
        if any(one.options.method == "judge" for one in sets) != bool(self.judge):
            raise UsageError("--score judge and --judge MODEL go together.")
        if first_format:
            sources = [source for one in self.datasets for source in one.source]
            return [Wanted(None, sources, sets[0].options.in_first_format())]
        return sets

    def _read_options(self, own: DataSet) -> ReadOptions:
        keys = self.reading() | own.reading()
        folder = Path(keys.pop("audio_dir")).expanduser() if "audio_dir" in keys else None
        if folder and not folder.is_dir():
            raise UsageError(f"--audio-dir: there is no folder {folder}.")
        return ReadOptions(
            method=keys.pop("score", "judge" if self.judge else None),
            audio_dir=folder,
            columns={role: tuple(names) for role, names in keys.pop("columns", {}).items()},
            header=tuple(keys.pop("header", ())),
            seed=self.seed,
            **keys,
        )

    def with_flags(self, flags: Mapping[str, Any], own: Mapping[str, Json]) -> Self:
        """The suite that is run. Flags win, and their data sets are added.

        `own` has further keys for single data sets, by their names.
        """
        given = _checked(Suite, flags, "flags")
        suite = self.model_copy(update={key: getattr(given, key) for key in given.model_fields_set})
        if not (entries := [*self.datasets, *given.datasets]):
            raise UsageError("Name a data set: a file, a folder, or 'datasets' in a --suite.")
        if not suite.models:
            raise UsageError("Name a model: give --model, or 'models' in a --suite.")
        named = _named(entries)
        for name, keys in own.items():
            if name not in named:
                raise UsageError(f"--set: there is no data set '{name}'. Give {', '.join(named)}.")
            added = _checked(Reading, keys, f"--set {name}").reading()
            named[name] = named[name].model_copy(update=added)
        suite.datasets = list(named.values())
        if len(named) == 1 and not entries[0].name:
            suite.datasets[0].name = None
        suite.run = suite.run or entries[0].name or default_run_name(entries[0].source[0])
        suite.models = list(dict.fromkeys(suite.models))
        suite.perturb = list(dict.fromkeys(suite.perturb))
        return suite


def _named(entries: Sequence[DataSet]) -> dict[str, DataSet]:
    """Expands patterns, and names each data set that has no name after its file or folder."""
    unnamed = data_sets([source for entry in entries if not entry.name for source in entry.source])
    names = {os.path.abspath(match): name for name, own in unnamed.items() for match in own}
    found: dict[str, DataSet] = {}
    for entry in entries:
        if entry.name in found or entry.name in unnamed:
            raise UsageError(f"Two data sets are called '{entry.name}'. Give each its own name.")
        for match in (match for source in entry.source for match in expand(source)):
            name = entry.name or names.get(os.path.abspath(match)) or default_run_name(match)
            known = found.setdefault(name, entry.model_copy(update={"name": name, "source": []}))
            if known.reading() != entry.reading():
                raise UsageError(f"Two data sets are called '{name}'. Give each its own name.")
            known.source.append(match)
    for known in found.values():
        known.source = list(dict.fromkeys(known.source))
    return found


def _checked(model: type[M], given: Mapping[str, Any], place: str) -> M:
    try:
        return model.model_validate(given)
    except ValidationError as error:
        raise UsageError(f"Bad {place}:\n{describe_invalid(error, model)}") from None


class _TextLoader(Loader):
    """Leaves values as they are written, so that `language: no` is Norwegian and not false."""

    def construct_document(self, node: yaml.Node) -> Any:
        pairs = node.value if isinstance(node, yaml.MappingNode) else []
        typed = ("extra_body", "made_with")
        left, seen = [value for key, value in pairs if _key(key.value) not in typed], set()
        while left:
            if (one := left.pop()) in seen:  # an alias
                continue
            seen.add(one)
            if isinstance(one, yaml.MappingNode):
                left += [value for _, value in one.value]
            elif isinstance(one, yaml.SequenceNode):
                left += one.value
            elif not one.tag.endswith(":null"):
                one.tag = "tag:yaml.org,2002:str"
        return super().construct_document(node)


def parse_suite(path: Path) -> Suite:
    if not path.is_file():
        raise UsageError(f"There is no suite file {path}.")
    return _checked(Suite, read_yaml(path, _TextLoader), f"suite {path}")


def read_suite(path: Path) -> Suite:
    """Its paths start at its own folder, or else where the run that wrote it had its data."""
    suite = parse_suite(path := path.expanduser())
    bases = [path.parent]
    if folders := suite.made_with.get("data_folders"):
        first, *others = (path.parent / str(folder) for folder in _listed(folders))
        bases += [first, Path(), *others]
    suite.run = suite.run or path.stem
    for entry in suite.datasets:
        entry.source = [_found(source, bases) for source in entry.source]
    for section in (suite, *suite.datasets):
        section.audio_dir = section.audio_dir and _found(section.audio_dir, bases)
    return suite


def _found(name: str, bases: list[Path]) -> str:
    if name.startswith(HUB_PREFIX) or "://" in name or os.path.isabs(os.path.expanduser(name)):
        return name
    paths = [os.path.relpath(os.path.join(os.path.realpath(base), name)) for base in bases]
    pattern = os.path.normpath(os.path.join(glob.escape(os.path.relpath(bases[0])), name))
    return next(filter(os.path.exists, paths), pattern)
