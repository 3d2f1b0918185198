"""The W3C trace context that a plan is submitted in."""

import re
import sys

_FORMAT = re.compile(r"00-(?!0{32})[0-9a-f]{32}-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}")


def valid(text: object) -> str | None:
    """The text, if it is a `traceparent`. A bad one is no reason to refuse a plan: it starts a trace of its own."""
    return text if isinstance(text, str) and _FORMAT.fullmatch(text) else None


def current() -> str | None:
    """That of the current span. A program that has not imported OpenTelemetry has none, and is spared the import."""
    if "opentelemetry.trace" not in sys.modules:
        return None
    from opentelemetry import trace

    span = trace.get_current_span().get_span_context()
    return valid(f"00-{span.trace_id:032x}-{span.span_id:016x}-{span.trace_flags:02x}")
