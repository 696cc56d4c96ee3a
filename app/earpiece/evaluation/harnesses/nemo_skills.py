"""NeMo-Skills' generations: a file `output-rsN.jsonl` for each repeat, and a line for each task."""

import re
from collections.abc import Callable, Iterator
from functools import cache, lru_cache
from itertools import count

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
    recount_bleu,
    whole_number,
)
from earpiece.wire.body import Json, dicts
from earpiece.wire.conversation import digest_of_reply_items, prompt_digest, reply_digest

_SEED = re.compile(r"-rs(\d{1,9})(?!\d)")
_RATE = r"(?:\w+_)?(?:cp)?wer(?:_\w+?)?|cer|per"
_COUNT = re.compile(
    rf"({_RATE})_(errors|ref_words|ref_chars|operations|correct|substitutions|insertions|deletions)"
)
# A row also holds every field of its data set, so scores are known by their names.
_SCORE = re.compile(
    r"(\w+_)?correct|is_correct_\w+|(\w+_)?(reward|score|accuracy|f1)|bleu|chrf|comet"
    rf"|(hallucination|pc)_rate|{_RATE}"
)
_TOKENISERS = ("13a", "zh", "ja-mecab", "ko-mecab", "intl", "char", "none")  # none downloads
_VERDICT = re.compile(r"Judgement\W*(yes|no)\b", re.IGNORECASE)
_YES, _NO = (re.compile(rf"\b{word}\b", re.IGNORECASE) for word in ("yes", "no"))
_RATING = re.compile(r"Rating:\s*(\d+(?:\.\d+)?)", re.IGNORECASE)
_CRITERIA = ("correctness", "relevance", "completeness", "clarity")
_GRADE = re.compile(rf"({'|'.join(_CRITERIA)}|overall):\s*(\d+(?:\.\d+)?)", re.IGNORECASE)
_PASS, _BEST = 3.0, 5.0  # on a judge's scale


def _recognises(row: Json) -> bool:
    return "generation" in row


def _read(file: OutputFile) -> Iterator[HarnessSample]:
    path, lines = file.path.resolve(), count()
    seed = int(found[1]) if (found := _SEED.search(file.path.name)) else None
    benchmark = path.parent.name if path.parent.parent.name == "eval-results" else ""

    @cache
    def has_criteria() -> bool:
        return any(read_lines(file.path, lambda row, _: [_is_graded(row.get("judgement"))]))

    def convert(row: Json, place: str) -> Iterator[HarnessSample]:
        if "generation" not in row:
            raise BadRow("there is no 'generation', so this is not an output of NeMo-Skills.")
        index = next(lines)
        values = {name: value for name, value in row.items() if _is_score(name)}
        sample = HarnessSample(
            place,
            task=optional_text(row.get("id")) or str(index),
            repeat=seed or 0,
            scores=read_scores(values | _judged(row, has_criteria, file), file),
            subset=optional_text(row.get("subset_for_metrics")),
            benchmark=benchmark,
            index=index,
            id=optional_text(row.get("request_id")),
            seed=seed,
        )
        _add_counts(sample, row, file)
        if (optional_int(row.get("num_audio_chunks")) or 1) > 1:
            file.note(
                "A clip that NeMo-Skills cut itself took several requests, and is joined to none. "
                "Pass ++enable_audio_chunking=false."
            )
        else:
            _add_match_keys(sample, row)
        yield sample

    return read_lines(file.path, convert)


@lru_cache(1024)
def _is_score(name: str) -> bool:
    return bool(_SCORE.fullmatch(name)) and not _COUNT.fullmatch(name)


@lru_cache(1024)
def _rate_of_errors(name: str) -> str | None:
    found = _COUNT.fullmatch(name)
    return found[1] if found and found[2] == "errors" else None


def _add_counts(sample: HarnessSample, row: Json, file: OutputFile) -> None:
    """NeMo-Skills reports each rate from its rows' summed counts, and BLEU from all their texts."""
    for rate in filter(None, map(_rate_of_errors, row)):
        lengths = (f"{rate}_{unit}" for unit in ("ref_words", "ref_chars", "operations"))
        length = next((name for name in lengths if row.get(name) is not None), None)
        if length and row[f"{rate}_errors"] is not None:
            sample.scores.pop(rate, None)
            sample.counts[rate] = whole_number(row, f"{rate}_errors"), whole_number(row, length)
    reference, said, tokeniser = map(row.get, ("text", "pred_text", "bleu_tokenize"))
    has_texts = isinstance(reference, str) and isinstance(said, str)
    if "bleu" in sample.scores and has_texts and tokeniser in _TOKENISERS:
        recount_bleu(sample, str(reference), str(said), str(tokeniser), file)


def _judged(row: Json, has_criteria: Callable[[], bool], file: OutputFile) -> dict[str, float]:
    """A judge's verdict is logged only as its reply, which is read as NeMo-Skills reads it."""
    if not isinstance(judgement := row.get("judgement"), str):
        return {}
    verdict = _VERDICT.search(judgement)
    if "symbolic_correct" in row:  # mathematics has no rating
        return {"judge_correct": verdict is not None and verdict[1].lower() == "yes"}
    if has_criteria():
        return _graded(judgement, file)
    if stated := _RATING.search(judgement):
        rating = min(float(stated[1]), _BEST)
    else:
        rating = _BEST if _YES.search(verdict[1] if verdict else judgement) else 0.0
        if not (rating or _NO.search(judgement)):
            file.note("A judgement with no verdict counts as wrong, as it does in NeMo-Skills.")
    return {"judge_correct": rating >= _PASS, "judge_rating": rating}


def _is_graded(judgement: object) -> bool:
    """Whether the judge graded criteria, as for MMAU-Pro's open questions, and gave no verdict."""
    if not isinstance(judgement, str) or _RATING.search(judgement) or _VERDICT.search(judgement):
        return False
    return any(name.lower() == "correctness" for name, _ in _GRADE.findall(judgement))


def _graded(judgement: str, file: OutputFile) -> dict[str, float]:
    given = {name.lower(): float(grade) for name, grade in reversed(_GRADE.findall(judgement))}
    if not given.keys() >= set(_CRITERIA):
        file.note("A criterion that the judge did not grade counts as 3, as in NeMo-Skills.")
    grades = {name: given.get(name, _PASS) for name in _CRITERIA}
    grades["overall"] = given.get("overall", sum(grades.values()) / len(grades))
    scores = {f"judge_{name}": grade for name, grade in grades.items()}
    return {"judge_correct": grades["correctness"] >= _PASS, **scores}


def _add_match_keys(sample: HarnessSample, row: Json) -> None:
    if turns := dicts(row.get("conversation")):  # it used tools
        sample.reply_digest = digest_of_reply_items(turns[-1:])
    elif isinstance(said := row.get("_full_generation") or row["generation"], str):
        sample.reply_digest = reply_digest(said)
    if messages := turns or dicts(row.get("messages")):
        sample.prompt_digest = prompt_digest(messages)
    sample.prompt_tokens = optional_int(row.get("num_input_tokens"))


HARNESS = Harness(
    "nemo-skills", _recognises, _read, exact=MatchKey.PROMPT | MatchKey.REPLY | MatchKey.SEED
)
