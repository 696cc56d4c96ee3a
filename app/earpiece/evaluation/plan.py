"""What a run is to do: its samples, and the request that each one makes."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

from earpiece.evaluation.answers import Body
from earpiece.evaluation.clips import with_audio
from earpiece.evaluation.identity import fingerprint, label_fingerprint
from earpiece.evaluation.judge import judge_messages
from earpiece.evaluation.replies import Key
from earpiece.evaluation.tasks import Task, files_of
from earpiece.scoring.scorers import SCORERS, Scorer


def judge_run(run: str) -> str:
    """Names the run that holds the judge's requests, apart from the models' figures."""
    return f"{run}-judge"


class Sample(NamedTuple):
    model: str
    task: Task
    repeat: int

    @property
    def key(self) -> Key:
        return Key(self.model, self.task.name, self.repeat)


@dataclass(frozen=True)
class RunPlan:
    """A run's tasks, models, repeats and request parameters."""

    run: str
    tasks: list[Task]
    models: list[str]
    repeats: int
    judge: str | None = None
    parameters: Body = field(default_factory=dict)  # further fields of each request

    def samples(self) -> Iterator[Sample]:
        """Repeat by repeat, so that a run that is stopped has whole repeats of every model."""
        tasks = _by_recording(self.tasks)
        for repeat in range(self.repeats):
            for task in tasks:
                for model in self.models:
                    yield Sample(model, task, repeat)

    def scorers(self) -> list[Scorer]:
        """Those that the tasks use, and that give a score."""
        methods = {task.method for task in self.tasks}
        return [scorer for name, scorer in SCORERS.items() if name in methods and scorer.field]

    def ablated(self, kind: str) -> Self:
        """The same run under another name, with each clip replaced by silence or noise."""
        options = {**self.parameters.get("earpiece", {}), "ablate": kind}
        parameters = {**self.parameters, "earpiece": options}
        return replace(self, run=f"{self.run}-{kind}", parameters=parameters)

    def identity(self) -> dict[str, Any]:
        """What must not change when a run is resumed. Models and repeats may be added."""
        return {
            "run": self.run,
            "manifest, audio, prompt or scoring": fingerprint(self.tasks),
            "languages, subsets or groups": label_fingerprint(self.tasks),
            "judge": self.judge,
            "request parameters": self.parameters,
        }

    def request(self, sample: Sample) -> Body:
        task = sample.task
        labels = {"run": self.run, "task": task.name, "repeat": sample.repeat}
        for name in ("task_type", "language", "subset", "group"):
            if value := getattr(task, name):
                labels[name] = value
        if task.method == "wer":
            labels["reference"] = task.expected[0]
        body = {**self.parameters, "model": sample.model, "messages": with_audio(task.messages)}
        if isinstance(seed := body.get("seed"), int):
            body["seed"] = seed + sample.repeat  # one seed for all would make the repeats alike
        return {**body, "earpiece": {**self.parameters.get("earpiece", {}), **labels}}

    def judge_request(self, sample: Sample, reply: str) -> Body:
        task = f"{sample.task.name[:160]} ({sample.model[-80:]})"
        return {
            "model": self.judge,
            "messages": judge_messages(sample.task, reply),
            "temperature": 0,
            "earpiece": {"run": judge_run(self.run), "task": task, "repeat": sample.repeat},
        }


def _by_recording(tasks: list[Task]) -> list[Task]:
    """Brings the segments of each recording together, so that it is decoded once for all."""
    together: dict[object, list[Task]] = {}
    for index, task in enumerate(tasks):
        cut = next((file for file in files_of(task.messages) if file.offset is not None), None)
        together.setdefault((cut.path, cut.name) if cut else index, []).append(task)
    return [task for segments in together.values() for task in segments]
