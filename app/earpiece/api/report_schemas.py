"""The bodies of the report routes, for the OpenAPI document. Nothing is validated against them."""

from earpiece.routes.base import BOOLEAN, TEXT, either, list_of, object_of
from earpiece.wire.body import Json

Responses = dict[int | str, Json]

JSON_LINES = "application/x-ndjson"

_NAME: Json = {"type": "string", "minLength": 1}
_NUMBER: Json = {"type": "number"}
_COUNT: Json = {"type": "integer", "minimum": 0}
_TEXT_OR_NULL: Json = {"type": ["string", "null"]}
_PARTIAL: Json = {"type": "boolean", "description": "Some records may be missing."}


def _object(required: Json, **optional: Json) -> Json:
    return object_of(*required, **required, **optional)


def _reply(description: str, schema: Json, media_type: str = "application/json") -> Json:
    return {"description": description, "content": {media_type: {"schema": schema}}}


def _metrics(**keys: Json) -> Json:
    entry = _object({"agent_ref": _object({"name": TEXT}), **keys})
    entry["properties"].setdefault("subset", TEXT)
    return list_of(entry | {"additionalProperties": _NUMBER})


_ERROR_KEYS = {"message": TEXT, "type": TEXT, "param": _TEXT_OR_NULL, "code": TEXT}
_ERROR = _object({"error": _object(_ERROR_KEYS)})
ERRORS: Responses = {
    "4XX": _reply("Bad input (400), no key (401), or an unknown run or model (404).", _ERROR),
    503: _reply("The store or the reports process cannot do this now. Try again.", _ERROR),
}

_REQUESTS = ("total", "ok", "failed", "empty", "length_cut", "with_audio", "chunked")
_BY_NAME = {"type": "object", "additionalProperties": _COUNT}
_COUNTS = dict.fromkeys(_REQUESTS, _COUNT) | {"changes": _BY_NAME, "flags": _BY_NAME}
_MODEL_COUNTS = _object(_COUNTS | {"fallbacks": _BY_NAME, "errors": _BY_NAME})
_FATES = dict.fromkeys(("planned", "answered", "refused", "failed", "unsent"), _COUNT)
_SAMPLES = _object(_FATES | {"causes": _BY_NAME})
_SIZES = dict.fromkeys(("sample_count", "task_count", "repeat_count"), _COUNT)
_END: Json = {"type": ["number", "null"], "description": "An interval needs two tasks or groups."}
_CELL = _object(
    {"value": _NUMBER, "tasks": _COUNT, "failed": _COUNT, "top": BOOLEAN},
    ci_low_95=_END,
    ci_high_95=_END,
)
_DIRECTION: Json = {"type": ["boolean", "null"], "description": "Null if it is unknown."}
_WRITTEN = {"label": TEXT, "percent": BOOLEAN | {"description": "People read it times 100."}}
_COLUMN = _object(
    {"name": TEXT, "field": TEXT, "average": BOOLEAN}, lower_is_better=_DIRECTION, **_WRITTEN
)
_LOSS = _object(
    dict.fromkeys(("model", "run", "perturb", "subset", "field"), TEXT)
    | dict.fromkeys(("value", "clean_value", "difference"), _NUMBER)
    | {"ci_low_95": _END, "ci_high_95": _END, "tasks": _COUNT, "clear": BOOLEAN}
)
_WARNINGS = dict.fromkeys(("warnings", "warning_codes"), list_of(TEXT))
_RANKED = _object(
    {"model": TEXT, "cells": list_of(either(_CELL, {"type": "null"}))}, failed=list_of(_COUNT)
)
_TABLE = _object(
    {"run": TEXT, "columns": list_of(_COLUMN), "rows": list_of(_RANKED)}
    | {"incomplete": list_of(TEXT), "unranked": list_of(TEXT), **_WARNINGS},
    step=_COUNT,
    steps=list_of(_COUNT),
    perturbations=list_of(_LOSS),
)
TABLE: Responses = {200: _reply("The ranking. A row's `cells` follow `columns`.", _TABLE)}
TABLE[200]["content"] |= {f"text/{kind}": {"schema": TEXT} for kind in ("plain", "markdown", "csv")}
_PARTS = ("words", "errors", "substitutions", "deletions", "insertions", "unsplit")
_SPLIT = _object(
    dict.fromkeys(("run", "model", "field", "label", "unit"), TEXT)
    | dict.fromkeys(_PARTS, _COUNT)
    | {"causes": _object(dict.fromkeys(("failed", "loop", "cut", "other"), _COUNT))}
    | {"confusions": list_of(_object({"reference": TEXT, "reply": TEXT, "count": _COUNT}))}
    | _WARNINGS,
    subset=TEXT,
)
SPLIT: Responses = {200: _reply("The kinds, or the causes, and `unsplit` make `errors`.", _SPLIT)}
_FIELD = _object(
    {"name": TEXT}, description=TEXT, lower_is_better=BOOLEAN, leads=BOOLEAN, **_WRITTEN
)
_SUMMARY = {
    "run": TEXT,
    "repeats_from": {"enum": ["label", "seed", "order"]},
    "partial": _PARTIAL,
    "ablated": list_of(TEXT),
    "fields": list_of(_FIELD),
    "table": _TABLE,
    "signatures": {"type": "object", "additionalProperties": TEXT},
    "requests": _object(_COUNTS),
    "requests_by_model": {"type": "object", "additionalProperties": _MODEL_COUNTS},
    "samples": _SAMPLES,
    "samples_by_model": {"type": "object", "additionalProperties": _SAMPLES},
    "repeat_level_metrics": _metrics(
        _ng_rollout_index=_COUNT, sample_count=_COUNT, missing_count=_COUNT
    ),
    "agent_metrics": _metrics(**_SIZES),
    "group_level_metrics": _metrics(task=TEXT, num_rollouts=_COUNT),
    **_WARNINGS,
    "warning_filters": list_of({"type": "object", "description": "A query of /samples."}),
}
_STATS = _object(
    _SUMMARY,
    headline=TEXT,
    subset_level_metrics=_metrics(subset=TEXT, **_SIZES),
    steps=_COUNT,
    step=_COUNT,
    step_level_metrics=_metrics(step=_COUNT, **_SIZES),
    subset_averages=_metrics(subset_count=_COUNT),
)
STATS: Responses = {200: _reply("The summary. Keys have the form `mean/<field>`.", _STATS)}

