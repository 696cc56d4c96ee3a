"""NeMo-Skills' generations: a file `output-rsN.jsonl` for each repeat, and a line for each task."""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import count

from earpiece.evaluation.harnesses.files import read_lines
from earpiece.evaluation.harnesses.samples import (
    BadRow,
    Clue,
    Harness,
    HarnessSample,
    OutputFile,
    optional_int,
    optional_text,
    read_scores,
    whole_number,
)
from earpiece.wire.body import Json, dicts
from earpiece.wire.conversation import digest_of_reply_items, prompt_digest, reply_digest

_SEED = re.compile(r"-rs(\d{1,9})(?!\d)")
# A row also holds every field of its data set, so scores are known by their names.
_SCORE = re.compile(
    r"(\w+_)?correct|is_correct_\w+|(\w+_)?(reward|score|accuracy|f1)|cer|per|bleu|chrf|comet"
    r"|(hallucination|pc)_rate|wer(?!_(errors|ref_words|substitutions|insertions|deletions)$)(_\w+)?"
)
_VERDICT = re.compile(r"Judgement\W*(yes|no)\b", re.IGNORECASE)
_RATING = re.compile(r"Rating:\s*(\d+(?:\.\d+)?)", re.IGNORECASE)


def _recognises(row: Json) -> bool:
    return "generation" in row


def _read(file: OutputFile) -> Iterator[HarnessSample]:
    path, lines = file.path.resolve(), count()
    seed = int(found[1]) if (found := _SEED.search(file.path.name)) else None
    benchmark = path.parent.name if path.parent.parent.name == "eval-results" else ""

    def convert(row: Json, place: str) -> Iterator[HarnessSample]:
        if "generation" not in row:
            raise BadRow("there is no 'generation', so this is not an output of NeMo-Skills.")
        index = next(lines)
        values = {name: value for name, value in row.items() if _is_score(name)}
        sample = HarnessSample(
            place,
            task=optional_text(row.get("id")) or str(index),
            repeat=seed or 0,
            scores=read_scores(values | _judged(row.get("judgement")), file),
            subset=optional_text(row.get("subset_for_metrics")),
            benchmark=benchmark,
            index=index,
            id=optional_text(row.get("request_id")),
            seed=seed,
        )
        if row.get("wer_errors") is not None and row.get("wer_ref_words") is not None:
            sample.scores.pop("wer", None)
            errors, words = whole_number(row, "wer_errors"), whole_number(row, "wer_ref_words")
            sample.counts["wer"] = (errors, words)
        if (optional_int(row.get("num_audio_chunks")) or 1) > 1:
            file.note(
                "A clip that NeMo-Skills cut itself took several requests, and is joined to none. "
                "Pass ++enable_audio_chunking=false."
            )
        else:
            _add_clues(sample, row)
        yield sample

    return read_lines(file.path, convert)


@lru_cache(1024)
def _is_score(name: str) -> bool:
    return _SCORE.fullmatch(name) is not None


def _judged(judgement: object) -> dict[str, float]:
    """A judge's verdict is logged only as the text of its reply."""
    if not isinstance(judgement, str):
        return {}
    if rating := _RATING.search(judgement):
        return {"judge_rating": float(rating[1])}
    verdict = _VERDICT.search(judgement)
    return {"judge_correct": verdict is not None and verdict[1].lower() == "yes"}


def _add_clues(sample: HarnessSample, row: Json) -> None:
    if turns := dicts(row.get("conversation")):  # it used tools
        sample.reply_digest = digest_of_reply_items(turns[-1:])
    elif isinstance(said := row.get("_full_generation") or row["generation"], str):
        sample.reply_digest = reply_digest(said)
    if messages := turns or dicts(row.get("messages")):
        sample.prompt_digest = prompt_digest(messages)
    sample.prompt_tokens = optional_int(row.get("num_input_tokens"))


HARNESS = Harness("nemo-skills", _recognises, _read, exact=Clue.PROMPT | Clue.REPLY | Clue.SEED)
