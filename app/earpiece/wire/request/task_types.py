"""What a request's `task_type` says about its answer: a transcript, a translation or an answer."""

import re
from collections.abc import Iterable
from typing import Literal

TaskKind = Literal["asr", "ast", "question"]

# Each matches whole words of a type, so `ASR-PC`, `asr_leaderboard` and `spoken-QA` are all known.
_KINDS: dict[TaskKind, str] = {
    "asr": "(open)?asr|stt|[cw]er|transcri(be|pts?|ptions?)|speech recognition"
    "|speech to text(?! translation)|pc rate|^hallucination$",
    "ast": "ast|st|s2tt|translat(e|ions?)",
    "question": "[as]?qa|mcqa?|questions?|multiple choice|summar(y|i[sz]e|i[sz]ation)"
    "|classif(y|ication)|captioning|reasoning|understanding",
}
_PATTERNS = {kind: re.compile(rf"\b({words})\b") for kind, words in _KINDS.items()}
_BETWEEN_WORDS = re.compile(r"[\W_]+|(?<=[a-z])(?=[A-Z])")


def task_kind(task_type: str | None) -> TaskKind | None:
    """Returns None for a type that is absent, unknown, or both a question and something else."""
    if not task_type:
        return None
    # Capitals separate the words of `AudioQA`, but not those of `mCQ`.
    spellings = _words(task_type), _words(task_type.lower())
    kinds = [kind for kind, pattern in _PATTERNS.items() if any(map(pattern.search, spellings))]
    return None if not kinds or ("question" in kinds and len(kinds) > 1) else kinds[-1]


def is_listed(task_type: str | None, listed: Iterable[str]) -> bool:
    """Compares in any letter case. A listed `asr` or `ast` stands for all of its spellings."""
    names = {name.casefold() for name in listed}
    if task_type is None:
        return False
    return task_type.casefold() in names or task_kind(task_type) in names & {"asr", "ast"}


def _words(task_type: str) -> str:
    return _BETWEEN_WORDS.sub(" ", task_type).strip().lower()
