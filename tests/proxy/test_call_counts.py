"""The Python calls of one small request and of one stream event, libraries' included.

They stand in for CPU time, which is too noisy to test. A coroutine counts each time it resumes.
If a change needs more, raise the limit in that commit, and say there why these requests must pay.
"""

import asyncio
import os
import signal
from collections import Counter
from itertools import pairwise
from pathlib import Path

import pytest

from benchmarks.support import chat, mock
from benchmarks.support.load import Client, post
from tests.support.gateway import Gateway, wait_for

REQUEST_CALLS, EVENT_CALLS = 347, 13
KEY = {"authorization": "Bearer sk-0123456789abcdef"}  # it is passed on, and hidden in replies


@pytest.fixture(scope="module")
def counted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("counted")
    paths = filter(None, [str(Path(__file__).with_name("counting")), os.environ.get("PYTHONPATH")])
    env = {"PYTHONPATH": os.pathsep.join(paths), "CALLS_FILE": str(folder / "calls")}
    with mock.mock_upstream() as port:
        gateway = Gateway(folder, upstream=f"http://127.0.0.1:{port}/v1", env=env).start()
        try:
            gateway.process.send_signal(signal.SIGUSR1)
            wait_for((folder / "calls").exists)
            yield gateway
        finally:
            gateway.kill()


def usual_calls(gateway, body, *, times, first_call):
    """The calls from one `first_call` to the next. Now and then a timer adds its own, so this
    returns the list that is seen most often."""

    async def send():
        client = Client(gateway.port)
        for _ in range(times):
            assert (await client.send(post(body, headers=KEY))).status == 200
        client.close()

    before = (gateway.folder / "calls").stat().st_size
    asyncio.run(send())
    calls = (gateway.folder / "calls").read_text()[before:].split()
    starts = [at for at, name in enumerate(calls) if name.endswith(first_call)]
    assert len(starts) > 20, f"{first_call} is no longer on this path"
    rounds = Counter(tuple(sorted(calls[start:end])) for start, end in pairwise(starts))
    return rounds.most_common(1)[0][0]


def check(calls, limit):
    listed = "\n".join(f"{count} {name}" for name, count in Counter(calls).items())
    assert len(calls) <= limit, f"{len(calls)} calls, and the limit is {limit}:\n{listed}"
    # Python 3.12 and later need fewer, since they inline comprehensions.
    assert len(calls) >= 0.9 * limit, f"Only {len(calls)} calls. Lower the limit to keep the gain."


def test_a_small_request_makes_no_more_calls(counted):
    calls = usual_calls(counted, chat.text_body(), times=60, first_call=":Connection.data_received")
    check(calls, REQUEST_CALLS)


def test_a_stream_event_makes_no_more_calls(counted):
    body = chat.text_body(stream=True)
    check(usual_calls(counted, body, times=1, first_call=":StreamReader.feed"), EVENT_CALLS)
