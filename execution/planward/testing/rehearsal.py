"""One rehearsal: a configuration whose tools are stubs, a store of its own, and the loop that drives its plans."""

import itertools
import tempfile
from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import replace
from datetime import timedelta
from functools import cache
from pathlib import Path
from typing import Any, Self, get_args

from planward.blobs.stores import TemporaryFolder
from planward.client import Client
from planward.client.local_files import Source, opened
from planward.contracts import callbacks
from planward.contracts.durations import parse_duration
from planward.contracts.errors import PlanwardError, did_you_mean, quoted
from planward.contracts.files import File
from planward.contracts.messages import AT_REST, StateSnapshot
from planward.contracts.plan import ExecutionPlan, with_tenant
from planward.contracts.storage import Durability
from planward.loader import read_documents
from planward.machine.escalations import OFFERED, require_reason
from planward.machine.plan.review import Decision
from planward.observe.observer import Observer
from planward.settings import load_config
from planward.store.redis import embedded, queries, timers, workers
from planward.store.redis.connection import Connection
from planward.testing.stubs import Crash, Fault, FaultyRunner, Stubs, as_model_reply, require_fit
from planward.tools.declaration import Tool
from planward.tools.procedures import ProcedureTool
from planward.worker.executor import Executor

_databases = itertools.cycle(range(16))
_NO_SERVER = "https://rehearsal.invalid"  # so that a `real` tool can send no provider to the real one


@cache
def _server() -> tuple[embedded.StoreServer, tempfile.TemporaryDirectory[str]]:
    """One for the whole process, and never the user's own, whatever the environment says."""
    folder = tempfile.TemporaryDirectory(prefix="planward-")
    return embedded.StoreServer(folder=Path(folder.name)), folder


