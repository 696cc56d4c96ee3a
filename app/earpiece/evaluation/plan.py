"""What a run is to do: its samples, and the request that each one makes."""

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import msgspec
import xxhash

from earpiece.errors import UsageError
from earpiece.evaluation.clips import with_audio
from earpiece.evaluation.gateway import judge_run
from earpiece.evaluation.judge import judge_messages
from earpiece.evaluation.sender import Body
from earpiece.evaluation.tasks import AudioFile, Message, Task, files_of
from earpiece.records import reference_digest
from earpiece.scoring.error_rates import strip_markup
from earpiece.scoring.scorers import SCORERS, AnswerKey
from earpiece.wire.body import Json, as_dict
from earpiece.wire.languages import language_code
from earpiece.wire.request.intent import decide_intent
from earpiece.wire.secrets import SECRET_NAME, without_url_secrets

TASKS, LABELS = "manifest, audio, prompt or scoring", "languages, subsets or groups"
_SAMPLED_BYTES = 1 << 16
_TASK_TYPES = {"transcript": "asr", "translation": "ast", "answer": "qa"}
_NO_FALLBACKS = {"fallbacks": False}  # another model's reply is no sample of this one


def score_reply(task: Task, text: str) -> Json:
    """Empty for word errors, which the gateway counts, and for a judge."""
    key = AnswerKey(task.expected, task.choices, task.language, task.tokeniser)
    score = SCORERS[task.method].score
    return score(strip_markup(text).strip(), key) if score else {}


class Key(NamedTuple):
    """A sample's identity within a run."""

    model: str
    subset: str  # empty if the task is in none
    task: str
    repeat: int


class Sample(NamedTuple):
    model: str
    task: Task
    repeat: int

    @property
    def key(self) -> Key:
        return Key(self.model, self.task.subset or "", self.task.name, self.repeat)

    def row(self) -> Json:
        """As POST /plan takes it."""
        labels = {**self.key._asdict(), "group": self.task.group or ""}
        row = {name: value for name, value in labels.items() if value != ""}
        if self.task.expected:
            row["reference_digest"] = reference_digest("\n".join(self.task.expected))
        return row


class Server(msgspec.Struct, frozen=True, omit_defaults=True):
    """Where a model's replies come from. What is not known is None."""

    name: str | None  # the model's name there
    address: str | None = None  # the scheme, host and port
    path_digest: str | None = None  # the path itself may hold a secret
    root: str | None = None  # where the server has the weights from

    def matches(self, other: Self) -> bool:
        pairs = zip(*map(msgspec.structs.astuple, (self, other)), strict=True)
        return all(None in pair or pair[0] == pair[1] for pair in pairs)

    def __str__(self) -> str:
        weights = f" ({self.root})" if self.root not in (None, self.name) else ""
        return f"'{self.name}'{weights}" + (f" at {self.address}" if self.address else "")


class Backend(NamedTuple):
    """What the gateway says of a model."""

    servers: list[Server]  # the model's, and then its transcriber's if it has one
    drops_seed: bool = False
    drops_prompt: bool = False
    takes_language: bool = False
    facts: Mapping[str, Any] = {}  # for suite.yaml: what its server lists, and its chunk settings


@dataclass(frozen=True)
class RunPlan:
    """A run's tasks, models, repeats and request parameters."""

    run: str
    tasks: Sequence[Task]
    models: list[str]
    repeats: int
    judge: str | None = None
    parameters: Body = field(default_factory=dict)  # further fields of each request
    seed_draws_rows: bool = False  # so the seed has a use, even for a model that takes none
    data: Mapping[str, Json] = field(default_factory=dict)  # what `describe_data` says of the tasks
    live: bool = False  # each clip is streamed over /v1/realtime
    backends: Mapping[str, Backend] = field(default_factory=dict)

    def samples(self) -> Iterator[Sample]:
        """Repeat by repeat, so that a run that is stopped has whole repeats of every model."""
        order = _by_recording(self.tasks)
        for repeat in range(self.repeats):
            for task in map(self.tasks.__getitem__, order):
                for model in self.models:
                    yield Sample(model, task, repeat)

    @property
    def options(self) -> Json:
        """The request options that all samples share."""
        return as_dict(self.parameters.get("earpiece"))

    def twin(self, option: str, value: str) -> Self:
        """The same run with its audio changed by a request option, under a name that says how."""
        parameters = {**self.parameters, "earpiece": {**self.options, option: value}}
        return replace(self, run=f"{self.run}-{value.replace(':', '-')}", parameters=parameters)

    def request(self, sample: Sample) -> Body:
        task, backend = sample.task, self.backends.get(sample.model, Backend([]))
        labels: Json = {"run": self.run, "task": task.name, "repeat": sample.repeat}
        labels["task_type"] = _task_type(task)
        for name in ("language", "subset", "group"):
            if value := getattr(task, name):
                labels[name] = value
        if task.method == "wer":
            labels["reference"] = task.expected[0]
        body = {**self.parameters, "model": sample.model, "messages": with_audio(task.messages)}
        if backend.drops_seed:
            del body["seed"]
        elif isinstance(seed := body.get("seed"), int):
            body["seed"] = seed + sample.repeat  # one seed for all would make the repeats alike
        # Only a transcript is in the language that is spoken.
        spoken = language_code(task.language) if task.intent == "transcript" else None
        if spoken and backend.takes_language and "languages" not in body:
            body.setdefault("language", spoken)
        options = {**self.options, **labels, **_NO_FALLBACKS}
        return {**body, "earpiece": options}

    def judge_request(self, sample: Sample, reply: str) -> Body:
        task = f"{sample.task.name[:160]} ({sample.model[-80:]})"
        labels = {"run": judge_run(self.run), "task": task, "repeat": sample.repeat}
        return {
            "model": self.judge,
            "messages": judge_messages(sample.task, reply),
            "temperature": 0,
            "earpiece": {**labels, "subset": sample.task.subset, **_NO_FALLBACKS},
        }


