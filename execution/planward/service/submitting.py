"""Submitting plans, and single calls."""

import uuid
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from planward import calls, traceparent
from planward.contracts.errors import PlanwardError
from planward.contracts.messages import CallResult, ToolInfo
from planward.contracts.plan import ExecutionPlan
from planward.contracts.soundness import parse_plan, unsound
from planward.contracts.values import digest
from planward.machine import events as e
from planward.machine.tool_spec import Listing, to_call
from planward.service.reading import Reading
from planward.store.redis import clients, workers


class Submitting(Reading):
    def submit(self, plan: ExecutionPlan | Mapping[str, Any]) -> str:
        """Store a plan and return its id. Submitting the same plan again changes nothing."""
        checked = parse_plan(dict(plan) if isinstance(plan, Mapping) else plan, unsound, limits=self.limits())
        return self.submit_checked(checked, self.signer, traceparent.current())[0]

    def submit_checked(
        self, plan: ExecutionPlan, signer: str | None, trace: str | None, identity: e.Identified | None = None
    ) -> tuple[str, bool]:
        """Store a plan that `parse_plan` has passed. Returns its id, and whether it is new."""
        plan_id, is_named = plan.plan_id or str(uuid.uuid4()), bool(plan.plan_id)
        return plan_id, self._journal.submit(plan_id, plan, signer, trace=trace, known=identity, is_named=is_named)

    def id_for_run(self, plan: ExecutionPlan) -> str:
        """The id under which `planward run` submits a plan. One with no id keeps the same one until `end_run`."""
        return plan.plan_id or clients.begin_run(self._connection, digest(plan.content()), str(uuid.uuid4()))

    def end_run(self, plan: ExecutionPlan) -> None:
        clients.end_run(self._connection, digest(plan.content()))

    def call(
        self,
        tool: str,
        args: Mapping[str, Any] | None = None,
        *,
        scope: str | None = None,
        key: str | None = None,
        tenant: str | None = None,
        wait: calls.Wait = 30,
    ) -> CallResult:
        """Call one tool, and wait until that has ended or needs a person. A repeat gets the first call's result."""
        deadline = calls.deadline_of(wait)
        request = calls.CallRequest(tool, args, scope, key, tenant=tenant)
        stored = calls.store(self, self._journal, request, self._caller())
        return stored if isinstance(stored, CallResult) else self._following(stored, deadline).result()

    async def call_async(
        self,
        tool: str,
        args: Mapping[str, Any] | None = None,
        *,
        scope: str | None = None,
        key: str | None = None,
        tenant: str | None = None,
        wait: calls.Wait = 30,
    ) -> CallResult:
        """Call one tool, and wait until that has ended or needs a person. A repeat gets the first call's result."""
        return await self.call_for(self._caller(), calls.CallRequest(tool, args, scope, key, tenant=tenant), wait)

    async def call_for(self, caller: calls.Caller, request: calls.CallRequest, wait: calls.Wait) -> CallResult:
        plan_id = request.plan_id or str(uuid.uuid4())
        store = partial(calls.store, self, self._journal, request._replace(plan_id=plan_id), caller)
        return await self._following(plan_id, calls.deadline_of(wait)).result_async(store)

    def call_result(self, plan_id: str, *, wait: calls.Wait = 0) -> CallResult:
        """Where a call stands. Unlike `call`, it waits on if the call is with a person already."""
        return self._following(plan_id, calls.deadline_of(wait), is_patient=True).result()

    async def call_result_async(
        self, plan_id: str, *, wait: calls.Wait = 0, check: Callable[[], None] | None = None
    ) -> CallResult:
        """As `call_result`. `check` is run first, in a thread, and refuses by raising."""
        return await self._following(plan_id, calls.deadline_of(wait), is_patient=True).result_async(check)

    def tools(self) -> list[ToolInfo]:
        """Those that the token's principal may call, each in the version that its name means."""
        return [tool.info(pin) for pin, tool in self.tools_to_call().items()]

    def tools_to_call(self, worker: workers.Member | None = None) -> dict[str, Listing]:
        """By `name@version`, of one worker or of all."""
        if not (catalog := workers.catalog(self._connection, [worker] if worker else None).tools):
            raise PlanwardError("not_found", "No worker has published its tools. Start one.")
        identity = self._connection.principal_of(self.signer)
        if not identity and all(tool.principals is not None for tool in catalog.values()):
            raise PlanwardError("unauthenticated", "The workers have principals, and the token is none of theirs.")
        return to_call(catalog, identity.principal if identity else None)

    def _caller(self) -> calls.Caller:
        return calls.Caller(self.signer, trace=traceparent.current())

    def _following(self, plan_id: str, deadline: float, is_patient: bool = False) -> calls.Following:
        return calls.Following(self, self._journal, plan_id, deadline, is_patient)
