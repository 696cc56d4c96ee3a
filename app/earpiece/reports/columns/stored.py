"""The fields of stored entries that reports read, in the form that is quickest for arrays.

An absent number is NaN and an absent id is empty, so that no column needs a loop in Python.
"""

from contextlib import suppress
from math import nan

import msgspec

from earpiece.records import Choice, Fate, Intent, Outcome, Writing, decode_entry, encode_entry


class StoredEntry(msgspec.Struct, tag_field="kind", kw_only=True, gc=False):
    """What records, scores and planned samples share."""

    time: float
    request_id: str = ""
    model: str | None = None
    task: str | None = None
    subset: str | None = None
    group: str | None = None
    repeat: int = -1


class StoredRecord(StoredEntry, tag="request", kw_only=True):
    """A `Record`, as reports read it."""

    route: str
    status: int
    outcome: Outcome
    error: str | None = None
    finish_reason: str | None = None
    empty: bool = False
    joined: bool = False
    loglikelihood: bool = False
    captured: bool = False
    task_type: str | None = None
    upstream: str | None = None
    upstream_route: str | None = None
    fallback_from: str | None = None
    changes: tuple[str, ...] = ()
    flags: tuple[str, ...] = ()
    ablate: str | None = None
    prompts: int | None = None
    language: str | None = None
    writing: Writing | None = None
    intent: Intent | None = None
    refused: bool | None = None
    unscored: bool = False
    choices: tuple[Choice, ...] = ()
    tries: int = 0
    seed: int | None = None
    client_retry: int = 0
    sampling: msgspec.Raw = msgspec.Raw(b"")
    reply_id: str = ""
    conversation: str = ""
    continues: str = ""
    audio_digest: str = ""
    prompt_digest: str = ""
    reference_digest: str = ""
    latency_s: float = nan
    ttft_s: float = nan
    prompt_tokens: float = nan
    completion_tokens: float = nan
    total_tokens: float = nan
    audio_seconds: float = nan
    chunks: float = nan
    cost: float = nan
    word_errors: float = nan
    reference_words: float = nan
    whisper_errors: float = nan
    whisper_words: float = nan
    char_errors: float = nan
    reference_chars: float = nan


class StoredScore(StoredEntry, tag="score", kw_only=True):
    """A `Score`, as reports read it."""

    scores: dict[str, float]
    counts: dict[str, tuple[float, ...]] | None = None
    signatures: dict[str, str] | None = None
    imported: str | None = None
    choice: int = -1


class StoredPlan(StoredEntry, tag="plan", kw_only=True):
    """A `Planned`, as reports read it."""

    repeat: int = 0
    fate: Fate = "unsent"
    cause: str | None = None
    reference_digest: str = ""
    replaces: bool = False


_decoder = msgspec.json.Decoder(StoredRecord | StoredScore | StoredPlan)
_UNREADABLE = (msgspec.DecodeError, UnicodeDecodeError)


def decode_entries(encoded: list[bytes]) -> list[StoredRecord | StoredScore | StoredPlan]:
    """Leaves out those that cannot be read."""
    try:
        return list(map(_decoder.decode, encoded))
    except _UNREADABLE:
        entries = []
        for data in encoded:
            with suppress(*_UNREADABLE):
                entries.append(_decoder.decode(encode_entry(decode_entry(data))))  # drops any null
        return entries
