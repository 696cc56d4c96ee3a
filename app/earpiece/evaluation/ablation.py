"""What a model gains from listening: a run beside its twin, whose audio was replaced."""

import json
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from shutil import rmtree
from statistics import fmean
from typing import Any

from earpiece.audio.headers import sniff
from earpiece.errors import BadAudio, UsageError
from earpiece.evaluation.clips import clip_bytes
from earpiece.evaluation.gateway import GatewayClient, Refused
from earpiece.evaluation.plan import RunPlan
from earpiece.evaluation.tasks import AudioFile, Task

NEEDS_AUDIO = "needs-audio.jsonl"
_CLIPS = "needs-audio"
_ENDS = ("ci_low_95", "ci_high_95")
_TaskKey = tuple[str | None, str]  # its subset and its name


def listening_gains(
    plan: RunPlan, twin: RunPlan, gateway: GatewayClient
) -> Iterator[dict[str, Any]]:
    """Yields one entry per model and leading figure. Above 0, the audio helped."""
    for field in _leading(gateway.stats(plan.run)):
        for model in plan.models:
            sides = {"model": model, "other_run": twin.run, "other_model": model}
            with suppress(Refused):  # a model with no sample, of which the summary warns
                found = gateway.compare(plan.run, field=field, **sides)
                sign = -1 if found.get("lower_is_better") else 1
                ends = sorted(sign * found[end] for end in _ENDS if end in found)
                if "difference" in found:
                    yield {
                        "model": model,
                        "field": field,
                        "tasks": found["tasks"],
                        "with_audio": found["mean"],
                        "without_audio": found["other_mean"],
                        "gain": sign * found["difference"],
                        **dict(zip(_ENDS, ends, strict=False)),
                    }


def save_tasks_that_need_audio(
    plan: RunPlan, twin: RunPlan, gateway: GatewayClient, folder: Path
) -> int:
    """Writes the tasks that scored better with their audio, as a data set. Returns their number."""
    stats, twins = (gateway.stats(own.run, tasks=True) for own in (plan, twin))
    needy = _tasks_that_gain(stats, twins)
    count, path = 0, folder / NEEDS_AUDIO
    try:
        rmtree(folder / _CLIPS, ignore_errors=True)
        with path.open("w", encoding="utf-8", errors="replace") as file:
            for task in plan.tasks:
                if task.has_audio and (scores := needy.get((task.subset, task.name))):
                    count += 1
                    row = _row(task, folder, count) | scores
                    print(json.dumps(row, ensure_ascii=False), file=file)
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}.") from None
    except BadAudio as error:
        raise UsageError(error.message) from None
    return count


def _leading(stats: dict[str, Any]) -> dict[str, bool]:
    """The figures that lead in a run, and for each whether lower is better."""
    fields = (entry for entry in stats["fields"] if entry.get("leads"))
    return {entry["name"]: entry.get("lower_is_better", False) for entry in fields}


def _tasks_that_gain(
    stats: dict[str, Any], twins: dict[str, Any]
) -> dict[_TaskKey, dict[str, float]]:
    """Each task is judged by the first leading figure that it has, over models and repeats."""
    found, judged = {}, set[_TaskKey]()
    for field, lower_is_better in _leading(stats).items():
        heard, ablated = _task_means(stats, field), _task_means(twins, field)
        for task in heard.keys() - judged:
            judged.add(task)
            if models := heard[task].keys() & ablated[task].keys():
                real, blank = (fmean(own[task][m] for m in models) for own in (heard, ablated))
                if real < blank if lower_is_better else real > blank:
                    found[task] = {"score_with_audio": real, "score_without_audio": blank}
    return found


def _task_means(stats: dict[str, Any], field: str) -> dict[_TaskKey, dict[str, float]]:
    """For each task and model, the mean over its repeats."""
    key = f"mean/{field.removeprefix('corpus_')}"
    means: dict[_TaskKey, dict[str, float]] = defaultdict(dict)
    for entry in stats["group_level_metrics"]:
        if key in entry:
            means[entry.get("subset"), entry["task"]][entry["agent_ref"]["name"]] = entry[key]
    return means


def _row(task: Task, folder: Path, number: int) -> dict[str, Any]:
    """A row that `earpiece eval` reads back as the same task."""
    messages = [dict(message) for message in task.messages]
    for turn, message in enumerate(messages):
        if isinstance(message.get("content"), list):
            message["content"] = [
                _audio_part(part, folder, f"{number}-{turn}-{index}")
                if isinstance(part, AudioFile)
                else part
                for index, part in enumerate(message["content"])
            ]
    answers = task.expected[0] if len(task.expected) == 1 else task.expected
    labels = {
        "choices": task.choices,
        "task_type": task.task_type or ("ast" if task.method == "bleu" else None),
        "target_lang" if task.method == "bleu" else "language": task.language,
        "subset": task.subset,
        "group": task.group,
    }
    row = {"id": task.name, "messages": messages}
    row["text" if task.method == "wer" else "expected_answer"] = answers
    return row | {name: value for name, value in labels.items() if value}


def _audio_part(file: AudioFile, folder: Path, name: str) -> dict[str, Any]:
    """A segment, or a clip from inside a shard, is saved as a file of its own."""
    if not file.extract and file.offset is None and file.channel is None:
        return {"type": "audio", "audio": str(file.path.absolute())}
    data = clip_bytes(file)
    saved = f"{_CLIPS}/{name}.{sniff(data[:4096]) or 'wav'}"
    (folder / _CLIPS).mkdir(exist_ok=True)
    (folder / saved).write_bytes(data)
    return {"type": "audio", "audio": saved}
