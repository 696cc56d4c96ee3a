"""BLEU and chrF for one reply, from sacreBLEU, with the counts that a corpus score needs."""

import re
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

from earpiece.errors import UsageError
from earpiece.wire.languages import HAN, UNSPACED, language_code

_TOKENISERS = {"zh": "zh", "yue": "zh", "ja": "ja-mecab", "ko": "ko-mecab"}
_WORD = re.compile(rf"[{UNSPACED}]|[^\W\d{UNSPACED}]+")
_IS_UNSPACED, _IS_HAN = re.compile(f"[{UNSPACED}]").match, re.compile(f"[{HAN}]").match


def tokeniser(language: str | None, references: Iterable[str] = ()) -> str:
    """sacreBLEU's tokeniser for a whole subset: its language's own, or one for its script."""
    if name := _TOKENISERS.get(language_code(language) or ""):
        return name
    words = unspaced = han = 0
    for reference in references:
        found = _WORD.findall(reference)
        words += len(found)
        unspaced += sum(1 for word in found if _IS_UNSPACED(word))
        han += sum(1 for word in found if _IS_HAN(word))
    if 2 * unspaced <= words:
        return "13a"
    return "zh" if han > 0.9 * unspaced else "char"  # "zh" splits no other script


@cache
def metrics(tokenise: str) -> dict[str, tuple[Any, Any]]:
    """For each field, the metric of one sentence and the metric of the corpus."""
    from sacrebleu import BLEU, CHRF  # from the extra `data`

    try:
        bleu = BLEU(tokenize=tokenise, effective_order=True), BLEU(tokenize=tokenise)
    except RuntimeError:
        extra = f"sacrebleu[{tokenise[:2]}]"
        raise UsageError(f"BLEU in this language needs MeCab. Run: pip install '{extra}'") from None
    return {"bleu": bleu, "chrf": (CHRF(), CHRF())}


def translation_scores(reply: str, references: Sequence[str], tokenise: str) -> dict[str, Any]:
    scores = {}
    for field, (sentence, corpus) in metrics(tokenise).items():
        # sacreBLEU has no public way to get chrF's counts.
        [counts] = corpus._extract_corpus_statistics([reply], [[text] for text in references])
        scores[field] = {
            "value": sentence.sentence_score(reply, references).score,
            "statistics": counts,
            "signature": str(corpus.get_signature()),
        }
    return scores
