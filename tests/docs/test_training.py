"""The manual's training loop, in front of a mock that learns. tests/vllm has it with real vLLM."""

import uuid

import pytest
from aiohttp import web

from tests.support.training import policy_settings, train
from tests.support.upstream import completion


class Policy:
    """Refuses to sample while it sleeps. After each sleep, two more choices of eight are right."""

    is_sleeping, right = False, 0

    def __call__(self, call):
        if call.path in ("/sleep", "/wake_up"):
            self.is_sleeping = call.path == "/sleep"
            self.right += 1
            return web.Response()
        if call.path == "/is_sleeping":
            return {"is_sleeping": self.is_sleeping}
        if self.is_sleeping:
            return web.Response(status=400, text="Asleep.")
        texts = ["Paris Rome Lima Nairobi"] * self.right + ["Oslo"] * (call.json["n"] - self.right)
        choices = [completion(text)["choices"][0] | {"index": i} for i, text in enumerate(texts)]
        return completion(choices=choices, id=f"chatcmpl-{uuid.uuid4().hex}")


def test_the_loop_samples_scores_sleeps_and_reads_its_curve(serve, make_upstream):
    server = make_upstream(Policy())
    gateway = serve(upstreams={"policy": policy_settings() | {"base_url": server.url}})
    curve = [(step, mean, 1 - (1 - mean) ** 8) for step, mean in enumerate([0, 0.25, 0.5])]
    assert train(gateway) == [pytest.approx(point) for point in curve]
    controls = [call.request.path_qs for call in server.calls if "/v1/" not in call.path]
    assert controls == ["/sleep?level=1", "/is_sleeping", "/wake_up"] * 3
    assert gateway.records("default") == []