class Rehearsal:
    """Runs plans in this thread. No real tool is called unless `real` names it, and no secret is needed.

    A tool with no `stub` gives a reply that is made up from its output contract.
    """

    def __init__(self, config: str | Path | None = None) -> None:
        self._stubs = Stubs()
        loaded = load_config(config, secrets=False, stand_in=self._stubs.stand_in)
        self._gate = loaded.gate
        authorization = self._gate.authorization
        authorization.controls = authorization.controls.model_copy(update={"public_url": _NO_SERVER})
        url = f"{_server()[0].url}?db={next(_databases)}"
        settings = loaded.settings.model_copy(update={"durability": Durability()})
        self._caller = FaultyRunner(self._gate)
        with closing(Connection(url, timeout=10)) as connection:  # first, or the executor would see a loss in it
            embedded.empty(connection)
        self._blobs = TemporaryFolder()
        self._executor = Executor(
            replace(loaded, settings=settings), url, Observer(), self._caller, alone=True, blobs=self._blobs
        )
        self._connection = self._executor.connection
        workers.publish_limits(self._connection, settings.limits)
        self._reviews: list[tuple[str, str | None, Decision]] = []
        self._plan_id: str | None = None
        self.client = Client(url)
        """For signals, holds, rollbacks and looking. Call `proceed` afterwards."""
        self._service = self.client._service
        self._service.blobs = self._blobs
        self._service.stored.archive = None  # never the user's own, whatever the environment says

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self.client.close()
        self._executor.close()

    @property
    def elapsed(self) -> timedelta:
        """How far the clock has jumped."""
        return timedelta(seconds=self._connection.skew)

    def stub(self, tool: str, *replies: Any) -> None:
        """Give the tool's next calls these replies; the last one repeats.

        Each is an output, which must fit the tool's contract, an exception to raise, a function `(args, ctx)`,
        or `...` for one that is made up.
        """
        declared = self._tool(tool)
        if f"{tool}@1" in self._gate.registry.models:
            replies = tuple(map(as_model_reply, replies))
        for reply in replies:
            if isinstance(reply, type):
                raise PlanwardError("invalid_input", f"Give the stub of {tool} an instance: {reply.__name__}(…).")
            if not (reply is ... or callable(reply) or isinstance(reply, BaseException)):
                require_fit(declared, reply, "The stub's reply", self._gate.limits())
        self._stubs.set_real(declared.name, False)
        self._stubs.replies[declared.name] = list(replies)

    def real(self, *tools: str) -> None:
        """Call these tools themselves, with all their effects."""
        for tool in list(map(self._tool, tools)):
            self._stubs.set_real(tool.name, True)

    def fault(self, tool: str, *faults: Fault | None) -> None:
        """Spoil the tool's next calls; None spares one. In a `crash` the worker dies after the call is made."""
        for fault in faults:
            if fault is not None and fault not in get_args(Fault):
                raise PlanwardError(
                    "invalid_input", f"The faults are {', '.join(get_args(Fault))}, and not {quoted(fault)}."
                )
        self._caller.faults[self._tool(tool).name] += faults

    def review(self, reason: str, action: str, *, step: str | None = None, **details: Any) -> None:
        """Answer the next escalation with this reason, once. `details` are `args`, `output`, `answer` and `note`."""
        require_reason(reason)
        decision = Decision(action, "rehearsal", **details)
        decision.check(reason, OFFERED[reason])
        self._reviews.append((reason, step, decision))

    def call_back(self, url: str, data: Any = None) -> None:
        """Post to a `${callbacks.NAME}` URL, as its provider would: from a stub's function, or before `proceed`."""
        self._service.call_back(url.rpartition(callbacks.PATH)[2].partition("?")[0], data)

    def upload(
        self, source: Source, *, name: str | None = None, principal: str | None = None, tenant: str | None = None
    ) -> File:
        """As a client's `upload`, for the plans that are run with this principal and tenant."""
        with opened(source, name) as (content, name):
            return self._service.files(principal, tenant).save(content, name)

    def calls(self, tool: str | None = None) -> list[Any]:
        """The arguments of each call that reached the tool. With no tool, the name of each that was called."""
        if tool is None:
            return [name for name, _ in self._caller.calls]
        wanted = self._tool(tool).name
        return [args for name, args in self._caller.calls if name == wanted]

    def run(
        self,
        plan: ExecutionPlan | Mapping[str, Any] | str | Path,
        *,
        principal: str | None = None,
        tenant: str | None = None,
        signals: Mapping[str, Any] | None = None,
        duration: timedelta | float | str | None = None,
    ) -> StateSnapshot:
        """Submit a plan, or the one in a file, send it `signals`, and `proceed`."""
        known = {identified.principal: signer for signer, identified in self._gate.authorization.signers.items()}
        if principal is not None and principal not in known:
            raise PlanwardError(
                "invalid_input", f"There is no principal {quoted(principal)}.{did_you_mean(principal, known)}"
            )
        self._service.signer = principal and known[principal]
        data = _only_plan(plan) if isinstance(plan, str | Path) else plan
        if tenant is not None:
            fields = data.content() | {"plan_id": data.plan_id} if isinstance(data, ExecutionPlan) else data
            data = with_tenant(dict(fields) if isinstance(fields, Mapping) else fields, tenant)
        self._plan_id = self.client.submit(data)
        for name, data in (signals or {}).items():
            self.client.signal(self._plan_id, name, data)
        return self.proceed(duration)

    def proceed(self, duration: timedelta | float | str | None = None) -> StateSnapshot:
        """Go on until the last plan has ended or waits for a person or a signal, or else for just this long."""
        if self._plan_id is None:
            raise PlanwardError("invalid_input", "Run a plan first.")
        end = self._connection.now() + (float("inf") if duration is None else parse_duration(duration).total_seconds())
        while True:
            if self._work() or self._apply_a_review():
                continue
            at_rest = queries.status(self._connection, self._plan_id) in AT_REST
            due = queries.load(self._connection).first_timer
            until = min(end, due or end)
            if duration is None and (at_rest or not due):
                break
            self._connection.skew += max(0, until - self._connection.now()) + 0.001
            self._service.skew_clock(self._connection.skew)
            if until == end:
                break
        return self.client.status(self._plan_id)

    def _work(self) -> bool:
        """Act on one timer that is due, in place of maintenance and a worker."""
        if not (ready := timers.next_ready(self._connection)):
            return False
        with suppress(Crash):
            self._executor.run_inline(*ready)
        if self._stubs.trouble:
            raise self._stubs.trouble
        return True

    def _apply_a_review(self) -> bool:
        for escalation in self.client.escalations() if self._reviews else ():
            for position, (reason, step, decision) in enumerate(self._reviews):
                if reason == escalation.reason and step in (None, escalation.step_id):
                    del self._reviews[position]
                    details = {name: getattr(decision, name) for name in ("by", "note", "args", "output", "answer")}
                    self.client.resolve(escalation.escalation_id, decision.action, **details)
                    return True
        return False

    def _tool(self, name: str) -> Tool:
        if entry := self._gate.registry.find(name) or self._gate.registry.models.get(f"{name}@1"):
            if isinstance(entry.tool, ProcedureTool):
                inner = ", ".join(dict.fromkeys(entry.tool.tools_called())) or "none"
                message = f"{name} is a procedure, and a rehearsal runs its steps. Name the tools that it calls"
                raise PlanwardError("invalid_input", f"{message}: {inner}.")
            return entry.tool
        raise PlanwardError("invalid_input", self._gate.registry.not_found(name))


def _only_plan(path: str | Path) -> Any:
    documents = read_documents(path, "invalid_plan")
    if len(documents) != 1:
        raise PlanwardError("invalid_plan", f"{path} has {len(documents)} plans, and a rehearsal runs one at a time.")
    return documents[0].data
