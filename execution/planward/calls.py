"""Single calls, as their caller sees them: storing one, and following it to the plan that has its result."""

import asyncio
import time
import uuid
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from datetime import timedelta
from typing import TYPE_CHECKING, Any, NamedTuple

from planward.contracts.commands import duration_given, require_tenant
from planward.contracts.errors import PlanwardError, quoted
from planward.contracts.limits import Limits
from planward.contracts.messages import CallResult, Error
from planward.contracts.plan import ExecutionPlan
from planward.contracts.references import map_texts
from planward.contracts.soundness import parse_plan
from planward.contracts.values import digest, is_unicode
from planward.machine import call_result
from planward.machine import events as e
from planward.machine.effects import repeats, rewinds
from planward.machine.job import CALL
from planward.machine.state import PlanState
from planward.machine.transaction import Transaction
from planward.store.interface import Tombstone
from planward.store.journal import Journal

if TYPE_CHECKING:
    from planward.service.reading import Reading

_LONGEST_NAME = 500  # characters, of a scope or a key

Wait = float | timedelta | None


class Caller(NamedTuple):
    signer: str | None
    identity: e.Identified | None = None
    trace: str | None = None


class CallRequest(NamedTuple):
    """With a `plan_id` it can be sent again, and is then the same call and no repeat of itself."""

    tool: str
    args: Mapping[str, Any] | None = None
    scope: str | None = None
    key: str | None = None
    plan_id: str | None = None
    tenant: str | None = None


def plan_of(request: CallRequest, limits: Limits) -> ExecutionPlan | CallResult:
    """The call as a plan, or its result if it is no JSON or too large to be one."""
    for name, text in (("scope", request.scope), ("key", request.key)):
        if text is not None and not (isinstance(text, str) and 0 < len(text) <= _LONGEST_NAME and is_unicode(text)):
            raise PlanwardError("invalid_input", f"A {name} is text of 1 to {_LONGEST_NAME} characters.")
    require_tenant(request.tenant)  # the application's fault, which its model could do nothing about
    args = {} if request.args is None else dict(request.args) if isinstance(request.args, Mapping) else request.args
    data = {"steps": [{"id": CALL, "tool": request.tool, "args": args}], "correlation_id": request.scope}
    try:
        plan = parse_plan(data | {"tenant": request.tenant}, limits=limits)
    except PlanwardError as error:
        if error.code not in ("invalid_plan", "too_large"):
            raise
        return refusal(error)
    [step] = plan.steps
    literal = step.model_copy(update={"args": map_texts(step.args, lambda text: text.replace("${", "$${"))})
    return plan.model_copy(update={"steps": [literal]})


def refusal(error: PlanwardError) -> CallResult:
    return call_result.refusal(Error(kind=error.code, message=error.message))


def store(service: "Reading", journal: Journal, request: CallRequest, caller: Caller) -> str | CallResult:
    """The id of the call's plan, or the result if it cannot have one."""
    if isinstance(plan := plan_of(request, service.limits()), CallResult):
        return plan
    plan_id, called = request.plan_id or str(uuid.uuid4()), e.Called(request.scope, request.key)
    try:
        if journal.has_call(plan_id, plan, caller.signer, called):  # as when a wait is continued
            return plan_id
        is_new = journal.submit(plan_id, plan, caller.signer, trace=caller.trace, known=caller.identity, called=called)
    except PlanwardError as error:
        if not error.plan_id:
            raise
        message = "The store did not confirm the call, which may run. It is safe to make the same call again."
        raise PlanwardError(error.code, message, plan_id=plan_id) from error
    if not is_new and not _is_called(service, journal, plan_id, called):  # the journal has compared all but the key
        message = f"Plan {quoted(plan_id, 210)} exists, and is not this call. Give this one a new plan_id."
        raise PlanwardError("plan_conflict", message)
    return plan_id


def _is_called(service: "Reading", journal: Journal, plan_id: str, called: e.Called) -> bool:
    if gone := service.tombstone(plan_id):
        return gone.called == digest([called.scope, called.key])
    with journal.reading(plan_id) as reader:
        return reader.state.call is not None and reader.state.call.called == called


async def while_connected(waiting: Awaitable[CallResult], receive: Callable[[], Awaitable[Any]]) -> CallResult:
    """A wait ends with its HTTP connection, or the result would count as given to a caller who has left."""

    async def leaves() -> None:
        while (await receive())["type"] != "http.disconnect":
            pass

    result, left = asyncio.ensure_future(waiting), asyncio.ensure_future(leaves())
    try:
        await asyncio.wait((result, left), return_when=asyncio.FIRST_COMPLETED)
        return result.result() if result.done() else CallResult(state="pending", message="The caller has left.")
    finally:
        result.cancel()
        left.cancel()


