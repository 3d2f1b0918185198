"""What stands in for the tools in a rehearsal, and what goes wrong with their calls."""

from collections import defaultdict
from concurrent.futures import Future
from copy import copy
from functools import partial, wraps
from typing import Any, Literal

from planward.contracts.errors import PlanwardError
from planward.contracts.files import files_in
from planward.contracts.limits import DEFAULT_LIMITS, Limits
from planward.contracts.references import as_text
from planward.machine.ports import Call, Outcome
from planward.machine.tool_spec import name_of
from planward.testing import samples
from planward.tools.declaration import Tool, ToolContext
from planward.tools.gate import Gate
from planward.tools.replies import judge_reply
from planward.worker.runner import Runner, Work

Fault = Literal["lost_request", "lost_reply", "crash"]


class Crash(BaseException):
    """Unwinds a worker's step without recording anything, as its death would."""


class Stubs:
    def __init__(self) -> None:
        self.replies: dict[str, list[Any]] = {}
        self._real: set[str] = set()
        self._doubles: dict[str, list[tuple[Tool, Tool]]] = defaultdict(list)  # each version, with its original
        self.trouble: BaseException | None = None  # the test's own mistake, which must not pass for a tool's error

    def stand_in(self, tool: Tool) -> Tool:
        double = copy(tool)
        double.call = wraps(tool.call)(partial(self._answer, tool))  # `check` reads its annotations
        double.credentials, double._takes_files = None, False
        self._doubles[tool.name].append((double, tool))
        return double

    def set_real(self, name: str, is_real: bool) -> None:
        """Only a real tool's resolver is asked for credentials, and only its files need exist."""
        (self._real.add if is_real else self._real.discard)(name)
        for double, tool in self._doubles[name]:
            double.credentials = tool.credentials if is_real else None
            double._takes_files = is_real and tool._takes_files

    def _answer(self, tool: Tool, args: Any, ctx: ToolContext) -> Any:
        if tool.name in self._real:
            return tool.call(args, ctx)
        replies = self.replies.get(tool.name) or [...]
        reply = replies.pop(0) if replies[1:] else replies[0]
        if isinstance(reply, BaseException):
            raise reply
        try:
            if reply is ... and ":" in tool.name:
                raise PlanwardError("invalid_input", f"An agent step asks {tool.name}. Stub it with what it replies.")
            if reply is ...:
                made_up = samples.sample(tool.output.json_schema()) if tool.output else {}
                if samples.FILE in files_in(made_up):  # a real tool may open it
                    ctx.save(samples.CONTENT, samples.FILE.name)
                return require_fit(tool, made_up, "A made-up reply")
            return reply(args, ctx) if callable(reply) else reply
        except (AssertionError, PlanwardError) as error:
            self.trouble = error
            raise


def as_model_reply(reply: Any) -> Any:
    """A model's stub is given as what it writes: text, or a decision such as `{"finish": True}`."""
    if not isinstance(reply, str | dict):
        return reply
    return {"text": as_text(reply), "calls": [], "stop": "done", "tokens": 0}


def require_fit(tool: Tool, reply: Any, what: str, limits: Limits = DEFAULT_LIMITS) -> Any:
    if (outcome := judge_reply(tool, reply, limits)).kind != "success":
        raise PlanwardError(
            "invalid_input", f"{what} does not fit {tool.name}: {outcome.message} Stub it with one that does."
        )
    return reply


class FaultyRunner(Runner):
    def __init__(self, gate: Gate) -> None:
        super().__init__(gate)
        self.faults: dict[str, list[Fault | None]] = defaultdict(list)
        self.calls: list[tuple[str, Any]] = []  # those that reached their tool

    def call(self, call: Call, send_by: float) -> Work[tuple[Outcome, Future[Outcome] | None]]:
        name = name_of(call.intent.tool)
        fault = self.faults[name].pop(0) if self.faults[name] else None
        if fault != "lost_request":
            self.calls.append((name, call.args))
            answered = yield from super().call(call, float("inf"))
            if fault is None:
                return answered
        if fault == "crash":
            raise Crash
        return Outcome("error", message="The connection was lost."), None
