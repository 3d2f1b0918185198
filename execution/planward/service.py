"""The service layer: everything that the client, the commands and the web can ask of the store.

It checks no permissions, since whoever reaches the store is trusted as an operator. `web/permissions.py` adds them for
callers over HTTP. `planward.Client` publishes some of these methods, so their signatures are public: see `client/`.
"""

import asyncio
import os
import time
import uuid
import weakref
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta
from functools import cached_property, partial
from itertools import count
from typing import TYPE_CHECKING, Any, BinaryIO, Literal, Self, TypeVar

from planward import calls, previews, traceparent
from planward.blobs import stores
from planward.blobs.files import Files
from planward.contracts import callbacks
from planward.contracts.commands import require_decider, require_json, require_switch
from planward.contracts.controls import fingerprint, results_queue
from planward.contracts.errors import PlanwardError, Problem, did_you_mean, quoted
from planward.contracts.files import File, files_in
from planward.contracts.limits import Limits
from planward.contracts.messages import (
    AT_REST,
    ENDED,
    CallResult,
    Escalation,
    ExecutionEvent,
    StateChange,
    StateSnapshot,
    ToolInfo,
)
from planward.contracts.plan import ExecutionPlan, tenant_named
from planward.contracts.soundness import parse_plan, unsound
from planward.contracts.values import Json, digest, json_problems, size_of
from planward.envelopes import RESULTS_QUEUE, flower_path
from planward.machine import approvals, projections
from planward.machine import events as e
from planward.machine.effects import ruling
from planward.machine.escalations import OUTSIDE_PLANS
from planward.machine.job import Job
from planward.machine.masking import Mask, sensitive_fields, shown_args, unmask
from planward.machine.plan import commands, inbox, needed, review
from planward.machine.ports import Gate, Refusal
from planward.machine.state import PlanState
from planward.machine.steps import wait
from planward.machine.tool_spec import Listing, matches, name_of, to_call
from planward.machine.transaction import Transaction
from planward.messaging import consumer
from planward.record import Record
from planward.store import witness
from planward.store.archive.location import locate
from planward.store.archive.stored import StoredPlans
from planward.store.cache import Cached, PlanCache
from planward.store.codec import read_entry
from planward.store.interface import Tombstone
from planward.store.journal import Journal
from planward.store.reading import Lookups, Reader
from planward.store.redis import (
    archiving,
    clients,
    closed,
    escalations,
    live,
    outbox,
    queries,
    schedules,
    switches,
    workers,
)
from planward.store.redis.embedded import StoreServer
from planward.store.redis.journals import Journals
from planward.store.redis.queries import Group, Page, groups_of, paged, place_of
from planward.store.redis.schedules import ListedSchedule
from planward.store.redis.watching import Watch, Watcher
from planward.text import Setting, approvals_so_far, setting_of, with_changes
from planward.verdicts import Verdict, verdict_on, was_made

if TYPE_CHECKING:
    from planward.observe import doctor, last_errors, slo
    from planward.tools.registry import Registry

# With the store's types and pure helpers that callers need, so that none of them imports its backend.
__all__ = [
    "Group",
    "ListedSchedule",
    "Page",
    "Service",
    "flower_path",
    "groups_of",
    "paged",
    "place_of",
]

C = TypeVar("C", bound=Cached)
T = TypeVar("T")
Command = Literal["hold", "resume", "cancel", "rollback"]

_TIMEOUT = 10.0  # for retrying while Redis is away. With the socket timeouts of the last try, a call fails within 30 s.
_RESTORES = 3  # a plan that is back from the archive may expire again before the decision
_ERASURE_TAKES = 60  # seconds at most, from the time that an erasure bears to its commit


def locate_store(redis_url: str | None = None) -> StoreServer:
    """The URL given, else PLANWARD_REDIS_URL, else an embedded server that runs until the result is closed."""
    return StoreServer(redis_url)


def sensitive_in(state: PlanState, until_accepted: Collection[str]) -> set[str]:
    """The names of a plan's sensitive fields. Until a worker has accepted it they are unknown, so give a fallback."""
    return sensitive_fields(state) if state.accepted else set(until_accepted)


