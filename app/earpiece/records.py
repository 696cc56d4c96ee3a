"""What is stored: a `Record` per request, a `Score` per posted row, a `Planned` per planned sample.

Stored entries must open in every later release, so a field is only ever added, with a default.
"""

import os
import unicodedata
from typing import Any, Literal

import msgspec
import xxhash

FORMAT = 1
DEFAULT_RUN = "default"

Outcome = Literal["ok", "failed", "hung_up"]
# What became of a sample that has no answer.
Fate = Literal["unsent", "failed", "refused"]
# What a request asks a model for.
Intent = Literal["transcript", "translation", "answer"]
# How a reference is written. "ascii" shows no sign of any language, and "spaced" is not English.
Writing = Literal["english", "ascii", "spaced", "unspaced"]
# A rate's substitutions, deletions and insertions, and how many of them a loop and a cut explain.
Split = tuple[int, int, int, int, int]


class _Stored(msgspec.Struct, tag_field="kind", omit_defaults=True, gc=False):
    """Holds no cycles, so a million of them cost the garbage collector nothing."""


class Choice(msgspec.Struct, omit_defaults=True, gc=False):
    """One of the answers in a reply with `n > 1`. The fields mean what they do in `Record`."""

    finish_reason: str | None = None
    empty: bool = False
    word_errors: int | None = None
    whisper_errors: int | None = None
    char_errors: int | None = None
    reply_digest: str | None = None
    conversation: str | None = None
    word_split: Split | None = None
    whisper_split: Split | None = None
    char_split: Split | None = None


class Record(_Stored, tag="request", kw_only=True):
    """One client request, however many chunks and tries it took: no prompt, reply or audio."""

    request_id: str
    run: str
    time: float  # when the request arrived, in Unix seconds
    route: str
    status: int  # for a stream that broke, the status of its error event
    outcome: Outcome
    model: str | None = None  # as the client named it, or the fallback that answered
    task: str | None = None  # absent if the request was refused before it could be read
    repeat: int | None = None  # only when labelled
    step: int | None = None  # of training
    seed: int | None = None
    client_retry: int = 0  # the SDK's `x-stainless-retry-count`
    task_type: str | None = None
    client: str | None = None  # the name of the client's key
    upstream: str | None = None
    upstream_model: str | None = None
    upstream_route: str | None = None  # the route that was sent upstream, if it is not `route`
    fallback_from: str | None = None
    stream: bool = False
    tries: int | None = None  # upstream calls, over all chunks
    error: str | None = None  # the error's code or type, never its text
    finish_reason: str | None = None  # "length" if any choice or chunk was cut
    empty: bool = False  # a success with no text, tool call or audio in it
    latency_s: float | None = None
    ttft_s: float | None = None
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    total_tokens: int | None = None
    audio_seconds: float | None = None
    chunks: int | None = None  # 1 for audio that was not cut
    joined: bool = False  # the reply was put together from one answer per chunk
    cost: float | None = None
    word_errors: int | None = None  # edits between the reply and the request's `reference`
    reference_words: int | None = None
    whisper_errors: int | None = None  # the same two, after Whisper's normaliser
    whisper_words: int | None = None
    char_errors: int | None = None  # the same two, in characters
    reference_chars: int | None = None
    word_split: Split | None = None  # of `word_errors`, if there are any
    whisper_split: Split | None = None
    char_split: Split | None = None
    language: str | None = None  # the reference's
    subset: str | None = None
    group: str | None = None
    changes: tuple[str, ...] = ()
    flags: tuple[str, ...] = ()  # ways in which the answer looks wrong, such as "loop"
    ablate: str | None = None  # what the model heard in place of the audio
    perturb: str | None = None  # what was done to the audio, such as "noise:10"
    channels: str | None = None  # "split", or one channel's number
    captured: bool = False  # its content was to be kept
    sampling: dict[str, float | str] | None = None  # the settings that the client gave
    prompts: int | None = None  # how many, if the request is a batch of prompts
    loglikelihood: bool = False  # it asked for its prompt's log-probabilities, not for an answer
    reply_id: str | None = None  # the `id` of the reply that the client got
    client_request_id: str | None = None  # the client's `x-request-id`
    prompt_digest: str | None = None  # of the last user message's text
    reply_digest: str | None = None  # of the reply's text, or of its tool calls' ids
    conversation: str | None = None  # a digest of the messages and the reply
    continues: str | None = None  # the `conversation` or `reply_id` that this request carries on
    intent: Intent | None = None
    choices: tuple[Choice, ...] = ()  # every choice in order, if the reply has several
    # Of a failure: the model or its server declined this sample, so it counts as wrong.
    refused: bool | None = None
    unscored: bool = False  # it has a reference, but its errors could not be counted
    writing: Writing | None = None  # the reference's
    reference_digest: str | None = None
    audio_digest: str | None = None  # of the clips as the client sent them


class Score(_Stored, tag="score", kw_only=True):
    """Scores for one sample, named by its labels or by the request that made it."""

    run: str
    time: float
    scores: dict[str, float]
    model: str | None = None
    task: str | None = None
    repeat: int | None = None
    request_id: str | None = None
    choice: int | None = None  # of the reply, from 0
    subset: str | None = None
    step: int | None = None
    group: str | None = None
    # By a score's name, what its corpus figure sums: (errors, of), or sacreBLEU's statistics.
    counts: dict[str, tuple[float, ...]] = {}
    signatures: dict[str, str] = {}  # by a score's name, sacreBLEU's signature
    imported: str | None = None  # the harness and benchmark that it was read from
    remove: tuple[str, ...] = ()  # the names of earlier scores that the sample loses


class Planned(_Stored, tag="plan", kw_only=True):
    """A sample that a client means to ask for, and what became of it if no record can say."""

    run: str
    time: float
    model: str
    task: str | None  # absent in a row that only ends a plan
    repeat: int = 0
    subset: str | None = None
    step: int | None = None
    group: str | None = None
    fate: Fate = "unsent"
    cause: str | None = None  # a short code, such as "damaged_audio"
    reference_digest: str | None = None  # of the right answer
    replaces: bool = False  # the model's earlier plan ends here


Entry = Record | Score | Planned

encode_entry = msgspec.json.Encoder().encode
decode_entry = msgspec.json.Decoder(Entry).decode


def as_choice(record: dict[str, Any], choice: int) -> dict[str, Any]:
    """A record's JSON as one of its choices sees it."""
    left_out = {"choices", *Choice.__struct_fields__}
    shared = {name: value for name, value in record.items() if name not in left_out}
    own: dict[str, Any] = record["choices"][choice]
    return shared | own | {"choice": choice}


def reference_digest(text: str) -> str:
    """Tells right answers apart without keeping them. Case, spacing and Unicode form are folded."""
    plain = " ".join(unicodedata.normalize("NFC", text).casefold().split())
    return xxhash.xxh3_64_hexdigest(plain.encode(errors="replace"))


def request_id_prefix(run: str) -> str:
    """How a run's request ids start. It leads from an id to its run without an index."""
    return f"req_{xxhash.xxh32_hexdigest(run.encode(errors='replace'))}"


def new_request_id(run: str = DEFAULT_RUN) -> str:
    return request_id_prefix(run) + os.urandom(12).hex()
