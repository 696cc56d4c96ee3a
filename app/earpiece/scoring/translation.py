"""BLEU and chrF for one reply, from sacreBLEU, with the counts that a corpus score needs."""

import re
from collections.abc import Sequence
from functools import cache
from typing import Any

from earpiece.errors import UsageError

_TOKENISERS = {
    **dict.fromkeys(("zh", "zho", "cmn", "yue", "chinese", "mandarin", "cantonese"), "zh"),
    **dict.fromkeys(("ja", "jpn", "japanese"), "ja-mecab"),
    **dict.fromkeys(("ko", "kor", "korean"), "ko-mecab"),
}


def tokeniser(language: str | None) -> str:
    """sacreBLEU's tokeniser for a target language, such as `zh-CN` or `cmn_hans_cn`."""
    return _TOKENISERS.get(re.split(r"[-_ ]", (language or "").lower())[0], "13a")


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


def translation_scores(
    reply: str, references: Sequence[str], language: str | None
) -> dict[str, Any]:
    scores = {}
    for field, (sentence, corpus) in metrics(tokeniser(language)).items():
        # sacreBLEU has no public way to get chrF's counts.
        [counts] = corpus._extract_corpus_statistics([reply], [[text] for text in references])
        scores[field] = {
            "value": sentence.sentence_score(reply, references).score,
            "statistics": counts,
            "signature": str(corpus.get_signature()),
        }
    return scores
