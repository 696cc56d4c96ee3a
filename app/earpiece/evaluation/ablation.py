"""What a model gains from listening: a run beside its twin, whose audio was replaced."""

import json
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from shutil import rmtree
from statistics import fmean
from typing import Any

from earpiece.audio.formats.headers import sniff
from earpiece.errors import BadAudio, UsageError
from earpiece.evaluation.clips import clip_bytes
from earpiece.evaluation.gateway import GatewayClient, Refused
from earpiece.evaluation.plan import RunPlan
from earpiece.evaluation.tasks import AudioFile, Task
from earpiece.scoring.scorers import SCORERS

NEEDS_AUDIO = "needs-audio.jsonl"
_CLIPS = "needs-audio"
_ENDS = ("ci_low_95", "ci_high_95")


def listening_gains(
    plan: RunPlan, twin: RunPlan, gateway: GatewayClient
) -> Iterator[dict[str, Any]]:
    """Yields one entry per model and scorer. A gain above 0 means that the audio helped."""
    for scorer in plan.scorers():
        for model in plan.models:
            sides = {"model": model, "other_run": twin.run, "other_model": model}
            with suppress(Refused):  # a model with no sample, of which the summary warns
                found = gateway.compare(plan.run, field=scorer.field, **sides)
                sign = -1 if scorer.lower_is_better else 1
                ends = sorted(sign * found[end] for end in _ENDS if end in found)
                if "difference" in found:
                    yield {
                        "model": model,
                        "field": scorer.field,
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
    heard, ablated = (_task_scores(plan, gateway.stats(p.run, tasks=True)) for p in (plan, twin))
    count, path = 0, folder / NEEDS_AUDIO
    try:
        rmtree(folder / _CLIPS, ignore_errors=True)
        with path.open("w", encoding="utf-8", errors="replace") as file:
            for task in plan.tasks:
                models = heard[task.name].keys() & ablated[task.name].keys()
                if not (models and task.has_audio):
                    continue
                real, blank = (fmean(s[task.name][m] for m in models) for s in (heard, ablated))
                if real < blank if SCORERS[task.method].lower_is_better else real > blank:
                    count += 1
                    scores = {"score_with_audio": real, "score_without_audio": blank}
                    row = _row(task, folder, count) | scores
                    print(json.dumps(row, ensure_ascii=False), file=file)
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}.") from None
    except BadAudio as error:
        raise UsageError(error.message) from None
    return count


def _task_scores(plan: RunPlan, stats: dict[str, Any]) -> dict[str, dict[str, float]]:
    """For each task and model, the mean over its repeats of the task's own score."""
    fields = {task.name: SCORERS[task.method].field or "" for task in plan.tasks}
    scores: dict[str, dict[str, float]] = defaultdict(dict)
    for entry in stats["group_level_metrics"]:
        key = f"mean/{fields.get(entry['task'], '').removeprefix('corpus_')}"
        if key in entry:
            scores[entry["task"]][entry["agent_ref"]["name"]] = entry[key]
    return scores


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
    if not file.extract and file.offset is None:
        return {"type": "audio", "audio": str(file.path.absolute())}
    data = clip_bytes(file)
    saved = f"{_CLIPS}/{name}.{sniff(data[:4096]) or 'wav'}"
    (folder / _CLIPS).mkdir(exist_ok=True)
    (folder / saved).write_bytes(data)
    return {"type": "audio", "audio": saved}
