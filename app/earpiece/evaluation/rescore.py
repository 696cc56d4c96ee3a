"""Scores a folder's saved replies again, with no data set, and with no model but a judge."""

import asyncio
from collections import defaultdict
from dataclasses import dataclass

from msgspec import structs

from earpiece.errors import UsageError
from earpiece.evaluation.datasets import require_data_extra
from earpiece.evaluation.datasets.rows import accepted_answers, check_answers
from earpiece.evaluation.judge import judge_scores
from earpiece.evaluation.plan import Key, RunPlan, Sample, score_reply
from earpiece.evaluation.replies import (
    TABLE_FILE,
    TASKS_FILE,
    Saved,
    SavedRun,
    SavedTask,
    Scoring,
    write_lines,
)
from earpiece.evaluation.runner import GIVE_UP_AFTER
from earpiece.evaluation.sender import Failed, Send
from earpiece.evaluation.tasks import Task
from earpiece.scoring.error_rates import ErrorCounts, count_errors, strip_markup
from earpiece.scoring.scorers import labelled
from earpiece.scoring.translation import tokeniser
from earpiece.wire.body import Json
from earpiece.wire.reply.dialogue import without_labels


def count_word_errors(task: SavedTask, text: str, options: Json) -> ErrorCounts:
    """As the gateway counts them for a request with these options."""
    texts = [task.expected[0], text]
    reference, reply = map(without_labels, texts) if options.get("channels") == "split" else texts
    return count_errors(reference, reply, task.language)


def own_scores(task: SavedTask, saved: Saved, options: Json) -> Json:
    """A refusal is wrong. For a judged task, the reply must have its verdict."""
    if task.scorer == "wer":
        counts = count_word_errors(task, saved.text, options)
        return {
            "wer_whisper": {"errors": counts.whisper_errors, "of": counts.whisper_words},
            "wer": {"errors": counts.word_errors, "of": counts.reference_words},
            "cer": {"errors": counts.char_errors, "of": counts.reference_chars},
        }
    if task.scorer == "judge":
        return {"judge": 0} if saved.refused else dict(judge_scores(saved.judge))
    scores = score_reply(_as_task(task), saved.text)
    return {k: v for k, v in scores.items() if not (saved.refused and k == "unparsed")}


def _as_task(task: SavedTask) -> Task:
    expected = task.expected
    if task.choices:  # each scorer takes the right option in its own forms
        options = tuple(answer for answer in expected if answer in labelled(task.choices))
        expected = accepted_answers(options or expected, task.choices, task.scorer)
    return Task(
        task.task,
        task.task,
        [{"role": "user", "content": task.question or ""}],
        expected,
        task.scorer,
        choices=task.choices,
        language=task.language,
        subset=task.subset or None,
        tokeniser=task.tokeniser,
    )


@dataclass
class Rescoring:
    """One use of `earpiece rescore`. Making it checks every task, and changes nothing."""

    run: SavedRun
    scorer: str | None = None  # None: each task's own
    judge: str | None = None
    language: str | None = None
    subset: str | None = None

    def __post_init__(self) -> None:
        known = self.run.tasks
        if not len(self.run.replies):
            raise UsageError(f"{self.run.folder} holds no replies.")
        if self.subset and self.subset not in (subsets := {subset for subset, _ in known}):
            names = ", ".join(sorted(subsets - {""})) or "none"
            raise UsageError(f"--subset: the run has no '{self.subset}'. Its subsets are: {names}.")
        chosen = (key for key in known if self.subset in (None, key[0]))
        self._tasks = {key: self._changed(known[key]) for key in chosen}
        self._choose_tokenisers()
        self.judge = self.judge or self.run.judge

    @property
    def scorers(self) -> set[str]:
        return {task.scorer for task in self._tasks.values()}

    def _changed(self, task: SavedTask) -> SavedTask:
        language = self.language or task.language
        task = structs.replace(task, scorer=self.scorer or task.scorer, language=language)
        if task.question is None and self.scorer in ("choice", "judge"):
            raise UsageError(
                f"{self.run.folder} does not hold the questions. Run the same 'earpiece eval' once "
                "more to write them. That sends only what is missing."
            )
        if task.question is None and not self.scorer and task.scorer == "choice":
            raise UsageError(f"{self.run.folder} does not hold the choices. Give --score exact.")
        try:
            if not task.expected and task.scorer != "none":
                raise UsageError("it has no reference or answer.")
            check_answers(_as_task(task).expected, task.scorer, task.choices)
        except UsageError as error:
            place = f"'{task.task}'" + (f" of {task.subset}" if task.subset else "")
            fix = " To score one data set only, give --subset." if task.subset else ""
            cause = str(error).partition(" Name their column")[0]
            raise UsageError(f"{task.scorer} cannot score the task {place}: {cause}{fix}") from None
        return task

    def _choose_tokenisers(self) -> None:
        translations = defaultdict(list)
        for task in self._tasks.values():
            if task.scorer == "bleu":
                translations[task.subset, task.language].append(task)
        for (_, language), tasks in translations.items():
            require_data_extra("sacrebleu", "Scoring by BLEU")
            chosen = tokeniser(language, (task.expected[0] for task in tasks))
            for task in tasks:
                task.tokeniser = chosen if self.language else task.tokeniser or chosen

    def unjudged(self) -> list[Key]:
        """The replies that lack the judge's verdict."""
        return [
            saved.key
            for saved in self.run.replies.answers()
            if (task := self._tasks.get((saved.subset, saved.task)))
            and task.scorer == "judge"
            and not saved.has_verdict(self.judge, self.run.judge)
        ]

    async def ask_judge(self, send: Send, concurrency: int) -> list[str]:
        """Saves each verdict as it comes, and returns the failures."""
        replies, failures = self.run.replies, list[str]()
        replies.compact()
        plan = RunPlan(self.run.name, [], [], 1, self.judge)
        waiting, in_a_row = filter(None, map(replies.answer, self.unjudged())), 0

        async def work() -> None:
            nonlocal in_a_row
            while in_a_row < GIVE_UP_AFTER and (saved := next(waiting, None)):
                task = _as_task(self._tasks[saved.subset, saved.task])
                request = plan.judge_request(Sample(saved.model, task, saved.repeat), saved.text)
                try:
                    has_words = strip_markup(saved.text).strip()
                    saved.judge = (await send(request)).text if has_words else None
                    judge_scores(saved.judge)  # which fails if that is no verdict
                    saved.judged_by, in_a_row = self.judge, 0
                    replies.add(saved)
                except Failed as error:
                    failures.append(f"{saved.task} ({saved.model}, repeat {saved.repeat}): {error}")
                    in_a_row += 1

        await asyncio.gather(*(work() for _ in range(concurrency)))
        return failures

    def save(self) -> None:
        """The new scores take the place of each reply's others. Each task keeps its own scorer."""
        run = self.run

        def rescored(saved: Saved) -> Saved:
            if task := self._tasks.get((saved.subset, saved.task)):
                return saved.scored(own_scores(task, saved, run.options), rescored=True)
            return saved

        for key, task in self._tasks.items():
            run.tasks[key].rescored = Scoring(task.scorer, task.language, task.tokeniser)
        (run.folder / TABLE_FILE).unlink(missing_ok=True)
        write_lines(run.folder / TASKS_FILE, run.tasks.values())
        run.replies.rewrite(rescored)