_SIDES = dict.fromkeys(("run", "model", "other_run", "other_model", "field", "verdict"), TEXT)
_TEST = ("difference", "mean", "other_mean", "se", "ci_low_95", "ci_high_95", "p_value")
_ABLATED = dict.fromkeys(("ablated", "other_ablated"), list_of(TEXT))
_COMPARISON = _object(
    _SIDES | _ABLATED | _WARNINGS | {"tasks": _COUNT, "caveats": list_of(TEXT)},
    clear=BOOLEAN,
    incomplete=list_of(TEXT) | {"description": "Why the comparison does not cover both runs."},
    **_WRITTEN,
    lower_is_better=BOOLEAN,
    subset=TEXT,
    step=_COUNT,
    other_step=_COUNT,
    groups=_COUNT,
    **dict.fromkeys(_TEST, _NUMBER),
)
COMPARE: Responses = {200: _reply("The paired comparison.", _COMPARISON)}

_UPDATED = _NUMBER | {"description": "In Unix seconds."}
_RUN = _object({"run": TEXT, "updated": _UPDATED}, ablated=list_of(TEXT))
_RUNS = _object(
    {"runs": list_of(_RUN), "partial": _PARTIAL, "warnings": list_of(TEXT)}, gap_codes=list_of(TEXT)
)
RUNS: Responses = {200: _reply("The runs.", _RUNS)}
RECORDS: Responses = {200: _reply("Each line has a `request_id`.", {}, JSON_LINES)}
_STORED = _object({"stored": _COUNT, "ignored": list_of(TEXT)}, left_out=list_of(TEXT))
STORED: Responses = {200: _reply("The rows are stored, without the ignored columns.", _STORED)}
DELETED: Responses = {
    200: _reply("The run is gone.", _object({"run": TEXT, "deleted": {"const": True}}))
}

_AMOUNT = _NUMBER | {"minimum": 0}
_SCORE = either(
    {"type": ["number", "boolean"]},
    _object({"errors": _AMOUNT, "of": _AMOUNT}),
    _object({"value": _NUMBER, "statistics": list_of(_AMOUNT)}, signature=TEXT),
)
_SCORES = {"type": "object", "minProperties": 1, "additionalProperties": _SCORE}
_ANY_ROW = {"run": _NAME, "subset": _NAME, "step": _COUNT, "group": _NAME, "choice": _COUNT}
_BY_LABELS = _object({"model": _NAME, "task": _NAME, "scores": _SCORES}, repeat=_COUNT, **_ANY_ROW)
_BY_ID = _object({"request_id": _NAME, "scores": _SCORES}, **_ANY_ROW)
_ROW = {"run": "asr", "model": "qwen", "task": "clip-1", "repeat": 0, "scores": {"reward": 1}}
_CONTENT = {
    "application/json": {"schema": list_of(either(_BY_LABELS, _BY_ID)), "example": [_ROW]},
    "text/csv": {"schema": TEXT, "example": "model,task,repeat,reward\nqwen,clip-1,0,1\n"},
}
SCORE_BODY = {"requestBody": {"required": True, "content": _CONTENT}}