class Following:
    """One caller's wait for a call. It is over when the call ends, or comes to need a person.

    A caller who `is_patient` knows that it needs one already, if it does when the wait begins.
    """

    def __init__(self, service: "Reading", journal: Journal, plan_id: str, deadline: float, is_patient: bool) -> None:
        self._service, self._journal, self._deadline, self._is_patient = service, journal, deadline, is_patient
        self._plan_id, self._is_a_repeat = plan_id, False
        self._needs: dict[str, object] = {}  # by plan, at the first look
        self._principal: str | None = None
        self._tenants: set[str | None] = set()

    def result(self) -> CallResult:
        while True:
            found = self._service.until(self._plan_id, self._look, self._remaining()) or self._answer()
            if isinstance(found, CallResult):
                return found

    async def result_async(self, first: Callable[[], object] | None = None) -> CallResult:
        """`first` is run before the first look, and may give the result. That saves a hand-over to a thread."""

        def look() -> CallResult | bool | None:
            nonlocal first
            given, first = first and first(), None
            return given if isinstance(given, CallResult) else self._look()

        while True:
            found = await self._service.until_async(self._plan_id, look, self._remaining())
            if isinstance(found := found or await asyncio.to_thread(self._answer), CallResult):
                return found

    def _look(self) -> CallResult | bool | None:
        """True if there is another plan to follow."""
        return (self._answer() or True) if self._is_over() or not self._remaining() else None

    def _remaining(self) -> float:
        return max(0.0, self._deadline - time.monotonic())

    def _is_over(self) -> bool | None:
        try:
            with self._journal.reading(self._plan_id) as reader:
                state = reader.state
                need = (state.held_by, *state.escalations) if state.status in ("held", "escalated") else None
                known = self._needs.setdefault(self._plan_id, need) if self._is_patient else None
                return bool(state.ending or not state.call or need not in (None, known)) or None
        except PlanwardError as error:
            if error.code != "not_found":
                raise
            return True

    def _unchanged(self) -> tuple[CallResult, float, None] | None:
        """As `_tell`, with no commit, for a call that goes on and was answered as such before. Long waits end so."""
        with self._journal.reading(self._plan_id, fresh=False) as reader:
            self._require_own(state := reader.state)
            if state.call and not (state.ending or state.call.joined or repeats.is_news(state)):
                return call_result.result_of(state, reader.value), state.submitted_at, None
        return None

    def _require_own(self, plan: PlanState | Tombstone) -> None:
        """The id of the plan that a repeat has joined is free once its tombstone has expired."""
        self._tenants.add(plan.tenant)
        if len(self._tenants) > 1 or (self._principal and plan.principal not in (None, self._principal)):
            raise PlanwardError("not_found", "The call that this one repeats has expired.")
        self._principal = self._principal or plan.principal

    def _is_gone(self) -> bool:
        with self._journal.reading(self._plan_id) as reader:
            return not reader.position

    def _left_in(self, gone: Tombstone) -> CallResult | str:
        assert gone.call
        if isinstance(gone.call, str):
            return gone.call
        result, plan = CallResult(**gone.call), rewinds.GonePlan(self._plan_id, gone.principal, gone.tenant)
        undos = self._journal.decide_shared(lambda tx: rewinds.left_for(tx, plan))
        return call_result.perhaps_undone(result) if any(undo.nonce == gone.nonce for undo in undos) else result

    def _answer(self) -> CallResult | None:
        """None if the plan has joined another, which is the one to follow from now on."""
        try:
            found, made_at, lost = self._unchanged() or self._journal.decide(
                self._plan_id, _tell, is_current=lambda state: True
            )
        except PlanwardError as error:
            if error.code != "not_found":
                raise
            if not (gone := self._service.tombstone(self._plan_id)) and not self._is_patient and self._is_gone():
                message = "The store has lost the call, which may have run. It is safe to make the same call again."
                raise PlanwardError("store_unavailable", message, plan_id=self._plan_id) from error
            if not gone or not gone.call:
                raise
            self._require_own(gone)
            found, made_at, lost = self._left_in(gone), gone.ended_at, None
        if isinstance(found, CallResult):
            return call_result.as_a_repeat(found, made_at) if self._is_a_repeat else found
        if lost:  # under its own id it finds the writes that were put back
            with suppress(PlanwardError):  # it is there again, or the next look says why not
                self._journal.submit(found, lost.plan, lost.signer, called=lost.single_call.called)
        self._plan_id, self._is_a_repeat = found, True
        return None


def deadline_of(wait: Wait) -> float:
    return time.monotonic() + (float("inf") if wait is None else duration_given(wait, "wait").total_seconds())


def _tell(tx: Transaction) -> tuple[CallResult | str, float, PlanState | None]:
    """The result or the id of the plan that has it, when the call was made, and its state if that plan was lost."""
    state = tx.state
    if not state.call:
        raise PlanwardError("not_found", f"Plan {quoted(state.plan_id, 210)} is not a single call.")
    if repeats.is_news(state):
        tx.emit(e.Answered(is_final=bool(state.ending)))
    if joined := state.call.joined:
        return joined.plan_id, state.submitted_at, state if joined.is_lost else None
    return call_result.result_of(state, tx.value), state.submitted_at, None
