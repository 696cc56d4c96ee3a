"""One timer that times out many calls."""

import asyncio

import pytest

from earpiece.upstream.deadlines import Deadlines


async def wait(deadlines, seconds, after=0):
    await asyncio.sleep(after)
    with deadlines:
        await asyncio.sleep(seconds)
    return "done"


async def test_each_call_has_its_own_full_time():
    deadlines, loop = Deadlines(0.2), asyncio.get_running_loop()
    started = loop.time()
    calls = [wait(deadlines, 0), wait(deadlines, 60), wait(deadlines, 60, after=0.1)]
    done, *late = await asyncio.gather(*calls, return_exceptions=True)
    assert (done, [type(error) for error in late]) == ("done", [TimeoutError] * 2)
    assert loop.time() - started >= 0.3
    with pytest.raises(TimeoutError):
        await wait(deadlines, 60)
    assert await wait(deadlines, 0) == "done"


async def test_a_hang_up_is_not_taken_for_a_time_out():
    task = asyncio.create_task(wait(Deadlines(60), 60))
    await asyncio.sleep(0.01)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