def _forget(journal: Journal, caches: list[PlanCache[Any]], plan_id: str) -> None:
    journal.forget(plan_id)
    for cache in caches:
        cache.forget(plan_id)


class Service:
    """Threads may share one. `signer` is the fingerprint of the token that `submit` signs plans with."""

    def __init__(self, redis_url: str | None = None, token: str | None = None, timeout: float = _TIMEOUT) -> None:
        token = token or os.environ.get("PLANWARD_TOKEN")
        self.signer = fingerprint(token) if token else None
        self._server = locate_store(redis_url)
        self.embedded, self.folder = self._server.embedded, self._server.folder
        self._connection = Journals(self._server.url, timeout)
        self._journal = Journal(self._connection)
        self._caches: list[PlanCache[Any]] = []
        self.stored = StoredPlans(self._connection, locate(self.folder))
        self._archived = self.plan_cache(self.stored.reader)
        self.record = Record(self._connection, self.stored, partial(_forget, self._journal, self._caches))
        self._watcher = Watcher(self._connection)
        weakref.finalize(self, self._watcher.close)
        self._erasures_read_at = 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._watcher.close()
        self.stored.close()
        self._connection.close()
        self._server.close()

    # Submitting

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

    # Single calls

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

    # Files

    @cached_property
    def blobs(self) -> stores.BlobStore | None:
        return stores.locate(self.folder)

    def files(self, principal: str | None, tenant: str | None, limits: Limits | None = None) -> Files:
        try:
            return Files(
                self.blobs, principal, None if tenant is None else tenant_named(tenant), limits or self.limits()
            )
        except ValueError as error:
            raise PlanwardError("invalid_input", str(error)) from None

    def principal(self) -> str | None:
        """Whose the token is, as the workers have published."""
        if identity := self._connection.principal_of(self.signer):
            return identity.principal
        if self.signer or self.catalog():
            self.tools_to_call()  # it raises unless the workers have no principals
        return None

    def open_file(
        self, plan_id: str, digest: str, name: str | None = None, mask: Mask | None = None
    ) -> tuple[File, BinaryIO]:
        """One that the plan's data names, and that its principal and tenant have. `mask` hides some."""
        with self.reading(plan_id) as reader:
            principal, tenant, is_accepted = reader.state.principal, reader.state.tenant, reader.state.accepted
        is_hidden = mask and (not is_accepted or mask({"digest": digest}) != {"digest": digest})
        named = [file for value in self.data(plan_id) for file in files_in(value) if file.digest == digest]
        if is_hidden or not named:
            raise PlanwardError("not_found", f"Plan {quoted(plan_id, 210)} has no file {quoted(digest, 80)}.")
        file = next((file for file in named if (mask or str)(file.name) == name), named[0])
        if mask:
            file = file.model_copy(update={"name": mask({"name": file.name})["name"][:255]})
        return file, self.files(principal, tenant).open(file)

    # Steering

    def steer(
        self,
        plan_id: str,
        command: Command,
        *,
        by: str,
        note: str | None = None,
        check: Callable[[PlanState], None] | None = None,
    ) -> None:
        """`check` is given the plan's state, and refuses the command by raising."""
        require_decider(by, note)

        def decide(tx: Transaction) -> None:
            if check:
                check(tx.state)
            commands.BY_NAME[command](tx, by, note)

        if command != "resume" and self.known_status(plan_id) not in (None, *ENDED):
            stop = inbox.Stop(command=command, by=by, note=note)
            if check:
                with self._journal.reading(plan_id) as reader:
                    check(reader.state)
                    if command != "hold":
                        stop["holder"] = reader.state.held_by
            self._journal.decide_shared(partial(inbox.post, plan_id=plan_id, stop=stop))
            if self._journal.decide(plan_id, lambda tx: commands.has_obeyed(tx.state, stop)):
                return
        self._decide(plan_id, decide)  # it makes no call now, or this raises to say why nothing was done

    def _decide(self, plan_id: str, decision: Callable[[Transaction], None]) -> None:
        """An archived plan comes back for a decision that it does not refuse."""
        for _ in range(_RESTORES if self.stored.archive else 0):
            try:
                return self._journal.decide(plan_id, decision)
            except PlanwardError as error:
                if error.code != "not_found":
                    raise
            self.stored.restore(plan_id, decision)
        return self._journal.decide(plan_id, decision)

    def signal(self, plan_id: str, name: str, data: Any = None) -> None:
        """End the steps that `wait_for` this signal, now or when they begin. `data` is their output."""
        require_json(name=name, data=data)
        self._require_fit("A signal's data", data)
        self._decide(plan_id, lambda tx: wait.signal(tx, name, data))

    def callback(self, token: str) -> callbacks.Callback:
        """What the last part of a callback's URL stands for. A wrong one is `not_found`."""
        if (callback := callbacks.parse(token)) and self.known_status(callback.plan_id):
            with self._journal.reading(callback.plan_id) as reader:
                if reader.state.issuer and callback.is_from(reader.value(reader.state.issuer)):
                    return callback
        raise PlanwardError("not_found", "There is no such callback.")

    def call_back(self, token: str, data: Json) -> None:
        callback = self.callback(token)
        require_json(data=data)
        self._require_fit("A signal's data", data)
        plan_id: str | None = callback.plan_id
        while plan_id:
            plan_id = self._journal.decide(plan_id, partial(wait.call_back, name=callback.signal, data=data))

    def detach_archive(self, *, by: str, note: str | None = None) -> int:
        """Let plans expire without a copy. Returns how many erasures have not reached the archive."""
        require_decider(by, note)
        if not archiving.link(self._connection):
            raise PlanwardError("not_found", "The store has no archive.")
        self.stored.finish_erasing()
        archiving.detach(self._connection, by, note)
        return archiving.backlog(self._connection).erasures

    def recover(self, *, by: str) -> Escalation:
        """Say that the store has gone backwards, when no worker was there to see it."""
        require_decider(by, None)
        return self.escalation(witness.recover(self._connection, self._journal, by))

    def rollback_preview(self, plan_id: str) -> list[previews.Fate]:
        with self.reading(plan_id) as reader:
            return previews.fates(Transaction(reader.state, Lookups(reader), reader.now))

    def key_sharers(self, plan_id: str) -> dict[str, list[str]]:
        with self.reading(plan_id) as reader:
            return previews.key_sharers(Transaction(reader.state, Lookups(reader), reader.now))

    def replay(self, plan_id: str, queue: str | None) -> int:
        """Put a plan's StateChanges on its results queues, or on another, once more. Returns how many."""
        try:
            other = (results_queue(queue),) if queue else ()
        except ValueError as error:
            raise PlanwardError("invalid_input", str(error)) from None
        reader = self.reader(plan_id)
        changes = list(reader.changes())
        outbox.publish_again(self._connection, changes, other or reader.state.results)
        return len(changes)

    # Reading plans

    def reader(self, plan_id: str) -> Reader:
        """A new reader, at the start of the plan's journal."""
        return self.stored.reader(plan_id)

    @contextmanager
    def reading(self, plan_id: str) -> Iterator[Reader]:
        """This process's shared reader, up to date and locked."""
        with self._journal.reading(plan_id) as reader:
            if reader.position or not self.stored.archive:
                yield reader
                return
        with self._archived.using(plan_id) as reader:  # apart from the journal's, on which decisions are made
            reader.catch_up()
            yield reader

    def plan_cache(self, make: Callable[[str], C]) -> PlanCache[C]:
        """A new cache for what a caller makes of plans. Like the shared readers, it forgets those that are erased."""
        self._caches.append(cache := PlanCache(make))
        return cache

    def forget_erased(self) -> None:
        """Keep nothing of the plans that others have erased. A server calls this every so often."""
        now = self.now()
        for plan_id in self._connection.erased_since((self._erasures_read_at or now) - _ERASURE_TAKES):
            _forget(self._journal, self._caches, plan_id)
        self._erasures_read_at = now

    def listener(self, plan_id: str) -> live.Listener:
        return live.Listener(self._connection, plan_id)

    def status(self, plan_id: str, *, at: int | None = None) -> StateSnapshot:
        """The plan as it stands, or as it stood after entry number `at` of its journal."""
        if at is not None:
            return self.reader(plan_id).up_to(at).snapshot()
        with self.reading(plan_id) as reader:
            return reader.snapshot()

    def changes(self, plan_id: str) -> list[StateChange]:
        """The plan's StateChanges so far, from its journal."""
        return list(self.reader(plan_id).changes())

    def events(self, plan_id: str) -> list[ExecutionEvent]:
        """One for each call that the plan has made."""
        reader = self.reader(plan_id)
        returns: Iterator[e.Returned] = (event for event in reader.news() if isinstance(event, e.Returned))
        return [projections.execution_event(reader.state, event, reader.at) for event in returns]

    def known_status(self, plan_id: str) -> str | None:
        """From the index, without reading the journal. None if the plan is not stored."""
        return queries.status(self._connection, plan_id)

    def last_status(self, plan_id: str) -> str:
        """Also of a plan that was erased or has expired."""
        if status := self.known_status(plan_id):
            return status
        gone = self.tombstone(plan_id) or self.stored.gone(plan_id)
        return gone.status if gone else self.status(plan_id).status

    def is_from(self, plan_id: str, principal: str | None, *, or_archived: bool = True) -> bool:
        """Whether the plan is, or was, that principal's. Its acceptance settles that, so no later entry is read."""
        sender = None
        for position in count():
            if not (text := queries.journal_entry(self._connection, plan_id, position)):
                break
            for event in read_entry(text).events:
                if isinstance(event, e.Identified):
                    sender = event.principal
                elif isinstance(event, e.Accepted):
                    return sender == principal
        if position:
            return sender == principal
        gone = self.tombstone(plan_id) or (self.stored.copy(plan_id) if or_archived else None)
        return gone is not None and gone.principal == principal

    def mask(self, plan_id: str, until_accepted: Collection[str] = (), submitted: int | None = None) -> Mask:
        """`submitted` is as for `StoredPlans`."""
        if submitted and self.stored.is_superseded(plan_id, submitted):
            (earlier := self.stored.reader(plan_id, submitted)).catch_up()
            names = sensitive_in(earlier.state, until_accepted)
            return Mask.of_plan(earlier.state, names, self.stored.values(plan_id, submitted))
        with self.reading(plan_id) as reader:
            state, names = reader.state.overlay(), sensitive_in(reader.state, until_accepted)
        return Mask.of_plan(state, names, self.data(plan_id))

    def data(self, plan_id: str) -> Iterator[Json]:
        """Every value that the plan has had, since an old error may quote arguments that were amended since."""
        return self.stored.values(plan_id)

    def data_count(self, plan_id: str) -> int:
        return queries.value_count(self._connection, plan_id)

    def journal_lengths(self, plan_ids: list[str]) -> list[int]:
        return queries.journal_lengths(self._connection, plan_ids)

    def tombstone(self, plan_id: str) -> Tombstone | None:
        return self._connection.tombstone(plan_id)

    def consume_results(
        self, queue: str = RESULTS_QUEUE, *, name: str = "default", follow: bool = True
    ) -> Iterator[StateChange]:
        """A results queue, with no repeat and no gap. Each change counts as handled when the next is asked for."""
        return consumer.results(self._connection, queue, name, follow)

    # Waiting

    def until(self, plan_id: str, look: Callable[[], T | None], timeout: float) -> T | None:
        """Run `look` at once and after each change of the plan, until it gives something or the time is over."""
        deadline = time.monotonic() + timeout
        with self.watch(plan_id) as watch, self._journal.keeping(plan_id):
            while (found := look()) is None and (left := self._time_until(deadline)):
                watch.wait(left)
        return found

    async def until_async(self, plan_id: str, look: Callable[[], T | None], timeout: float) -> T | None:
        """As `until`. It holds a thread only while `look` runs."""
        deadline = time.monotonic() + timeout
        with self.watch(plan_id) as watch, self._journal.keeping(plan_id):
            while (found := await asyncio.to_thread(look)) is None and (left := self._time_until(deadline)):
                await watch.wait_async(left)
        return found

    def at_rest(self, plan_id: str) -> StateSnapshot | None:
        """The plan's status, if it has ended, is held or is escalated. It is a `look` for `until`."""
        with self.reading(plan_id) as reader:
            return reader.snapshot() if reader.state.status in AT_REST else None

    def watch(self, plan_id: str) -> Watch:
        """For following a plan through many changes."""
        return self._watcher.watch(plan_id)

    def stop_waiting(self) -> None:
        """For a server that is stopping: every wait, now or later, ends as if its time were over."""
        self._watcher.stop()

    def _time_until(self, deadline: float) -> float:
        return 0 if self._watcher.is_stopping else max(0, deadline - time.monotonic())

    # Escalations

    def escalations(self, plan_id: str | None = None) -> list[Escalation]:
        """The open escalations, oldest first."""
        if plan_id is None:
            return escalations.fetch(self._connection, escalations.open_ids(self._connection))
        with self.reading(plan_id) as reader:
            return escalations.fetch(self._connection, reader.state.escalations)

    def escalation(self, escalation_id: str) -> Escalation:
        """Open or resolved. Raises `not_found`."""
        if found := self.find_escalation(escalation_id):
            return found
        raise PlanwardError("not_found", f"There is no escalation {quoted(escalation_id)}.")

    def find_escalation(self, escalation_id: str) -> Escalation | None:
        return next(iter(self.escalations_by_id([escalation_id])), None) or self.stored.escalation(escalation_id)

    def escalations_by_id(self, ids: list[str]) -> list[Escalation]:
        return escalations.fetch(self._connection, ids)

    def is_open(self, escalation_id: str) -> bool:
        return escalations.is_open(self._connection, escalation_id)

    def open_among(self, ids: list[str]) -> set[str]:
        return escalations.open_among(self._connection, ids)

    def objection(self, escalation: Escalation, action: str, by: str) -> str | None:
        """Why the rules keep this person from choosing the action, with the arguments as they are."""
        with self._journal.reading(escalation.plan_id or "") as reader:
            state, opened = reader.state, reader.state.escalations.get(escalation.escalation_id)
            return (
                approvals.objection(state, state.jobs[opened.job], opened, action, by, amends=False) if opened else None
            )

    def escalation_groups(self, tenant: str | None = None) -> dict[Group, int]:
        return queries.groups(self._connection, tenant)

    def escalations_in(self, groups: list[Group], limit: int, after: str | None) -> Page[Escalation]:
        """The open escalations of these groups, oldest first."""
        ids = queries.escalation_ids(self._connection, groups, limit, after)
        return Page(self.escalations_by_id(ids.items), ids.next)

    def closed_groups(self, tenant: str | None = None) -> dict[Group, int]:
        return closed.groups(self._connection, tenant)

    def closed_in(self, groups: list[Group], limit: int, after: str | None) -> Page[closed.Closed]:
        """The closed escalations of these groups, newest first."""
        return closed.page(self._connection, groups, limit, after)

    def output_needs(
        self, escalation: Escalation, tools: Mapping[str, Listing] | None = None, *, even_if_closed: bool = False
    ) -> list[needed.Need]:
        """What `done` should give as the output. `tools` spares reading the catalog."""
        if "done" not in escalation.actions or not (even_if_closed or self.is_open(escalation.escalation_id)):
            return []
        listing = (self.catalog() if tools is None else tools).get(f"{escalation.tool}@{escalation.version}")
        with self._while_open(escalation) as (reader, job):
            return needed.needs_of(reader.state, job, listing.undo_reads if listing else ())

    def unmasked(self, escalation: Escalation) -> tuple[Json, Json]:
        """Its call's arguments and reply. They are to be sent back, and never shown."""
        with self._while_open(escalation) as (reader, job):
            return reader.value(job.args), reader.value(job.output)

    @contextmanager
    def _while_open(self, escalation: Escalation) -> Iterator[tuple[Reader, Job]]:
        """Its plan and its job: as they are or, once it is closed, as they were when it opened."""
        plan_id, name = escalation.plan_id or "", escalation.escalation_id
        with self.reading(plan_id) as reader:
            if opened := reader.state.escalations.get(name):
                yield reader, reader.state.jobs[opened.job]
                return
        for event in (reader := self.reader(plan_id)).news():
            if isinstance(event, e.Escalated) and event.escalation_id == name:
                yield reader, reader.state.jobs[event.job]
                return
        raise PlanwardError("not_found", f"There is no escalation {quoted(name)}.")

    def dismissal(self, escalation_id: str) -> dict[str, Json] | None:
        """Who dismissed an escalation that is in no journal (`by`), when (`at`) and why (`note`)."""
        return escalations.dismissal(self._connection, escalation_id)

    def resolve(
        self,
        escalation_id: str,
        action: str,
        *,
        by: str,
        args: Mapping[str, Any] | None = None,
        output: Any = None,
        answer: Any = None,
        note: str | None = None,
    ) -> None:
        """Answer an escalation with one of its `actions`. `args` replaces all of the call's arguments."""
        amended = dict(args) if isinstance(args, Mapping) else args
        self.decide(escalation_id, review.Decision(action, by, note, amended, output, answer, is_a_programs=True))

    def decide(self, escalation_id: str, decision: review.Decision) -> None:
        require_decider(decision.by, decision.note, args=decision.args, output=decision.output, answer=decision.answer)
        self._require_fit("The output", decision.output)
        self._require_fit("The answer", decision.answer)
        escalation = self.escalation(escalation_id)
        if escalation.reason in OUTSIDE_PLANS or escalation.plan_id is None:
            escalations.dismiss(self._connection, escalation, decision)
        else:
            self._decide(escalation.plan_id, lambda tx: review.resolve(tx, escalation_id, decision))

    def amendment_problems(
        self, escalation: Escalation, args: Json, registry: "Registry", tools: dict[str, Listing]
    ) -> list[Problem]:
        """What the tool's schema refuses in these arguments. A field that is left masked keeps its value."""
        if problems := list(json_problems(args, ("args",))):
            return problems
        pin = f"{escalation.tool}@{escalation.version}"
        if not (escalation.plan_id and (listing := tools.get(pin))):
            return []
        with self.reading(escalation.plan_id) as reader:
            if not (opened := reader.state.escalations.get(escalation.escalation_id)):
                return []
            job = reader.state.jobs[opened.job]
            whole = unmask(args, shown_args(reader.state, job, reader.value), reader.value(job.args))
        tool = registry.with_others({pin: listing})[pin].tool
        return [Problem(("args", *wrong.location), wrong.message) for wrong in tool.input.violations(whole)]

    def amendment_denial(self, escalation: Escalation, args: Json, gate: Gate) -> str | None:
        """Why a rule of this configuration would deny these arguments. What it cannot read is left to a worker."""
        if not (escalation.plan_id and escalation.tool and gate.spec(pin := f"{escalation.tool}@{escalation.version}")):
            return None
        with self.reading(escalation.plan_id) as reader, suppress(PlanwardError, Refusal):
            state = reader.state
            if isinstance(args, dict) and (opened := state.escalations.get(escalation.escalation_id)):
                job = state.jobs[opened.job]
                whole = review.amended(Transaction(state, Lookups(reader), reader.now), job, args)
                read = gate.read(pin, whole, legacy=state.is_legacy, pinned=state.specs[pin].procedure_input)
                if digest(whole) != job.args:
                    return gate.denial(ruling.proposal(state, job, read), is_an_undo=escalation.undo)
        return None

    def as_it_stands(self, escalation: Escalation) -> Escalation:
        """With the choices that it has now, since a deploy may have given its tool a lookup or taken one away."""
        if "resend" not in escalation.actions or not escalation.plan_id or not self.is_open(escalation.escalation_id):
            return escalation
        listing = self.catalog().get(f"{escalation.tool}@{escalation.version}")
        with self.reading(escalation.plan_id) as reader:
            if not (opened := reader.state.escalations.get(escalation.escalation_id)):
                return escalation
            actions = projections.actions_for(reader.state, opened, listing.spec if listing else None)
        return escalation.model_copy(update={"actions": list(actions)})

    def setting(self, escalation: Escalation) -> Setting | None:
        """What the words for an open escalation depend on, beside its message."""
        if escalation.reason in OUTSIDE_PLANS or not escalation.plan_id:
            return None
        with self.reading(escalation.plan_id) as reader:
            return setting_of(Transaction(reader.state, Lookups(reader), reader.now), escalation.escalation_id)

    def verdict(self, escalation: Escalation) -> Verdict | None:
        """None while it is open."""
        if escalation.reason in OUTSIDE_PLANS or not escalation.plan_id:
            dismissal = self.dismissal(escalation.escalation_id)
            return Verdict("dismiss", **dismissal) if dismissal else None
        return verdict_on(self.reader(escalation.plan_id), self.mask(escalation.plan_id), escalation.escalation_id)

    def aftermath(self, escalation: Escalation, action: str, *, is_amended: bool) -> str:
        """Ends the sentence that confirms a decision: what it has changed, and what the call still waits for."""
        verdict = self.verdict(escalation) if is_amended else None
        words = f"{with_changes(verdict.changed if verdict else None)}."
        if action == "approve" and (following := self.next_approval(escalation)):
            return f"{words} {approvals_so_far(following)}"
        return f"{words} The rules may ask for more approval." if verdict and verdict.changed else words

    def was_decided(self, escalation: Escalation, decision: review.Decision) -> bool:
        """Whether this very decision has been made, and not just the same choice under the same name."""
        if escalation.reason not in OUTSIDE_PLANS and escalation.plan_id:
            return was_made(self.reader(escalation.plan_id), escalation.escalation_id, decision)
        verdict = self.verdict(escalation)
        return verdict is not None and (decision.action, decision.by) == (verdict.action, verdict.by)

    def next_approval(self, escalation: Escalation) -> Escalation | None:
        """The open case that follows one which was approved, while the same call needs more approvers."""
        if escalation.reason != "approval" or not escalation.plan_id:
            return None
        with self.reading(escalation.plan_id) as reader:
            ids = [name for name, one in reader.state.escalations.items() if escalation.escalation_id in one.follows]
        return next(iter(self.escalations_by_id(ids)), None)

    def consume_escalations(self, *, follow: bool = True) -> Iterator[Escalation]:
        """The open escalations on the escalation queue. Each leaves the queue when the next is asked for.

        Like `consume_results`, it reads from the broker at PLANWARD_BROKER_URL if that is set.
        """
        return consumer.open_escalations(self._connection, follow)

    # Schedules

    def schedules(self, name: str | None = None) -> list[ListedSchedule]:
        """Those that workers have published, or just the one of that name."""
        return schedules.listed(self._connection, self._journal, name)

    def switch_schedule(self, name: str, *, pause: bool, by: str, note: str | None = None) -> None:
        require_decider(by, note)
        schedules.switch(self._connection, self._journal, name, pause=pause, by=by, note=note)

    def run_schedule(
        self, name: str, *, by: str, at: datetime | None = None, note: str | None = None
    ) -> tuple[str, bool]:
        """Have a worker start the run for a time, by default now. Returns its id, and whether it is new."""
        require_decider(by, note)
        return schedules.run(self._connection, self._journal, name, at, by, note)

    # Tools and workers

    def catalog(self) -> dict[str, Listing]:
        """The tools that workers have published, by `name@version`."""
        return workers.catalog(self._connection).tools

    def require_a_tool(self, pattern: str) -> None:
        """A stop switch with a typo in it would stop nothing, and say that it had."""
        known = self.catalog()
        if known and pattern.strip() and not any(matches(tool, pattern) for tool in known):
            hint = did_you_mean(pattern, map(name_of, known))
            raise PlanwardError("invalid_input", f"No worker has a tool that matches {quoted(pattern)}.{hint}")

    def hold_tools(self, pattern: str, *, by: str, note: str | None = None, tenant: str | None = None) -> None:
        """Stop the calls of every plan, or of a tenant's, to the tools that match a name or a glob, such as `*`."""
        require_decider(by, note, pattern=pattern)
        require_switch(pattern, tenant)
        switches.change(self._connection, pattern, tenant, stop=True, by=by, note=note)

    def resume_tools(self, pattern: str, *, by: str, note: str | None = None, tenant: str | None = None) -> None:
        require_decider(by, note, pattern=pattern)
        if tenant is not None or pattern not in self.stop_switches():  # release 1 stored an empty pattern too
            require_switch(pattern, tenant)
        switches.change(self._connection, pattern, tenant, stop=False, by=by, note=note)

    def stop_switches(self) -> dict[str, Json]:
        return switches.read(self._connection)

    def has_workers(self) -> bool:
        return bool(workers.living(self._connection))

    def newest_worker(self) -> workers.Member | None:
        """The last to start, whether or not it still runs."""
        return next(reversed(workers.remembered(self._connection)), None)

    def public_url(self) -> str | None:
        return worker.public_url if (worker := self.newest_worker()) else None

    def limits(self) -> Limits:
        return self._connection.gauge.storage().limits

    def publish_limits(self, limits: Limits) -> None:
        workers.publish_limits(self._connection, limits)

    # Monitoring. Its modules are imported on use, since a client needs none of them.

    def ping(self) -> None:
        self._connection.ping()

    def tool_health(self, window: timedelta) -> "list[slo.ToolHealth]":
        from planward.observe import slo

        return slo.health(self._connection, window)

    def last_errors(self, pins: list[str], longest: float = float("inf")) -> "dict[str, last_errors.LastError]":
        """By tool. A message is masked as its plan is, and left out if that has more than `longest` entries to read."""
        from planward.observe import last_errors

        found = last_errors.read(self._connection, pins)
        for error in found.values():
            if error.plan_id and self.journal_lengths([error.plan_id])[0] <= longest:
                with suppress(PlanwardError):  # it has just been erased
                    error.message = self.mask(error.plan_id)(error.unmasked)
        return found

    def metrics(self) -> bytes:
        from planward.observe import prometheus

        return prometheus.render(self._connection)

    def examine(self, tools: dict[str, Listing] | None) -> "list[doctor.Diagnosis]":
        from planward.observe import doctor

        return list(doctor.examine(self._connection, tools, self.stored.archive))

    # The console's sessions

    def begin_session(self, name: str, signer: str, seconds: int) -> None:
        clients.begin_session(self._connection, name, signer, seconds)

    def session_signer(self, name: str) -> str | None:
        return clients.session_signer(self._connection, name)

    def end_session(self, name: str) -> None:
        clients.end_session(self._connection, name)

    def failed_sign_ins(self, counter: str, window: int, *, add: bool) -> tuple[int, int]:
        return clients.failed_sign_ins(self._connection, counter, window, add)

    def keep_name(self, account: str, name: str) -> str | None:
        return clients.keep_name(self._connection, account, name)

    def keep_draft(self, name: str, text: str, seconds: int, is_signed_in: bool) -> bool:
        return clients.keep_draft(self._connection, name, text, seconds, is_signed_in)

    def draft(self, name: str) -> str | None:
        return clients.draft(self._connection, name)

    # The store's clock

    def now(self) -> float:
        return self._connection.now()

    def skew_clock(self, seconds: float) -> None:
        """For a rehearsal, whose clock runs ahead of the store's."""
        self._connection.skew = seconds

    def _require_fit(self, what: str, value: Any) -> None:
        limits = self.limits()
        if (size := size_of(value)) > limits.output_size:
            raise PlanwardError("too_large", f"{what} has {size:,} bytes. {limits.stated('output_size')}")
        if problems := list(json_problems(value, depth=limits.depth)):
            raise PlanwardError.listing("invalid_action", problems)