def without_keys(value: Any, mask: Callable[[str], str] | None = None) -> Any:
    """Masks or leaves out each text that is named like a credential, and the secrets of URLs."""
    if isinstance(value, list):
        return [without_keys(item, mask) for item in value]
    if not isinstance(value, dict):
        plain = without_url_secrets(value, "url")
        return mask(value) if mask and plain != value else plain
    kept = {}
    for name, item in value.items():
        if not (isinstance(item, str) and _is_credential(name)):
            kept[name] = without_keys(item, mask)
        elif mask:
            kept[name] = mask(item)
    return kept


def _is_credential(name: str) -> bool:
    """By its last word: `api_key` is one, and `keywords` is not."""
    last = re.sub(r".*(?:[-_]|(?<=[a-z])(?=[A-Z]))", "", name).lower()
    return bool(SECRET_NAME.search(last)) and not last.startswith(("keyw", "keyt", "tokeni"))


def _task_type(task: Task) -> str:
    """The row's own type, unless the gateway would then take the task for another kind."""
    has_reference = task.method == "wer"
    if task.task_type and task.intent == decide_intent(
        task.task_type, task.messages, has_reference=has_reference
    ):
        return task.task_type
    return _TASK_TYPES[task.intent]


def _by_recording(tasks: Sequence[Task]) -> list[int]:
    """An order with the segments of each recording together, so that it is decoded once for all."""
    firsts, starts = dict[object, int](), []
    for at, task in enumerate(tasks):
        cut = next((file for file in files_of(task.messages) if file.offset is not None), None)
        starts.append(firsts.setdefault((cut.path, cut.name, cut.channel), at) if cut else at)
    return sorted(range(len(starts)), key=starts.__getitem__)


# Digests that tell whether two runs ask the same. Saved runs hold them: keep them stable.


def task_name(messages: list[Message], choices: tuple[str, ...]) -> str:
    """Names a task that has no id, by its audio, its prompt and any choices."""
    digest = xxhash.xxh3_64_hexdigest(_canonical([*messages, *choices]))[:12]
    files = files_of(messages)
    return f"{files[-1].file_name[-100:]}:{digest}" if files else digest


def fingerprint(tasks: Sequence[Task]) -> str:
    """The first format's digest of what is asked and expected."""
    digests: dict[Path, str] = {}
    lines = []
    for task in tasks:
        line = [task.name, task.messages, task.expected, task.method, task.task_type]
        for file in files_of(task.messages):
            if (digest := digests.get(file.path)) is None:
                digest = digests[file.path] = _file_digest(file.path)
            line.append(digest)
        lines.append(_canonical(line))
    return xxhash.xxh3_128_hexdigest(b"\n".join(sorted(lines)))


def label_fingerprint(tasks: Sequence[Task]) -> str:
    """The first format's digest of the tasks' languages, subsets and groups."""
    labels = sorted((t.name, t.language or "", t.subset or "", t.group or "") for t in tasks)
    return xxhash.xxh3_128_hexdigest(json.dumps(labels).encode())


def _describe(file: AudioFile) -> list[Any]:
    times = [file.name, file.offset, file.duration]
    return times if file.channel is None else [*times, file.channel]


_encoder = json.JSONEncoder(sort_keys=True, default=_describe, check_circular=False)


def _canonical(value: Any) -> bytes:
    return _encoder.encode(value).encode()


def _file_digest(path: Path) -> str:
    """A file's size and a digest of its two ends. Reading all of a large data set takes long."""
    try:
        with path.open("rb") as file:
            head, size = file.read(_SAMPLED_BYTES), path.stat().st_size
            file.seek(max(0, size - _SAMPLED_BYTES))
            return f"{size}:{xxhash.xxh3_64_hexdigest(head + file.read())}"
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
