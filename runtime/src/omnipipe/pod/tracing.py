"""OpenTelemetry spans, exported when the OTEL_EXPORTER_OTLP_* variables name a collector."""

import os
from contextlib import AbstractContextManager, nullcontext

from opentelemetry import trace
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

tracer = trace.get_tracer("omnipipe")
_propagator = TraceContextTextMapPropagator()


def configure(tier: str) -> None:
    if not any(os.environ.get(f"OTEL_EXPORTER_OTLP_{name}ENDPOINT") for name in ("", "TRACES_")):
        return
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    name = os.environ.get("OTEL_SERVICE_NAME", f"omnipipe-{tier}")
    provider = TracerProvider(resource=Resource.create({"service.name": name}))
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    trace.set_tracer_provider(provider)


def child_span(name: str) -> AbstractContextManager[object]:
    if not trace.get_current_span().is_recording():
        return nullcontext()
    # An error's text can quote the request, which stays out of traces.
    return tracer.start_as_current_span(name, record_exception=False, set_status_on_exception=False)


def traceparent() -> str:
    """The current span as a W3C `traceparent`, or nothing."""
    carrier: dict[str, str] = {}
    _propagator.inject(carrier)
    return carrier.get("traceparent", "")


def server_span(name: str, parent: str) -> AbstractContextManager[trace.Span]:
    """The span of one request in this tier, under the given `traceparent`."""
    context = _propagator.extract({"traceparent": parent})
    return tracer.start_as_current_span(
        name, context, trace.SpanKind.SERVER, record_exception=False, set_status_on_exception=False
    )
