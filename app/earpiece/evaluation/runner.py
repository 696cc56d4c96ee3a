"""Sends each sample that has no saved reply yet, saves it, and scores it."""

import asyncio
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from sys import intern
from threading import Lock
from typing import NamedTuple

from earpiece.errors import GatewayError, UsageError
from earpiece.evaluation.clips import Downloads
from earpiece.evaluation.gateway import GatewayClient, in_thread
from earpiece.evaluation.judge import judge_scores
from earpiece.evaluation.plan import RunPlan, Sample, score_reply
from earpiece.evaluation.replies import FAILURES_FILE, Replies, Saved, write_lines
from earpiece.evaluation.sender import Answer, Body, Declined, Failed, Rejected, Send
from earpiece.scoring.error_rates import strip_markup
from earpiece.wire.body import Json

GIVE_UP_AFTER = 10
GRACE_SECONDS = 10
POST_EVERY_SECONDS = 2
_UNSENT = "unsent"


class FailedSample(NamedTuple):
    sample: Sample  # without its messages
    cause: str
    is_refused: bool  # so it counts as wrong. Any other is in no figure.


class Runner:
    """Works through a plan's samples, several at a time."""

    def __init__(
        self,
        plan: RunPlan,
        replies: Replies,
        gateway: GatewayClient,
        grace: float = GRACE_SECONDS,
        config: Path | None = None,
    ) -> None:
        self.plan, self.replies, self._gateway, self._grace = plan, replies, gateway, grace
        self._waiting = (sample for sample in plan.samples() if not self._finished(sample))
        self.failures: list[FailedSample] = []
        self.total = len(plan.tasks) * len(plan.models) * plan.repeats
        self.done = sum(map(self._finished, plan.samples())) if len(replies) else 0
        self.stopping = False
        self._scores: list[Json] = []
        self._fates: list[Json] = []  # both are yet to be posted
        self._posting = Lock()  # a cancelled call goes on in its thread
        self._outages: Counter[str | None] = Counter()
        self._downloads = Downloads(config)
        # One thread reads the clips in order, because shards can only be read forwards cheaply.
        self._reader = ThreadPoolExecutor(1)

    def post_plan(self) -> None:
        """Tells the gateway of every sample, so that its reports know which ones are missing."""
        plan = self.plan
        step = {"step": plan.options["step"]} if "step" in plan.options else {}
        for model in plan.models:
            samples = (Sample(model, task, n) for task in plan.tasks for n in range(plan.repeats))
            self._gateway.post_plan(plan.run, (one.row() | step for one in samples), replace=True)
        # An earlier run may have died before it posted its scores, and posting twice is harmless.
        rows = map(Saved.score_row, self.replies.answers())
        self._gateway.post_scores(plan.run, filter(None, rows))

    def post_results(self) -> None:
        """What cannot be posted is kept for the next call."""
        with self._posting:
            scores, fates = self._scores[:], self._fates[:]
            self._gateway.post_scores(self.plan.run, scores)
            del self._scores[: len(scores)]
            self._gateway.post_plan(self.plan.run, fates)
            del self._fates[: len(fates)]

    async def run(self, send: Send, concurrency: int, on_change: Callable[[], None]) -> None:
        """When cancelled, as by Ctrl-C, gives the requests in flight `grace` seconds to end."""
        count = min(concurrency, self.total - self.done)
        workers = {asyncio.create_task(self._work(send, on_change)) for _ in range(count)}
        try:
            await self._supervise(workers)
        except asyncio.CancelledError:
            self.stopping = True
            if workers and self._grace:
                on_change()
                await asyncio.wait(workers, timeout=self._grace)
            raise
        finally:
            for worker in workers:
                worker.cancel()
            await asyncio.gather(*workers, return_exceptions=True)
            self._reader.shutdown(wait=False)
            await self._downloads.close()
            self.replies.compact()
            self._save_failures()
            await self._try_posting()

    async def _supervise(self, workers: set[asyncio.Task[None]]) -> None:
        while workers:
            ended, workers = await asyncio.wait(
                workers, timeout=POST_EVERY_SECONDS, return_when=asyncio.FIRST_EXCEPTION
            )
            for worker in ended:
                worker.result()
            await self._try_posting()

    async def _try_posting(self) -> None:
        with suppress(UsageError):
            await in_thread(self.post_results)

    async def _work(self, send: Send, on_change: Callable[[], None]) -> None:
        while not self.stopping and (sample := next(self._waiting, None)):
            try:
                await self._finish(sample, send)
                self.done += 1
            except Failed as error:
                lean = sample._replace(task=replace(sample.task, messages=[]))
                cause, is_refused = intern(str(error)), isinstance(error, Declined)
                self.failures.append(FailedSample(lean, cause, is_refused))
                if error.cause != _UNSENT and not is_refused:
                    self._fates.append(sample.row() | {"fate": "failed", "cause": error.cause[:64]})
            on_change()

    def _save_failures(self) -> None:
        path = self.replies.folder / FAILURES_FILE
        if failed := [one for one in self.failures if not one.is_refused]:
            write_lines(path, (one.sample.key._asdict() | {"error": one.cause} for one in failed))
        else:
            path.unlink(missing_ok=True)

    def _finished(self, sample: Sample) -> bool:
        if sample.task.method != "judge":
            return self.replies.has_answer(sample.key)
        saved = self.replies.answer(sample.key)
        judge = self.plan.judge
        return bool(saved and "judge" in saved.scores and saved.has_verdict(judge, judge))

    async def _finish(self, sample: Sample, send: Send) -> None:
        saved = self.replies.answer(sample.key) or await self._ask(sample, send)
        if sample.task.method == "judge":
            saved = await self._judge(sample, saved, send)
        self._post_later(saved)

    def _post_later(self, saved: Saved) -> None:
        if row := saved.score_row():
            self._scores.append(row)

    async def _ask(self, sample: Sample, send: Send) -> Saved:
        self._check_alive(sample.model)
        try:
            answer = await self._send(await self._request(sample), send)
        except Declined as error:
            self._save_refusal(sample, error)
            raise
        return self._save(sample, answer, score_reply(sample.task, answer.text))

    async def _request(self, sample: Sample) -> Body:
        try:
            # Files before downloads, which end in any order.
            body = await asyncio.wrap_future(self._reader.submit(self.plan.request, sample))
            await self._downloads.fill(body["messages"], sample.task.messages)
            return body
        except GatewayError as error:
            raise Failed(error.message, str(error.code)) from None

    def _save_refusal(self, sample: Sample, error: Declined) -> None:
        """The gateway counts it as 0. A corpus score also needs the counts of an empty reply."""
        empty = score_reply(sample.task, "")
        counts = {name: score for name, score in empty.items() if isinstance(score, dict)}
        answer = Answer(error.request_id, "", [], {})
        self._post_later(self._save(sample, answer, counts, refused=str(error)))

    def _save(
        self, sample: Sample, answer: Answer, scores: Json, refused: str | None = None
    ) -> Saved:
        saved = Saved(
            **sample.key._asdict(),
            request_id=answer.request_id,
            text=answer.text,
            refused=refused,
            expected=sample.task.expected,
            scores=scores,
            changes=answer.changes,
            reply=answer.reply,
        )
        self.replies.add(saved)
        return saved

    async def _judge(self, sample: Sample, saved: Saved, send: Send) -> Saved:
        verdict = None
        if strip_markup(saved.text).strip():
            try:
                self._check_alive(self.plan.judge)
                verdict = (await self._send(self.plan.judge_request(sample, saved.text), send)).text
            except Failed as error:  # also a refusal, which is not the judged model's
                raise Failed(f"The judge failed: {error}", "judge_failed") from None
        saved = saved.scored(judge_scores(verdict))
        saved.judge, saved.judged_by = verdict, self.plan.judge
        self.replies.add(saved)
        return saved

    def _check_alive(self, model: str | None) -> None:
        if self._outages[model] >= GIVE_UP_AFTER:
            raise Failed(f"Not sent, after {GIVE_UP_AFTER} failures of {model} in a row.", _UNSENT)

    async def _send(self, body: Body, send: Send) -> Answer:
        try:
            answer = await send(body)
        except Declined:
            self._outages[body["model"]] = 0
            raise
        except Rejected as error:
            if error.outage:
                self._outages[body["model"]] += 1
            raise
        self._outages[body["model"]] = 0
        return answer
