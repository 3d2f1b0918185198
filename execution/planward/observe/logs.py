"""A worker's log. Whatever writes to it, a line is JSON, or on a terminal text with no control codes."""

import json
import logging
import os
import sys
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import Any

import structlog
from structlog.typing import EventDict

from planward.contracts import callbacks
from planward.contracts.errors import PlanwardError
from planward.contracts.values import Json
from planward.observe import tracebacks
from planward.observe.log_writer import LogWriter
from planward.tools.credentials import redact_in_call

Line = dict[str, Json]

IDS = ("plan_id", "step_id", "correlation_id", "tenant", "tool")
_STDERR = 2  # sys.stderr itself is turned into lines of this log

# The ids of the call that this thread or task is making, for what a tool logs or prints.
call_ids: ContextVar[Line | None] = ContextVar("call_ids", default=None)


class Output(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.redact: Callable[[Json], Json] = lambda value: value
        self._writer: LogWriter | None = None
        self.direct(_STDERR)

    def direct(self, descriptor: int) -> None:
        self.flush()
        self._descriptor, self._writer = descriptor, None
        self._render = _for_people() if os.isatty(descriptor) else _for_programs()
        self.setFormatter(structlog.stdlib.ProcessorFormatter(processors=[self._as_line, self._render]))

    def write(self, lines: list[Line]) -> None:
        """The way in for a step's own lines, which would cost several times as much as log records."""
        self._send("".join([f"{self._render(None, '', line)}\n" for line in lines]))

    def emit(self, record: logging.LogRecord) -> None:
        try:
            text = self.format(record)
        except Exception as error:  # logging's own report of this would print the record's arguments
            message = f"A line from {record.pathname}:{record.lineno} cannot be written: {type(error).__name__}."
            self.write([line(record.created, "error", "log", logger=record.name, message=message)])
        else:
            self._send(f"{text}\n")

    def flush(self) -> None:
        """Python calls this at an ordinary exit."""
        if self._writer:
            self._writer.flush()

    def forget_writer(self) -> None:
        """For a forked child, which has no writer's thread, and must not repeat its parent's lines."""
        self._writer = None

    def _as_line(self, _: object, level: str, fields: EventDict) -> Line:
        record: logging.LogRecord = fields["_record"]
        made = line(record.created, record.levelname.lower(), getattr(record, "action", "log"), logger=record.name)
        made |= (call_ids.get() or {}) | {name: getattr(record, name) for name in IDS if hasattr(record, name)}
        made["message"] = str(fields.pop("event", ""))
        if error := _exception_in(fields.pop("exc_info", None)):
            whole = logging.getLogger("planward").isEnabledFor(logging.DEBUG)
            made["exception"] = "".join(traceback.format_exception(error)) if whole else tracebacks.spelled(error)
        for name, value in fields.items():  # those of a tool that uses structlog
            if not name.startswith("_"):
                made.setdefault(name, value if isinstance(value, str | int | None) else str(value))
        if own := redact_in_call.get():
            made = own(made)
        return {name: self.redact(value) for name, value in made.items()}

    def _send(self, text: str) -> None:
        data = callbacks.hidden_in(text).encode(errors="backslashreplace")
        assert self.lock
        with self.lock, suppress(RuntimeError):  # no thread can be started
            self._writer = self._writer or LogWriter(self._descriptor, self._say_dropped)
            self._writer.put(data)

    def _say_dropped(self, count: int) -> bytes:
        message = f"{count:,} lines were dropped while the log could not be written."
        made = line(time.time(), "warning", "log_dropped", lines=count, message=message)
        return f"{self._render(None, '', made)}\n".encode()


def line(at: float, level: str, action: str, /, **fields: Json) -> Line:
    return {"timestamp": timestamp(at), "level": level, "action": action, **fields}


def timestamp(at: float) -> str:
    return datetime.fromtimestamp(at, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def set_up(level: int, path: str | None = None) -> None:
    """Take in the standard library's logs, warnings, and structlog unless a module has configured it."""
    if path:
        try:
            output.direct(os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o644))
        except OSError as error:
            raise PlanwardError("cannot_start", f"The log cannot be written to {path}: {error.strerror}.") from None
    root = logging.getLogger()
    others = [handler for handler in root.handlers if type(handler) not in (logging.StreamHandler, Output)]
    root.handlers = [output, *others]
    root.setLevel(level)
    logging.captureWarnings(True)
    if not structlog.is_configured():  # by default it prints tracebacks with their locals
        structlog.configure(
            [structlog.contextvars.merge_contextvars, structlog.stdlib.ProcessorFormatter.wrap_for_formatter],
            wrapper_class=structlog.stdlib.BoundLogger,
            logger_factory=structlog.stdlib.LoggerFactory(),
        )


def _exception_in(exc_info: Any) -> BaseException | None:
    found = sys.exception() if exc_info is True else exc_info[1] if isinstance(exc_info, tuple) else exc_info
    return found if isinstance(found, BaseException) else None


def _for_programs() -> Callable[..., Any]:
    encode = json.JSONEncoder(check_circular=False).encode  # json.dumps would make an encoder for each line
    return structlog.processors.JSONRenderer(lambda fields, **_: encode(fields))


def _for_people() -> Callable[..., Any]:
    console = structlog.dev.ConsoleRenderer(
        colors=not os.environ.get("NO_COLOR"), event_key="action", pad_event_to=16, sort_keys=False
    )

    def render(logger: object, level: str, fields: Line) -> str:
        below = str(fields.pop("exception", "")).splitlines()
        shown = {_printable(name): _printable(value) for name, value in fields.items()}
        return "\n    ".join([console(logger, level, shown), *map(_printable, below)])

    return render


def _printable(value: Json) -> Json:
    if not isinstance(value, str) or value.isprintable():
        return value
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in value)


output = Output()
os.register_at_fork(after_in_child=output.forget_writer)
