"""Sends each sample that has no saved reply yet, saves it, and scores it."""

import asyncio
from collections import Counter, deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace

from earpiece.errors import BadAudio, UsageError
from earpiece.evaluation.answers import Answer, Body, Failed, Send
from earpiece.evaluation.gateway import GatewayClient
from earpiece.evaluation.judge import read_verdict
from earpiece.evaluation.plan import RunPlan, Sample
from earpiece.evaluation.replies import Replies, Saved
from earpiece.scoring.markup import strip_markup
from earpiece.scoring.scorers import SCORERS, AnswerKey

GIVE_UP_AFTER = 10
GRACE_SECONDS = 10
SCORES_EVERY_SECONDS = 2


class FailedSample(NamedTuple):
    sample: Sample
    cause: str


class Runner:
    """Works through a plan's samples, several at a time."""

    def __init__(
        self, plan: RunPlan, replies: Replies, gateway: GatewayClient, grace: float = GRACE_SECONDS
    ) -> None:
        self.plan, self._replies, self._gateway, self._grace = plan, replies, gateway, grace
        self.waiting = deque(sample for sample in plan.samples() if not self._finished(sample))
        self.failures: list[FailedSample] = []
        self.total = len(plan.tasks) * len(plan.models) * plan.repeats
        self.done = self.total - len(self.waiting)
        self.stopping = False
        # An earlier run may have died before it posted its scores, and posting twice is harmless.
        self._unposted = [saved for saved in replies.saved.values() if saved.scores]
        self._outages: Counter[str | None] = Counter()
        # One thread reads the clips in order, because shards can only be read forwards cheaply.
        self._reader = ThreadPoolExecutor(1)

    async def run(self, send: Send, concurrency: int, on_change: Callable[[], None]) -> None:
        """When cancelled, as by Ctrl-C, gives the requests in flight `grace` seconds to end."""
        count = min(concurrency, len(self.waiting))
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
            self._replies.compact()
            await self._post_scores()

    async def _supervise(self, workers: set[asyncio.Task[None]]) -> None:
        while workers:
            ended, workers = await asyncio.wait(
                workers, timeout=SCORES_EVERY_SECONDS, return_when=asyncio.FIRST_EXCEPTION
            )
            for worker in ended:
                worker.result()
            with suppress(UsageError):  # unposted scores are kept; the final post reports an error
                await self._post_scores()

    async def _work(self, send: Send, on_change: Callable[[], None]) -> None:
        while self.waiting and not self.stopping:
            sample = self.waiting.popleft()
            try:
                await self._finish(sample, send)
                self.done += 1
            except (Failed, BadAudio) as error:
                self.failures.append(FailedSample(sample, str(error)))
            on_change()

    def _finished(self, sample: Sample) -> bool:
        saved = self._replies.saved.get(sample.key)
        return saved is not None and (sample.task.method != "judge" or bool(saved.scores))

    async def _finish(self, sample: Sample, send: Send) -> None:
        saved = self._replies.saved.get(sample.key) or await self._ask(sample, send)
        if sample.task.method == "judge":
            saved = await self._judge(sample, saved, send)
        if saved.scores:
            self._unposted.append(saved)

    async def _ask(self, sample: Sample, send: Send) -> Saved:
        self._check_alive(sample.model)
        body = await asyncio.wrap_future(self._reader.submit(self.plan.request, sample))
        answer, task = await self._send(body, send), sample.task
        score = SCORERS[task.method].score
        key = AnswerKey(task.expected, task.choices, task.language)
        saved = Saved(
            **sample.key._asdict(),
            request_id=answer.request_id,
            text=answer.text,
            expected=task.expected,
            scores=score(strip_markup(answer.text).strip(), key) if score else {},
            changes=answer.changes,
            reply=answer.reply,
        )
        self._replies.add(saved)
        return saved

    async def _judge(self, sample: Sample, saved: Saved, send: Send) -> Saved:
        try:
            self._check_alive(self.plan.judge)
            answer = await self._send(self.plan.judge_request(sample, saved.text), send)
        except Failed as error:
            raise Failed(f"The judge failed: {error}") from None
        saved = replace(saved, judge=answer.text, scores={"judge": int(read_verdict(answer.text))})
        self._replies.add(saved)
        return saved

    def _check_alive(self, model: str | None) -> None:
        if self._outages[model] >= GIVE_UP_AFTER:
            raise Failed(f"Not sent, after {GIVE_UP_AFTER} failures of {model} in a row.")

    async def _send(self, body: Body, send: Send) -> Answer:
        try:
            answer = await send(body)
        except Failed as error:
            self._outages[body["model"]] += error.outage
            raise
        self._outages[body["model"]] = 0
        return answer

    async def _post_scores(self) -> None:
        if batch := self._unposted[:]:
            rows = [{"request_id": saved.request_id, "scores": saved.scores} for saved in batch]
            await asyncio.to_thread(self._gateway.post_scores, self.plan.run, rows)
            del self._unposted[: len(batch)]
