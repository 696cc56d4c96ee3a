"""NeMo Gym's rollouts: one line for each repeat of each task, in the order that they ended."""

import math
from collections import Counter
from collections.abc import Iterator
from itertools import takewhile

from earpiece.evaluation.harnesses.base import (
    BadRow,
    Harness,
    HarnessSample,
    MatchKey,
    OutputFile,
    optional_int,
    optional_text,
    read_lines,
    read_scores,
    whole_number,
)
from earpiece.wire.body import Json, as_dict, dicts, loads
from earpiece.wire.conversation import digest_of_reply_items, is_from_model, prompt_digest

# As in Gym's own summary, every other number in a row is a score.
_NOT_SCORES = ("sample_id", "id", "request_id", "mask_sample", "expected_answer", "subset")
_FAILURE = "_ng_failure_class"


def _recognises(row: Json) -> bool:
    return "responses_create_params" in row and "response" in row


def _read(file: OutputFile) -> Iterator[HarnessSample]:
    absent = _other_rollouts(file)

    def convert(row: Json, place: str) -> Iterator[HarnessSample]:
        if row.get(_FAILURE):  # the file of failures, named together with the rollouts
            file.note("Failed rollouts are left out, as they are in Gym's own figures by default.")
            return
        absent.pop(_key(row), None)
        if not isinstance(row.get("response"), dict):
            raise BadRow("there is no 'response', so this is not a rollout of NeMo Gym.")
        if row.get("mask_sample"):
            file.note("Rollouts with mask_sample are left out, as they are in Gym's own figures.")
        else:
            yield _sample(row, place, file)

    yield from read_lines(file.path, convert)
    if causes := ", ".join(f"{n:,} {cause}" for cause, n in Counter(absent.values()).items()):
        file.note(
            f"Rollouts that failed or are missing are not in {file.path.name}: {causes}. They are "
            "left out, as in Gym by default. If Gym counted them as zero, its mean is lower."
        )


def _other_rollouts(file: OutputFile) -> dict[str, str]:
    """The rollouts that Gym planned or saw fail, with the cause if they are not in the file."""
    causes: dict[str, str] = {}
    for ending in ("materialized_inputs", "failures"):
        if (path := file.path.with_name(f"{file.path.stem}_{ending}.jsonl")).is_file():
            default = "failed" if ending == "failures" else "missing"
            for row in read_lines(path, lambda row, _: [row]):
                if "_ng_rollout_index" in row or ending == "failures":
                    causes[_key(row)] = optional_text(row.get(_FAILURE)) or default
    return causes


def _key(row: Json) -> str:
    return f"{optional_int(row.get('_ng_task_index'))} {optional_int(row.get('_ng_rollout_index'))}"


def _sample(row: Json, place: str, file: OutputFile) -> HarnessSample:
    asked, response = as_dict(row.get("responses_create_params")), row["response"]
    index = whole_number(row, "_ng_task_index")
    numbers = {
        name: value
        for name, value in row.items()
        if (isinstance(value, int | float) or name == "reward")
        and not (name.startswith("_ng_") or name in _NOT_SCORES)
    }
    sample = HarnessSample(
        place,
        task=optional_text(row.get("sample_id")) or str(index),
        repeat=whole_number(row, "_ng_rollout_index"),
        scores=read_scores(numbers, file),
        subset=optional_text(row.get("subset_for_metrics"), row.get("subset"), row.get("split")),
        benchmark=optional_text(as_dict(row.get("agent_ref")).get("name")) or "",
        index=index,
        model=optional_text(response.get("model")),
        id=optional_text(row.get("request_id"), response.get("id")),
        seed=_seed(asked),
        prompt_tokens=optional_int(as_dict(response.get("usage")).get("input_tokens")),
    )
    _add_last_turn(sample, asked, dicts(response.get("output")))
    _count_word_errors(sample, row)
    return sample


def _seed(asked: Json) -> int | None:
    """`num_repeats_add_seed` puts it in `metadata.extra_body`, as JSON inside a string."""
    extra = as_dict(asked.get("metadata")).get("extra_body")
    fields = loads(extra.encode(errors="replace")) if isinstance(extra, str) else extra
    return optional_int(as_dict(fields).get("seed"))


def _add_last_turn(sample: HarnessSample, asked: Json, output: list[Json]) -> None:
    """A rollout's output holds all its turns. Its last request stands for it."""
    while output and not is_from_model(output[-1]):
        output.pop()
    reply = list(takewhile(is_from_model, reversed(output)))[::-1]
    given = asked.get("input")
    messages = [{"role": "user", "content": given}] if isinstance(given, str) else dicts(given)
    sample.prompt_digest = prompt_digest(messages + output)
    sample.reply_digest = digest_of_reply_items(reply)


def _count_word_errors(sample: HarnessSample, row: Json) -> None:
    """Gym logs a rate and the normalised texts. Its corpus WER needs the counts behind them."""
    reference, said = row.get("text"), row.get("pred_text")
    if "wer" in row and isinstance(reference, str) and isinstance(said, str):
        words = len(reference.split())
        errors = sample.scores.get("wer", 0.0) * words if words else len(said.split())
        if math.isclose(errors, round(errors)) and ("wer" in sample.scores or not words):
            sample.scores.pop("wer", None)
            sample.counts["wer"] = (round(errors), words)


# Gym's `vllm_model` server makes up the response's id.
HARNESS = Harness("gym", _recognises, _read, exact=MatchKey.PROMPT | MatchKey.REPLY | MatchKey.SEED)
