import pytest

from earpiece.errors import BadRequest
from tests.reports.desk import scored


def side(model, **rewards):
    return [scored(task, model=model, reward=reward) for task, reward in rewards.items()]


@pytest.mark.parametrize(
    ("b", "expected", "warning"),
    [
        ({"z": 1}, {"tasks": 0}, "at least 2 tasks"),
        ({"x": 0}, {"tasks": 1, "difference": 1}, "at least 2 tasks"),
        ({"x": 1, "y": 3}, {"tasks": 2, "difference": 0, "se": 0, "p_value": 1}, None),
        ({"x": 0, "y": 2}, {"tasks": 2, "difference": 1, "se": 0, "p_value": 0.5}, None),
        ({"x": 1, "y": 1, "z": 9}, {"tasks": 2, "difference": 1, "se": 1, "p_value": 1}, "1 task"),
    ],
)
async def test_edge_cases(desk, b, expected, warning):
    await desk.post(side("a", x=1, y=3) + side("b", **b))
    found = desk.compare()
    keys = [key for key in ("tasks", "difference", "se", "p_value") if key in found]
    assert {key: found[key] for key in keys} == pytest.approx(expected)
    assert ("ci_low_95" in found) == ("se" in expected)
    assert warning in found["warnings"][-1] if warning else not found["warnings"]


async def test_the_same_values_in_another_order_do_not_differ(desk):
    for model, values in {"a": (0.1, 0.2, 0.3), "b": (0.3, 0.2, 0.1)}.items():
        await desk.post(
            [scored(t, r, model=model, reward=v) for t in "xy" for r, v in enumerate(values)]
        )
    assert (desk.compare()["difference"], desk.compare()["p_value"]) == (0, 1)


async def test_two_runs_pair_by_task_name_and_need_no_model_or_field(desk):
    await desk.post(side("old", x=1, y=2, z=7))
    await desk.post(side("new", z=4, w=0, y=1, x=-1), run="later")
    found = desk.compare(None, None, None, other_run="later")
    assert [found[key] for key in ("other_model", "field", "tasks")] == ["new", "reward", 3]
    assert (found["difference"], found["se"]) == pytest.approx((2, 3**-0.5))


async def test_accuracy_is_compared_unless_another_field_is_named(desk):
    await desk.post([scored(model=model, accuracy=1, unparsed=0) for model in "ab"])
    assert desk.compare(field=None)["field"] == "accuracy"


async def test_what_is_missing_is_named(desk):
    await desk.post(side("a", x=1) + side("b", x=1))
    with pytest.raises(BadRequest, match=r"no field 'rewrd'\. Did you mean 'reward'"):
        desk.compare(field="rewrd")
    with pytest.raises(BadRequest, match="Give model: the run 'r' has 'a', 'b'"):
        desk.compare(model=None)


@pytest.mark.parametrize(
    ("b", "verdict"),
    [
        ([0], "Too few shared tasks to compare reward of a and b."),
        ([0, 0], "No clear difference in reward between a and b (95% interval -"),
        ([2] * 9, "reward is lower for a than for b, by 1.000 (95% interval -"),
        ([0] * 9, "reward is higher for a than for b, by 1.000 (95% interval 0."),
    ],
)
async def test_the_verdict(desk, b, verdict):
    await desk.post([scored(f"t{n}", model="a", reward=1) for n in range(9)])
    await desk.post([scored(f"t{n}", model="b", reward=reward) for n, reward in enumerate(b)])
    assert desk.compare()["verdict"].startswith(verdict)
