"""The event that ends a stream which the gateway itself breaks off."""

import json

from tests.support.audio import tone
from tests.support.chat import user, with_audio
from tests.support.upstream import chunk, stream


def test_a_shutdowns_error_carries_on_a_responses_streams_numbers(serve, upstream):
    upstream.answer = lambda call: stream(call, [chunk({"content": "Hi"}), 60])
    gateway = serve(upstreams={"u": {"base_url": upstream.url}}, drain_seconds=1)
    body = {"model": "m", "input": user(with_audio(tone(1))), "stream": True}
    with gateway.http.stream("POST", "/v1/responses", json=body) as reply:
        gateway.process.terminate()
        events = [json.loads(line[5:]) for line in reply.iter_lines() if line.startswith("data:")]
    assert (events[0]["type"], events[-1]["type"]) == ("response.created", "error")
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
