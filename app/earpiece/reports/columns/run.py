"""Everything stored for one run, as columns."""

from earpiece.reports.columns.entries import (
    PlanColumns,
    RunLabels,
    StoredPlan,
    StoredRecord,
    StoredScore,
    decode_entries,
)
from earpiece.reports.columns.requests import RequestColumns
from earpiece.reports.columns.scores import ScoreColumns


class RunColumns:
    """One run's requests, scores and plan, and the names that they use."""

    def __init__(self) -> None:
        labels = RunLabels()
        self.models, self.tasks = labels.models, labels.tasks
        self.subsets, self.groups = labels.subsets, labels.groups
        self.requests, self.scores = RequestColumns(labels), ScoreColumns(labels)
        self.plan = PlanColumns(labels)
        self.unreadable = 0

    def __len__(self) -> int:
        return len(self.requests) + len(self.scores) + len(self.plan) + self.unreadable

    @property
    def size_bytes(self) -> int:
        """An upper estimate."""
        cells = sum(len(form) * len(form[0].values) for form in self.scores.by_form.values())
        names = (self.models, self.tasks, self.subsets, self.groups, self.requests.samplings)
        rows = 180 * len(self.requests) + 46 * (len(self.scores) + len(self.plan)) + 6 * cells
        return rows + 1000 * len(self.requests.profiles) + sum(one.size_bytes for one in names)

    def model_numbers(self) -> dict[str, int]:
        """In the order of their names."""
        return dict(sorted((self.models[number], number) for number in range(len(self.models))))

    def add(self, encoded: list[bytes]) -> None:
        entries = decode_entries(encoded)
        self.unreadable += len(encoded) - len(entries)
        if records := [entry for entry in entries if type(entry) is StoredRecord]:
            self.requests.add(records)
        if len(records) < len(entries):
            if scores := [entry for entry in entries if type(entry) is StoredScore]:
                self.scores.add(scores)
            if plan := [entry for entry in entries if type(entry) is StoredPlan]:
                self.plan.add(plan)
