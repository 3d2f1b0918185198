"""Whether plans are traced, and where to. OpenTelemetry is an extra, so it is imported only on demand."""

import os
import sys
from importlib.metadata import entry_points
from typing import Any

from planward.contracts.errors import PlanwardError, did_you_mean, quoted
from planward.extras import how_to_add
from planward.machine.ports import Call
from planward.observe.observer import Observer, WhenReturned
from planward.store.redis.journals import Journals
from planward.tools.declaration import traceparent_of_call

_OTLP = {"http/protobuf": "otlp_proto_http", "grpc": "otlp_proto_grpc"}
_ADD_GRPC = "Add it: pip install opentelemetry-exporter-otlp-proto-grpc"
_OR_NOT = "To run without traces, set OTEL_SDK_DISABLED=true."


class Relaying(Observer):
    """A worker that records no spans still passes the submitter's context on, so that its trace stays whole."""

    def calling(self, call: Call) -> WhenReturned | None:
        if call.trace is None:
            return None
        token = traceparent_of_call.set(call.trace)
        return lambda _: traceparent_of_call.reset(token)


def set_up() -> None:
    """Make the provider that the environment asks for, unless a module has set its own."""
    if _is_disabled() or _has_provider() or not (names := _exporters()):
        return
    try:
        from opentelemetry import trace
        from opentelemetry.sdk.resources import Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor
    except ImportError:
        message = f"OTEL_ variables ask for traces, which need OpenTelemetry. {how_to_add('opentelemetry')}\n{_OR_NOT}"
        raise PlanwardError("missing_extra", message) from None
    try:
        resource = Resource.create()
        if str(resource.attributes.get("service.name")).startswith("unknown_service"):
            resource = resource.merge(Resource({"service.name": "planward"}))
        provider = TracerProvider(resource=resource, shutdown_on_exit=False)  # which would wait for a dead collector
        for name in names:
            provider.add_span_processor(BatchSpanProcessor(_exporter(name)))
    except ValueError as error:
        raise PlanwardError("invalid_config", f"An OTEL_ variable is wrong: {error}") from None
    trace.set_tracer_provider(provider)


def observer(connection: Journals) -> Observer:
    if _is_disabled() or not _has_provider():
        return Relaying()
    from planward.observe.spans import Tracing

    return Tracing(connection)


def _is_disabled() -> bool:
    return _setting("OTEL_SDK_DISABLED") == "true"


def _has_provider() -> bool:
    trace = sys.modules.get("opentelemetry.trace")
    return bool(trace and not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider))


def _exporters() -> list[str]:
    has_endpoint = _setting("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT")
    names = _setting("OTEL_TRACES_EXPORTER") or ("otlp" if has_endpoint else "none")
    return [name for name in names.replace(",", " ").split() if name != "none"]


def _exporter(name: str) -> Any:
    if name == "otlp":
        protocol = _setting("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "OTEL_EXPORTER_OTLP_PROTOCOL") or "http/protobuf"
        if protocol not in _OTLP:
            raise ValueError(f"The protocol {quoted(protocol)} is neither http/protobuf nor grpc.")
        name = _OTLP[protocol]
    installed = entry_points(group="opentelemetry_traces_exporter")
    if name in installed.names:
        return installed[name].load()()
    if name in _OTLP.values():
        remedy = how_to_add("opentelemetry") if name == "otlp_proto_http" else _ADD_GRPC
        raise PlanwardError("missing_extra", f"The trace exporter {name} is not installed. {remedy}\n{_OR_NOT}")
    raise ValueError(f"No trace exporter {quoted(name)} is installed.{did_you_mean(name, {'otlp', *installed.names})}")


def _setting(*names: str) -> str:
    """The first of these variables that is set."""
    return next(filter(None, (os.environ.get(name, "").strip().lower() for name in names)), "")
