import asyncio
import random

import pytest

from earpiece.audio.fairness import Scheduler
from earpiece.errors import Overloaded


class Jobs:
    def __init__(self, slots, max_waiting=4096):
        self.scheduler, self.running, self.started = Scheduler(slots, max_waiting), {}, []

    async def add(self, name, key="a", *, long):
        async def job():
            async with self.scheduler.slot((key, "run"), 600 if long else 5, long=long):
                self.started.append(name)
                self.running[name] = asyncio.Event()
                try:
                    await self.running[name].wait()
                finally:
                    del self.running[name]

        task = asyncio.create_task(job())
        await settle()
        return task

    async def finish(self, name):
        self.running[name].set()
        await settle()


async def settle():
    for _ in range(4):
        await asyncio.sleep(0)


@pytest.mark.parametrize("slots", [1, 2, 4])
async def test_a_short_job_never_waits_behind_long_ones(slots):
    jobs = Jobs(slots)
    for number in range(10):
        await jobs.add(number, long=True)
    await jobs.add("short", long=False)
    assert list(jobs.running) == [*range(max(1, slots - 1)), "short"]


async def test_a_flood_of_short_jobs_does_not_starve_a_long_one():
    jobs = Jobs(2)
    for number in range(10):
        await jobs.add(number, long=False)
    await jobs.add("long", long=True)
    await jobs.finish(0)
    assert list(jobs.running) == [1, "long"]


async def test_another_key_waits_for_at_most_one_more_of_a_heavy_keys_jobs():
    jobs = Jobs(2)
    for number in range(12):
        await jobs.add(number, long=True)
    await jobs.add("other", key="b", long=True)
    while "other" not in jobs.running:
        await jobs.finish(jobs.started[-1])
    assert jobs.started == [0, 1, "other"]


async def test_past_max_waiting_only_that_key_is_refused_and_a_hang_up_frees_a_place():
    jobs = Jobs(2, max_waiting=2)
    tasks = [await jobs.add(number, long=True) for number in range(4)]
    assert isinstance(tasks[3].exception(), Overloaded)
    assert not (await jobs.add("other", key="b", long=True)).done()
    tasks[1].cancel()
    assert not (await jobs.add(4, long=True)).done()
    assert jobs.scheduler.waiting == 3


@pytest.mark.parametrize("seed", range(10))
async def test_whatever_is_cancelled_and_when_no_slot_is_lost_or_doubled(seed):
    jobs, chance, tasks = Jobs(3), random.Random(seed), []
    for number in range(200):
        tasks.append(await jobs.add(number, chance.choice("abc"), long=chance.random() < 0.5))
        if jobs.running and chance.random() < 0.6:
            chance.choice(list(jobs.running.values())).set()
        for _ in range(chance.randrange(3)):  # so a job may be cancelled just as its turn comes
            await asyncio.sleep(0)
        chance.choice(tasks[-5:]).cancel()
        assert len(jobs.running) <= 3
    await settle()
    while jobs.running:
        await jobs.finish(next(iter(jobs.running)))
    assert all(task.done() for task in tasks)
    for name in "xyz":
        await jobs.add(name, long=False)
    assert (list(jobs.running), jobs.scheduler.waiting) == (["x", "y", "z"], 0)
