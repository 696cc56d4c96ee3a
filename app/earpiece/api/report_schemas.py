"""The bodies of the report routes, for the OpenAPI document. Nothing is validated against them."""

from typing import Any

Schema = dict[str, Any]
Responses = dict[int | str, dict[str, Any]]

JSON_LINES = "application/x-ndjson"

_TEXT: Schema = {"type": "string"}
_NAME: Schema = {"type": "string", "minLength": 1}
_NUMBER: Schema = {"type": "number"}
_COUNT: Schema = {"type": "integer", "minimum": 0}
_TEXT_OR_NULL: Schema = {"type": ["string", "null"]}
_PARTIAL: Schema = {"type": "boolean", "description": "Redis is down, so some may be missing."}


def _object(required: Schema, **optional: Schema) -> Schema:
    return {"type": "object", "required": list(required), "properties": required | optional}


def _list(items: Schema) -> Schema:
    return {"type": "array", "items": items}


def _reply(description: str, schema: Schema, media_type: str = "application/json") -> Schema:
    return {"description": description, "content": {media_type: {"schema": schema}}}


def _metrics(**keys: Schema) -> Schema:
    entry = _object({"agent_ref": _object({"name": _TEXT}), **keys})
    return _list(entry | {"additionalProperties": _NUMBER})


_ERROR = _object(
    {"error": _object({"message": _TEXT, "type": _TEXT, "param": _TEXT_OR_NULL, "code": _TEXT})}
)
ERRORS: Responses = {
    "4XX": _reply("Bad input (400), no key (401), or an unknown run or model (404).", _ERROR),
    503: _reply("The store or the reports process cannot do this now. Try again.", _ERROR),
}

_REQUESTS = ("total", "ok", "failed", "empty", "length_cut", "with_audio", "chunked")
_SUMMARY = {
    "run": _TEXT,
    "repeats_from": {"enum": ["label", "seed", "order"]},
    "partial": _PARTIAL,
    "requests": _object(
        dict.fromkeys(_REQUESTS, _COUNT)
        | {"changes": {"type": "object", "additionalProperties": _COUNT}}
    ),
    "repeat_level_metrics": _metrics(
        _ng_rollout_index=_COUNT, sample_count=_COUNT, missing_count=_COUNT
    ),
    "agent_metrics": _metrics(sample_count=_COUNT, task_count=_COUNT, repeat_count=_COUNT),
    "group_level_metrics": _metrics(task=_TEXT, num_rollouts=_COUNT),
    "warnings": _list(_TEXT),
}
STATS: Responses = {
    200: _reply("The summary. Keys have the form `mean/<field>`.", _object(_SUMMARY))
}

_SIDES = dict.fromkeys(("run", "model", "other_run", "other_model", "field", "verdict"), _TEXT)
_TEST = ("difference", "mean", "other_mean", "se", "ci_low_95", "ci_high_95", "p_value")
_COMPARISON = _object(
    _SIDES | {"tasks": _COUNT, "warnings": _list(_TEXT)}, **dict.fromkeys(_TEST, _NUMBER)
)
COMPARE: Responses = {200: _reply("The paired comparison.", _COMPARISON)}

_RUN = _object({"run": _TEXT, "updated": _NUMBER | {"description": "In Unix seconds."}})
RUNS: Responses = {200: _reply("The runs.", _object({"runs": _list(_RUN), "partial": _PARTIAL}))}
RECORDS: Responses = {200: _reply("Each line has a `request_id`.", {}, JSON_LINES)}
STORED: Responses = {200: _reply("All rows are stored.", _object({"stored": _COUNT}))}
DELETED: Responses = {
    200: _reply("The run is gone.", _object({"run": _TEXT, "deleted": {"const": True}}))
}

_SCORES: Schema = {
    "type": "object",
    "minProperties": 1,
    "additionalProperties": {"type": ["number", "boolean"]},
}
_BY_LABELS = _object({"model": _NAME, "task": _NAME, "scores": _SCORES}, run=_NAME, repeat=_COUNT)
_BY_ID = _object({"request_id": _NAME, "scores": _SCORES})
_ROW = {"run": "asr", "model": "qwen", "task": "clip-1", "repeat": 0, "scores": {"reward": 1}}
SCORE_BODY: Schema = {
    "requestBody": {
        "required": True,
        "content": {
            "application/json": {
                "schema": _list({"anyOf": [_BY_LABELS, _BY_ID]}),
                "example": [_ROW],
            },
            "text/csv": {"schema": _TEXT, "example": "model,task,repeat,reward\nqwen,clip-1,0,1\n"},
        },
    }
}
