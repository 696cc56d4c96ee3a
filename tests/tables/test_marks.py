import pytest

from earpiece.tables.cells import are_units, is_missing, is_total


@pytest.mark.parametrize(
    "label",
    ["Total", "TOTAL:", "**Grand Total**", "Avg.", "mean (n=3)", "Mittelwert", "合计", "m Total"],
)
def test_a_row_that_sums_up_others_is_known_by_its_label(label):
    assert is_total(label)


@pytest.mark.parametrize("label", ["q1", "total-7", "sum of two", "the mean", "summary", 3, None])
def test_a_task_is_not_a_total(label):
    assert not is_total(label)


def test_a_row_of_units_holds_nothing_else():
    assert are_units(["s", "(ms)", "[Hz]", "-", "hh:mm:ss"])
    assert not are_units(["s", "a.wav"])
    assert not are_units([])


def test_a_gap_is_not_a_value():
    assert all(map(is_missing, [None, float("nan"), "NaN", "<NA>", "#N/A", "None"]))
    assert not any(map(is_missing, [0, False, "none", "Nan", [], "0"]))
