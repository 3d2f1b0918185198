"""Events for Sentry. They are built here field by field, on a client with no integrations, so nothing else gets in."""

import logging
import os
import time
from importlib.metadata import version
from typing import Any

import sentry_sdk
from sentry_sdk.utils import BadDsn, Dsn

from planward.contracts.errors import PlanwardError
from planward.contracts.values import Json
from planward.machine.ports import Call, Outcome
from planward.machine.tool_spec import name_of
from planward.machine.transaction import Transaction
from planward.observe import logs, tracebacks
from planward.observe.observer import CLOSE_TIMEOUT, Observer, WhenReturned

_NO_FAILURES = ("approval", "question")
_QUIET = 60  # seconds before an error that maintenance meets each time is sent again


def check(dsn: str) -> None:
    try:
        Dsn(dsn)
    except (BadDsn, ValueError):  # whose message may quote the key
        raise PlanwardError("invalid_config", "SENTRY_DSN must look like https://KEY@HOST/PROJECT_ID.") from None


class Reporting(Observer):
    def __init__(self, dsn: str) -> None:
        # It is not the global client, which a module may set up as it likes.
        self._client = sentry_sdk.Client(
            dsn,
            release=os.environ.get("SENTRY_RELEASE") or f"planward@{version('planward')}",
            default_integrations=False,
            auto_enabling_integrations=False,
            attach_stacktrace=False,
            auto_session_tracking=False,
            enable_backpressure_handling=False,
            transport_queue_size=1000,
        )
        self._own_errors = _OwnErrors(self)
        logging.getLogger("planward").addHandler(self._own_errors)

    def calling(self, call: Call) -> WhenReturned:
        def returned(outcome: Outcome) -> None:
            if outcome.cause is not None:
                tool = name_of(call.intent.tool)
                ids = {"plan_id": call.plan_id, "step_id": call.step_id, "correlation_id": call.correlation_id}
                tags = ids | {"tenant": call.tenant, "tool": tool, "kind": outcome.kind, "attempt": call.intent.attempt}
                self.send("tool_error", f"{tool} raised unexpectedly", tags, outcome.cause)

        return returned

    def committed(self, tx: Transaction) -> None:
        for escalation in tx.escalations:
            if escalation.reason not in _NO_FAILURES:
                tags = escalation.model_dump(include={*logs.IDS, "escalation_id", "reason"})
                tags["kind"] = escalation.error.kind if escalation.error else escalation.reason
                title = f"{escalation.tool or 'A plan'} needs a person: {escalation.reason} ({tags['kind']})"
                self.send("escalated", title, tags)

    def noticed(self, action: str, fields: dict[str, Json]) -> None:
        if action == "dead_letter":
            self.send("escalated", f"A message cannot become a plan ({fields['kind']})", fields | {"reason": action})
        elif action == "store_rewound":
            self.send("escalated", "The store has gone backwards", fields | {"reason": action})
        elif action == "plan_stuck":
            self.send("escalated", "Planward cannot go on with a plan", fields | {"reason": action})
        elif action == "schedule_skipped":
            self.send("escalated", "A scheduled run was skipped", fields | {"reason": action})

    def close(self) -> None:
        logging.getLogger("planward").removeHandler(self._own_errors)
        self._client.close(CLOSE_TIMEOUT)

    def send(self, action: str, title: str, tags: dict[str, Json], error: BaseException | None = None) -> None:
        event: Any = {
            "level": "error",
            "message": title,
            "fingerprint": [action, tags.get("tool") or tags.get("place") or "", tags["kind"]],
            "tags": {name: _tag(value) for name, value in (tags | {"action": action}).items() if value is not None},
        }
        if error is not None:
            event["exception"] = {"values": [_exception(raised, title) for raised in tracebacks.chain(error)]}
        self._client.capture_event(event)


class _OwnErrors(logging.Handler):
    """Whatever catches an unexpected error in Planward logs it with its exception."""

    def __init__(self, reporting: Reporting) -> None:
        super().__init__(logging.ERROR)
        self._reporting, self._pid = reporting, os.getpid()
        self._quiet_until: dict[tuple[str, str], float] = {}

    def emit(self, record: logging.LogRecord) -> None:
        error = record.exc_info[1] if record.exc_info else None
        if error is None or os.getpid() != self._pid:  # a prefork child inherits its parent's handler
            return
        kind, frames = tracebacks.chain(error)[-1]
        place = f"{frames[-1].module}.{frames[-1].function}" if frames else record.name
        ids = {name: getattr(record, name) for name in logs.IDS if hasattr(record, name)}
        if not ids:
            if time.monotonic() < self._quiet_until.get((place, kind), 0):
                return
            self._quiet_until[place, kind] = time.monotonic() + _QUIET
        action = getattr(record, "action", "internal_error")
        self._reporting.send(action, f"{kind} in {place}", ids | {"kind": kind, "place": place}, error)


def _exception(raised: tracebacks.Raised, title: str) -> dict[str, Json]:
    frames = [
        {"filename": frame.path, "lineno": frame.line, "function": frame.function, "module": frame.module}
        for frame in raised.frames
    ]
    return {"type": raised.type, "value": title, "stacktrace": {"frames": frames}}


def _tag(value: Json) -> str:
    """Sentry drops a tag that is longer, or has several lines."""
    return " ".join(str(value).splitlines())[:200]
