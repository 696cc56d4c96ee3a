"""The memory budget, against a model of requests that grow, stall and hang up at random."""

import asyncio
import random
from dataclasses import dataclass

import pytest

from earpiece.errors import Overloaded
from earpiece.proxy.budget import (
    FREE_BYTES,
    OVERDRAFT_SHARE,
    RESERVE_SHARE,
    Budget,
    Lease,
)

MIB = 1 << 20
CAPACITY = 64 * MIB


def lease_of(budget, key="key", run="run"):
    lease = Lease(budget)
    lease.owner = key, run
    return lease


@dataclass(eq=False)
class Modelled:
    """A request that takes memory in steps, and then ends or stalls for ever."""

    lease: Lease
    steps: list
    stalls: bool
    announces: bool  # as an upload with a content-length does
    held: int = 0
    waits_for: tuple | None = None  # a future, and the size asked for


class World:
    def __init__(self, seed, stall_rate):
        self.dice, self.stall_rate = random.Random(seed), stall_rate
        self.budget = Budget(CAPACITY)
        self.live, self.stalled = [], []
        self.largest = self.left_for_stallers = CAPACITY // 2
        self.ended = self.refused = self.waits = 0

    def arrive(self):
        dice = self.dice
        scale = dice.choice([MIB // 2, 4 * MIB, 16 * MIB, 48 * MIB])
        steps = [dice.randint(FREE_BYTES + 1, scale) for _ in range(dice.randint(1, 6))]
        # Stalled requests that fill the memory by themselves can only be waited for.
        stalls = dice.random() < self.stall_rate and sum(steps) <= self.left_for_stallers
        self.left_for_stallers -= sum(steps) * stalls
        self.largest = max(self.largest, sum(steps))
        lease = lease_of(self.budget, dice.choice("ab"), dice.choice("xyz"))
        self.live.append(Modelled(lease, steps, stalls, dice.random() < 0.5))

    def step(self, request):
        if request.waits_for:
            return
        if request.steps:
            size = request.steps.pop()
            expected = sum(request.steps) + 200 * MIB * request.stalls  # a staller overstates
            if granted := request.lease.ask(size, expected * request.announces):
                request.waits_for, self.waits = (granted, size), self.waits + 1
            else:
                request.held += size
        elif request.stalls:
            self.live.remove(request)
            self.stalled.append(request)
        else:
            self.end(request)

    def end(self, request):
        self.live.remove(request)
        request.lease.release()
        self.ended += 1

    def hang_up(self, request):
        if request.waits_for:
            request.waits_for[0].cancel()
        self.end(request)

    def a_second_passes(self):
        for request in self.live + self.stalled:
            self.budget.review_overdraft(request.lease)

    def check(self):
        while told := [r for r in self.live if r.waits_for and r.waits_for[0].done()]:
            for request in told:
                (granted, size), request.waits_for = request.waits_for, None
                if granted.exception():
                    self.refused += 1
                    self.end(request)
                else:
                    request.held += size
        assert self.budget.held == sum(request.held for request in self.live + self.stalled)
        assert self.budget.waiting == sum(bool(request.waits_for) for request in self.live)
        assert self.budget.held <= CAPACITY * (1 + OVERDRAFT_SHARE + RESERVE_SHARE) + self.largest

    def act_at_random(self):
        roll = self.dice.random()
        if roll < 0.2 or not self.live:
            self.arrive()
        elif roll < 0.23:
            self.hang_up(self.dice.choice(self.live))
        elif roll < 0.4:
            self.a_second_passes()
        else:
            self.step(self.dice.choice(self.live))

    def run_to_the_end(self):
        seconds_stuck = 0
        while self.live:
            able = [request for request in self.live if not request.waits_for]
            self.step(self.dice.choice(able)) if able else self.a_second_passes()
            seconds_stuck = 0 if able else seconds_stuck + 1
            assert seconds_stuck <= (32 if self.stalled else 1), "no request can go forward"
            self.check()


@pytest.mark.parametrize("stall_rate", [0, 0.3])
async def test_some_request_can_always_go_forward_within_the_bound(stall_rate):
    waits = 0
    for seed in range(150):
        world = World(seed, stall_rate)
        for _ in range(250):
            world.act_at_random()
            world.check()
        world.run_to_the_end()
        assert world.stalled or not world.refused, seed
        for request in world.stalled:
            request.lease.release()
        assert (world.budget.held, world.budget.waiting) == (0, 0), seed
        waits += world.waits
    assert waits > 3000


def fill(budget, size, count, **owner):
    """Returns each new lease with its future, which is None if it did not have to wait."""
    leases = [lease_of(budget, **owner) for _ in range(count)]
    return [(lease, lease.ask(size)) for lease in leases]


@pytest.mark.parametrize("size", [MIB, 3 * MIB, 20 * MIB])
async def test_a_short_clip_does_not_wait_behind_longer_ones_of_its_own_run(size):
    budget = Budget(CAPACITY)
    assert fill(budget, size, 200)[-1][1]
    assert lease_of(budget).ask(MIB // 4) is None


async def test_one_key_cannot_take_the_whole_reserve():
    budget = Budget(CAPACITY)
    for run in range(300):
        fill(budget, MIB // 2, 1, run=str(run))
    assert budget.waiting
    assert lease_of(budget, key="other").ask(MIB // 2) is None


async def test_waiters_take_turns_by_key_and_then_by_run():
    budget = Budget(CAPACITY)
    running = [lease for lease, _ in fill(budget, 16 * MIB, 4)]
    waiting = fill(budget, 16 * MIB, 20) + fill(budget, 16 * MIB, 20, run="second")
    waiting += fill(budget, 16 * MIB, 20, key="other")
    served = []
    for _ in range(12):
        running.pop(0).release()
        (one,) = [pair for pair in waiting if pair[1].done()]
        waiting.remove(one)
        running.append(one[0])
        served.append(one[0].owner)
    owners = [("key", "run"), ("key", "second"), ("other", "run")]
    assert [served.count(owner) for owner in owners] == [3, 3, 6]


async def test_a_large_request_does_not_starve_among_smaller_ones():
    budget = Budget(CAPACITY)
    others = fill(budget, 8 * MIB, 12)
    granted = lease_of(budget).ask(60 * MIB)
    for _ in range(100):
        others.pop(0)[0].release()
        others += fill(budget, 8 * MIB, 1)
    assert granted.done()


async def test_past_max_waiting_the_key_with_most_waiters_is_turned_away():
    budget = Budget(CAPACITY, max_waiting=3)
    fill(budget, CAPACITY, 1)
    heavy = [granted for _, granted in fill(budget, 16 * MIB, 4)]
    ((_, light),) = fill(budget, 16 * MIB, 1, key="other")
    assert [granted.done() for granted in (*heavy, light)] == [False, False, True, True, False]
    assert all(isinstance(granted.exception(), Overloaded) for granted in heavy[2:])


async def test_requests_that_all_need_more_than_the_budget_still_all_finish():
    budget, finished = Budget(1 << 20), []

    async def request(number):
        lease = Lease(budget)
        try:
            for _ in range(4):
                await lease.grow(400_000)
                await asyncio.sleep(0)
            finished.append(number)
        finally:
            lease.release()

    tasks = [asyncio.create_task(request(number)) for number in range(6)]
    await asyncio.sleep(0)
    tasks[3].cancel()
    await asyncio.wait(tasks, timeout=30)
    assert finished == [0, 1, 2, 4, 5]
