"""A report route uses each parameter of its query, or refuses it."""

import pytest

from earpiece.reports.queries import StatsQuery
from tests.reports.desk import request, scored, strict_json


@pytest.mark.parametrize(
    ("method", "path", "name", "hint"),
    [
        ("GET", "/stats", "steps", "Did you mean 'step'?"),
        ("GET", "/stats", "Run", "Did you mean 'run'?"),
        ("GET", "/stats", "lower-is-better", "Did you mean 'lower_is_better'?"),
        ("GET", "/stats/table", "fromat", "Did you mean 'format'?"),
        ("GET", "/stats/errors", "step", "Use one of: model, run, subset."),
        ("GET", "/stats/compare", "othermodel", "Did you mean 'other_model'?"),
        ("GET", "/records", "score", "Did you mean 'scores'?"),
        ("GET", "/runs", "limit", "It takes none."),
        ("GET", "/samples", "flags", "Did you mean 'flag'?"),
        ("GET", "/samples/failures", "models", "Did you mean 'model'?"),
        ("POST", "/scores", "runs", "Did you mean 'run'?"),
        ("POST", "/plan", "replaces", "Did you mean 'replace'?"),
    ],
)
def test_an_unknown_parameter_is_refused_with_the_nearest(gateway, method, path, name, hint):
    reply = gateway.http.request(method, path, params={name: "3"}, json=[])

    error = reply.json()["error"]
    assert (reply.status_code, error["code"], error["param"]) == (400, "unknown_parameter", name)
    assert error["message"] == f"{path} has no parameter {name!r}. {hint}"


def test_a_run_is_not_deleted_whole_when_one_model_was_meant(gateway):
    gateway.http.post("/scores?run=one-model", json=[scored(reward=1)]).raise_for_status()

    assert gateway.http.delete("/runs/one-model?model=m").status_code == 400
    assert gateway.stats("one-model")["samples"]["answered"] == 1


def test_the_summary_takes_one_step(gateway):
    rows = [scored(task, reward=step // 3) | {"step": step} for step in (0, 3) for task in "tu"]
    rows.append(scored(model="brief", reward=1) | {"step": 0})
    gateway.http.post("/scores?run=one-step", json=rows).raise_for_status()

    first, last, lacking = (gateway.http.get(f"/stats?run=one-step&step={n}") for n in (0, 3, 7))

    assert [entry["mean/reward"] for entry in first.json()["agent_metrics"]] == [1, 0]
    assert [entry["mean/reward"] for entry in last.json()["agent_metrics"]] == [1]
    assert last.json()["step"] == last.json()["table"]["step"] == 3
    assert last.json()["warnings"] == ["left out, with no samples at step 3: brief"]
    assert (lacking.status_code, lacking.json()["error"]["code"]) == (404, "step_not_found")


async def test_a_step_has_the_counts_and_warnings_of_a_run_with_only_its_requests(desk):
    def at(step, run):
        labels = {"run": run, "step": step, "repeat": 0, "prompt_tokens": 5 + step}
        replaced = [request(**labels) for _ in range(2 + step)]
        return (
            *replaced,
            request("u", empty=True, **labels),
            request("v", outcome="failed", **labels),
        )

    await desk.write(*at(0, "r"), *at(1, "r"), *at(1, "alone"))

    found = strict_json(b"".join(StatsQuery("r", step=1).answer(desk.runs)))

    alone = desk.stats("alone")
    for key in ("requests", "requests_by_model", "samples", "agent_metrics", "warnings"):
        assert found[key] == alone[key]
    assert {"model": "m", "flag": "replaced", "step": "1"} in found["warning_filters"]
