"""OpenTelemetry traces: one span per request. Imported only when `tracing` is on."""

import os

from opentelemetry import propagate, trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from earpiece.records import Record
from earpiece.routes import ROUTES

_ATTRIBUTES = {
    "status": "http.response.status_code",
    "error": "error.type",
    "model": "gen_ai.request.model",
    "prompt_tokens": "gen_ai.usage.input_tokens",
    "completion_tokens": "gen_ai.usage.output_tokens",
    **{
        name: f"earpiece.{name}"
        for name in ("request_id", "run", "task", "upstream", "audio_seconds", "chunks", "changes")
    },
}
# OpenTelemetry's names, where they differ from ours.
_PROVIDERS = {"azure": "azure.ai.openai", "gemini": "gcp.gemini", "mistral": "mistral_ai"}


class Traces:
    """Starts and ends the requests' spans, and exports them."""

    def __init__(self) -> None:
        service = {"service.name": os.environ.get("OTEL_SERVICE_NAME", "earpiece")}
        self._provider = TracerProvider(resource=Resource.create(service))
        self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        self._tracer = self._provider.get_tracer("earpiece")

    def start(self, route: str, passed_headers: dict[str, str]) -> trace.Span:
        """Continues the client's trace, and makes the new span the upstream's parent."""
        parent = propagate.extract(passed_headers)
        span = self._tracer.start_span(route, parent, trace.SpanKind.SERVER)
        span.set_attribute("gen_ai.operation.name", ROUTES[route].operation or route)
        propagate.inject(passed_headers, trace.set_span_in_context(span))
        return span

    def end(self, span: trace.Span, record: Record, provider: str | None) -> None:
        if provider:
            span.set_attribute("gen_ai.provider.name", _PROVIDERS.get(provider, provider))
        for field, attribute in _ATTRIBUTES.items():
            if (value := getattr(record, field)) is not None:
                span.set_attribute(attribute, value)
        if record.status >= 500:
            span.set_status(trace.StatusCode.ERROR)
        span.end()

    def close(self) -> None:
        self._provider.shutdown()
