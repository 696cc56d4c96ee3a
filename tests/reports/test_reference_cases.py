"""Our figures beside those of NeMo Gym, Trinity-RFT and SciPy, for the same scores."""

import json
import re
from pathlib import Path

import pytest

DATA = Path(__file__).parents[1] / "data" / "stats"
CASES = ["regular", "ragged", "one-repeat", "constant"]
OURS = re.compile(r"count/|\w+_across_tasks/|\w+@\d+/|(sample|task|repeat)_count$")


def close(expected):
    return pytest.approx(expected, rel=1e-9, abs=1e-12)


def reference(case, source):
    return json.loads((DATA / f"{case}.{source}.json").read_text())


async def agents(desk, case):
    await desk.post((DATA / f"{case}.input.jsonl").read_bytes())
    return {agent["agent_ref"]["name"]: agent for agent in desk.stats()["agent_metrics"]}


@pytest.mark.parametrize("case", CASES)
async def test_gyms_keys_are_all_there_and_no_others_of_its_kind(desk, case):
    await agents(desk, case)
    stats = desk.stats(tasks=True)
    for name, entries in reference(case, "gym").items():
        for ours, gyms in zip(stats[name], entries, strict=True):
            if name == "agent_metrics":
                ours = {key: value for key, value in ours.items() if not OURS.match(key)}
            assert ours.pop("agent_ref") == gyms.pop("agent_ref")
            assert ours.pop("task", None) == gyms.pop("task", None)
            assert ours == close(gyms)


@pytest.mark.parametrize("case", CASES)
async def test_trinitys_keys(desk, case):
    found = await agents(desk, case)
    for entry in reference(case, "trinity")["model_metrics"]:
        ours = found[entry["model"]]
        theirs = {"/".join(key.split("/")[::-1]): v for key, v in entry["metrics"].items()}
        assert set(theirs) <= set(ours)
        exact = re.compile("(mean|std)@")
        assert {key: ours[key] for key in ours if exact.match(key)} == close(
            {key: theirs[key] for key in theirs if exact.match(key)}
        )


@pytest.mark.parametrize("case", CASES[:2])
async def test_across_tasks_and_at_k(desk, case):
    found = await agents(desk, case)
    for model, fields in reference(case, "extras")["models"].items():
        for field, extras in fields.items():
            ours = found[model]
            for name in ("mean", "se"):
                assert ours[f"{name}_across_tasks/{field}"] == close(extras["across_tasks"][name])
            for entry in extras["at_k"]:
                k = entry["k"]
                assert ours.get(f"pass@{k}/{field}", -1) == close(entry.get("pass", -1))
                if k > 1:
                    assert ours[f"best@{k}/{field}"] == close(entry["best_exact"])
                    assert ours[f"worst@{k}/{field}"] == close(entry["worst_exact"])


@pytest.mark.parametrize("case", CASES[:2])
async def test_paired_comparison(desk, case):
    await agents(desk, case)
    for expected in reference(case, "extras")["paired"]:
        ours = desk.compare(expected["a"], expected["b"], expected["field"])
        assert ours["difference"] == close(expected["mean"])
        for name in ("tasks", "se"):
            assert ours[name] == close(expected[name])
