"""Metrics, the log and traces."""

import json

import httpx
from aiohttp import web
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.audio import tone
from tests.support.chat import user, with_audio

TRACE, PARENT = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
TRACEPARENT = {"traceparent": f"00-{TRACE}-{PARENT}-01"}


def test_metrics_add_up_over_several_workers(serve, upstream):
    gateway = serve(upstream=upstream.url, provider="openai", workers=2, models={"known": {}})
    for number in range(20):  # each on a connection of its own, so that both workers get some
        body = {"model": f"free-{number}" if number % 2 else "known", f"field{number}": 1}
        body |= {"messages": user(with_audio(tone(0.5))), "stream": True}
        httpx.post(f"{gateway.url}/v1/chat/completions", json=body).raise_for_status()
    text = gateway.http.get("/metrics").text
    found = [sample for family in text_string_to_metric_families(text) for sample in family.samples]

    def total(name, **labels):
        named = [sample for sample in found if sample.name == f"earpiece_{name}"]
        assert named
        return sum(sample.value for sample in named if labels.items() <= sample.labels.items())

    assert total("requests_total", model="known") == total("requests_total", model="other") == 10
    assert total("request_duration_seconds_count") == 20
    assert total("time_to_first_token_seconds_count") == 20
    assert total("tokens_total", kind="prompt") == 140
    assert (total("audio_seconds_total"), total("audio_chunks_total")) == (10, 20)
    assert total("changes_total", kind="dropped") == 20
    assert (total("requests_in_flight"), total("journal_backlog")) == (0, 0)
    assert "free-" not in text
    assert "field1" not in text


def test_each_request_is_one_line_of_json(gateway):
    ids = [gateway.chat(**fields).headers["x-earpiece-request-id"] for fields in ({}, {"n": "x"})]
    lines = [json.loads(line) for line in gateway.log.splitlines()]
    mine = [
        (line["request_id"], line["status"]) for line in lines if line.get("run") == gateway.run
    ]
    assert mine == [(ids[0], 200), (ids[1], 400)]


def test_traceparent_is_passed_on(gateway, backend):
    gateway.chat(headers=TRACEPARENT | {"cookie": "private"})
    assert backend.calls[0].headers["traceparent"] == TRACEPARENT["traceparent"]
    assert "cookie" not in backend.calls[0].headers


def test_a_span_joins_the_clients_trace(serve, upstream, make_upstream):
    collector = make_upstream(lambda call: web.Response())
    env = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{collector.port}"}
    gateway = serve(upstream=upstream.url, tracing=True, env=env)
    gateway.chat(headers=TRACEPARENT)
    gateway.stop()
    exported = [ExportTraceServiceRequest.FromString(call.raw) for call in collector.calls]
    (span,) = [
        s for e in exported for r in e.resource_spans for c in r.scope_spans for s in c.spans
    ]
    assert (span.trace_id.hex(), span.parent_span_id.hex()) == (TRACE, PARENT)
    assert span.span_id.hex() in upstream.calls[0].headers["traceparent"]
    tokens = next(a.value for a in span.attributes if a.key == "gen_ai.usage.input_tokens")
    assert tokens.int_value == 7
    texts = {a.key: a.value.string_value for a in span.attributes}
    assert (texts["gen_ai.operation.name"], texts["gen_ai.provider.name"]) == ("chat", "vllm")
