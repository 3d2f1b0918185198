"""What a job makes of a store that has gone backwards. `store/witness.py` notices that, and puts writes back.

The journal may lack a write that was made. If its worker has put it back, the job takes it over. If some worker could
not, any write may be missing, so each is in doubt until its effect class has settled it.

A plan may be lost too, and come again. So what is put back is kept in shared values, under the plan's id.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import asdict, replace
from typing import NamedTuple, TypedDict

from pydantic import TypeAdapter

from planward.contracts.plan import kept_apart
from planward.contracts.references import references_in
from planward.contracts.soundness import templates_of
from planward.contracts.values import Digest, Json, digest, encode
from planward.machine import events as e
from planward.machine.effects import arguments, idempotency, repeats
from planward.machine.effects.transitions import Evidence, Saw, is_same_call
from planward.machine.escalations import escalate, withdraw
from planward.machine.job import PLAN, UNDO, Ended, Job, path_in, undo_of
from planward.machine.limits import budgets
from planward.machine.plan.graph import steps_named_in
from planward.machine.state import PlanState
from planward.machine.tool_spec import name_of
from planward.machine.transaction import SharedTransaction, Transaction
from planward.payloads import REDACTED

REWINDS = "rewinds"  # a shared value: a list of Rewind. Until it is there, no job looks for what was put back.
AMENDED = "amended"  # another: when a reviewer last gave any call other arguments or a new key


class Rewind(TypedDict):
    escalation_id: str
    since: float  # the last commit that the store has kept
    noticed: float
    is_doubted: bool  # some write may not have been put back
    has_amendments: bool  # so any lost call may have had other arguments or another key
    same_keys_until: float  # a plan that comes again before this gets the provider keys that it had
    dismissed: float | None


@e.immutable
class SentWrite:
    """A write as its worker remembers it. It has no `outcome` while it runs, and no `data` once its plan is erased."""

    plan_id: str
    principal: str | None
    tenant: str | None
    content: Digest
    nonce: str
    job: str
    intent: e.Intent
    at: float
    key_since: float
    charges: tuple[e.Charge, ...]
    data: dict[Digest, Json]  # its arguments, as given and as read
    outcome: str | None = None
    output: Json = None
    asked: tuple[tuple[str, Digest], ...] = ()  # the plan's own call, if a reviewer or a fallback has made another
    call_claims: tuple[e.Claim, ...] = ()  # of the single call that it is for
    address: Digest | None = None  # as in `BaseUrlChosen`
    undone: e.Intent | None = None  # the write that it undoes, if that has idempotency records

    @property
    def calls(self) -> list[tuple[str, Digest]]:
        """By which it is found."""
        own = filter(None, (self.intent.args, arguments.but_for_callbacks(self.data.get(self.intent.args))))
        return [(name_of(tool), args) for tool, args in (*((self.intent.tool, args) for args in own), *self.asked)]

    @property
    def may_stand(self) -> bool:
        return self.outcome in (None, *e.UNKNOWN, *e.REPLIES)


class GonePlan(NamedTuple):
    """What finds the undos that were put back for a plan in the archive."""

    plan_id: str
    principal: str | None
    tenant: str | None


_END_OF_A_STEP = re.compile(r"[.:\[]|$")  # in a job's id
_WRITES = TypeAdapter(list[SentWrite])


def sent_in(tx: Transaction) -> Iterable[SentWrite]:
    """The writes that a decision is about to commit to."""
    state = tx.state
    for event in tx.events:
        if type(event) is e.Intended and (intent := event.intent).effect != "read":
            job, data = state.jobs[event.job], {name: tx.value(name) for name in (intent.args, intent.value) if name}
            assert job.calls.last
            plan = state.plan_id, state.principal, state.tenant, state.content, state.nonce
            key_since, charges = job.calls.last.key_since, job.request.charges
            write = SentWrite(*plan, job.id, intent, tx.now, key_since, charges, data, address=job.address)
            if job.undoes and (claims := (made := state.jobs[job.undoes]).request.claims):
                write = replace(write, undone=replace(idempotency.call_of(made), claims=claims))
            if job.request.primary or arguments.is_amended(tx, job):
                asked = ((tool, name) for tool, args in arguments.asked_for(tx, job) for name in _names_of(args))
                write = replace(write, asked=tuple(asked))
            yield replace(write, call_claims=state.call.claims) if state.call else write


def _names_of(args: Json) -> Iterator[Digest]:
    return filter(None, (digest(args), arguments.but_for_callbacks(args)))


# Putting back


def put_back(tx: SharedTransaction, write: SentWrite, *, only_if_there: bool = False) -> None:
    """Keep a write for its job, for another with the same call, for other plans with its key, and for its budgets."""
    before = writes_of(tx, write, write.job)
    others = [other for other in before if other.intent.token != write.intent.token]
    if only_if_there and others == before:  # its job has taken it over since
        return
    tx.share(REWINDS, tx.shared(REWINDS) or [])
    after = sorted([*others, write] if write.may_stand else others, key=lambda one: one.at)
    _store(tx, write, after)
    for index in (_name(write), *(_name(write, *call) for call in write.calls)) if after else ():
        tx.share(index, list(dict.fromkeys([*(tx.shared(index) or ()), write.job])), expires=True)
    budgets.put_back(tx, _charges(after), in_place_of=_charges(before))
    repeats.put_back(tx, write.call_claims if after else (), write.plan_id, write.at)
    made = write.job.removesuffix(UNDO)
    last, undos = writes_of(tx, write, made)[-1:], writes_of(tx, write, undo_of(made))
    for claim in (last[0] if last else write).intent.claims:
        content = _record(last[0], bool(undos)) if last else None
        idempotency.put_back(tx, claim, [write.nonce, made], content, (last[0] if last else write).at)
    if write.undone and undos and not last:  # its plan may be in the archive, where it cannot see to its records
        idempotency.put_in_doubt(tx, write.undone, [write.nonce, made])


def _record(write: SentWrite, has_an_undo: bool) -> idempotency.Record:
    record = {"plan_id": write.plan_id, "output": write.output}
    if write.outcome == "success" and not has_an_undo:
        return record | {"state": "done", "verified": None}
    sent = {"sent_args": write.data.get(write.intent.args), "sent_value": write.data.get(write.intent.value or "")}
    sent["address"] = write.address
    return record | sent | {"state": "doubt", "calls": [asdict(write.intent)], "reported": False}


def revisit(tx: Transaction, job_ids: Iterable[str]) -> None:
    """Writes of these jobs have been put back. A person need not decide what the job can now find out."""
    jobs = tx.state.jobs
    for job_id in job_ids:
        if job_id in jobs and (job := jobs[job_id]).escalation_id and job.tool and writes_of(tx, tx.state, job_id):
            withdraw(tx, job, "A worker has put back a call that the store had lost.")
            tx.emit(e.Scheduled(job.id))
        if (made := job_id.removesuffix(UNDO)) != job_id and made in jobs:
            update_records(tx, jobs[made])


def update_records(tx: Transaction, job: Job) -> None:
    """No other plan may rely on a write whose undo has been put back."""
    is_suspect = job.is_applied and tx.shared(REWINDS) is not None
    idempotency.update(tx, job, may_be_undone=bool(is_suspect and writes_of(tx, tx.state, undo_of(job.id))))


def warn_of_leftovers(tx: Transaction) -> None:
    """At a plan's end, tell a person of each write that was put back and that no job has taken over."""
    state = tx.state
    if tx.shared(REWINDS) is None or not (job_ids := tx.shared(_name(state))):
        return
    told = tx.shared(_name(state, PLAN)) or []
    for job_id in job_ids:
        made = job_id.removesuffix(UNDO)
        writes, undos = writes_of(tx, state, made), writes_of(tx, state, undo_of(made))
        job = state.jobs[job_id if job_id in state.jobs else state.plan.steps[0].step_id]
        cancels_out = writes and undos and undos[-1].outcome == "success"
        for write in () if cancels_out else (writes if job_id == made else undos)[-1:]:
            if write.intent.token not in told and (since := _what_became_of(write, job)):
                did = "went through" if write.outcome in e.REPLIES else "may have gone through"
                message = f"Before the store went backwards, a call of {name_of(write.intent.tool)} for {job_id} {did}."
                escalate(tx, job, "late_effect", e.Fault("late_effect", f"{message} {since}"))
                told = [*told, write.intent.token]
    tx.share(_name(state, PLAN), told or None, expires=True)


def _what_became_of(write: SentWrite, job: Job) -> str | None:
    """None if the job has come by that very effect in another way."""
    if not (job.may_stand and job.calls.last and is_same_call(write.intent, job.sent)):
        return "The plan has ended without it."
    is_made_again = write.intent.effect == "write" and job.calls.last.sent_at > write.at
    return "Its worker reported too late, and it was made again: it may exist twice." if is_made_again else None


def kept_for(tx: SharedTransaction, state: PlanState) -> list[str]:
    """The shared values that have the plan's arguments and outputs."""
    return [_name(state, job_id) for job_id in tx.shared(_name(state)) or ()]


def left_for(tx: SharedTransaction, plan: GonePlan) -> list[SentWrite]:
    return [write for job_id in tx.shared(_name(plan)) or () for write in writes_of(tx, plan, job_id)]


def erase(tx: SharedTransaction, plan: GonePlan) -> None:
    """The writes stay without their data, since a repeat of the plan's single call must still hear of them."""
    for job_id in tx.shared(_name(plan)) or ():
        if writes := writes_of(tx, plan, job_id):
            _store(tx, writes[0], [replace(write, data={}, output=None) for write in writes])


# Taking over


def take_over(tx: Transaction, job: Job) -> Evidence | None:
    """The writes that were put back for the job's prepared call, if there are any."""
    is_a_group = job.step.steps and has_put_back(tx)
    writes = put_back_for(tx, job, *arguments.call_of_group(tx, job)) if is_a_group else []
    writes = writes or put_back_for(tx, job, job.prepared.tool, job.prepared.args)
    return _take(tx, job, writes) if writes else None


def has_put_back(tx: Transaction) -> bool:
    """Whether any write of the plan has been."""
    return tx.shared(REWINDS) is not None and bool(tx.shared(_name(tx.state)))


def put_back_for(tx: Transaction, job: Job, tool: str, args: Digest) -> list[SentWrite]:
    state, call = tx.state, (name_of(tool), args)
    if tx.shared(REWINDS) is None:
        return []
    # A step makes one effect, whatever its arguments have become. But an item's or an agent's place says nothing, and
    # a plan that comes again may find a procedure edited.
    has_a_place = job.undoes or not (job.is_in_an_item or any(one.tool for one in state.above(job)))
    if has_a_place and (own := writes_of(tx, state, job.id)) and (state.call or own[-1].content == state.content):
        return own
    for owner in dict.fromkeys([job.id, *(tx.shared(_name(state, *call)) or ())]):
        for writes in _by_effect(writes_of(tx, state, owner)):
            if any(call in write.calls for write in writes):
                return writes
    return []


def leftovers(tx: SharedTransaction, state: PlanState) -> Iterator[list[SentWrite]]:
    """For each effect that was put back and that no job has taken over, its attempts. Undos are among them."""
    for job_id in tx.shared(_name(state)) or () if tx.shared(REWINDS) is not None else ():
        yield from _by_effect(writes_of(tx, state, job_id))


def place_of(tx: Transaction, job_id: str) -> str:
    """What stands for a job in its provider keys. One that takes over another's write swaps places with it."""
    return (tx.shared(REWINDS) is not None and tx.shared(_name(tx.state, "place", job_id))) or job_id


def _by_effect(writes: list[SentWrite]) -> list[list[SentWrite]]:
    """The attempts at each. After an earlier rewind, an item's place may have gone to another call."""
    effects: list[list[SentWrite]] = []
    for before, write in zip([None, *writes], writes, strict=False):
        is_another = before and (before.outcome == "success" or before.intent.args != write.intent.args)
        if not before or (is_another and write.intent.attempt <= before.intent.attempt):
            effects.append([])
        effects[-1].append(write)
    return effects


def _take(tx: Transaction, job: Job, writes: list[SentWrite]) -> Evidence:
    state, last = tx.state, writes[-1]
    undos = writes_of(tx, last, undo_of(last.job))
    is_unclear = not last.data or last.outcome == "invalid_output" or bool(undos)
    _store(tx, last, [other for other in writes_of(tx, last, last.job) if other not in writes])
    if last.job != job.id:
        for name, place in {job.id: place_of(tx, last.job), last.job: place_of(tx, job.id)}.items():
            tx.share(_name(state, "place", name), place, expires=True)
    tx.share(_name(last, undo_of(last.job)), None)
    tx.values |= last.data
    budgets.take_over(tx, job, _charges(writes))
    idempotency.hold(tx, job, last.intent.claims)
    idempotency.transfer(tx, job, [last.nonce, last.job])
    calls = []
    for write in (*undos, *writes):  # what the journal names is not put back again
        if is_over := bool(undos) and write.outcome in e.REPLIES:  # nor must its reply count as news
            tx.emit(e.ReturnedLate(job.id, write.intent.token, write.outcome or ""))
        calls.append(replace(write.intent, token="") if is_over else write.intent)
    if not last.data:
        calls[-1] = replace(calls[-1], tool=job.prepared.tool, args=job.prepared.args, value=job.prepared.value)
    output = tx.keep(last.output) if last.outcome == "success" and not is_unclear else None
    if output and REDACTED in encode(last.output):
        tx.emit(e.Redacted(job.id))
    fate = "Its reply was unusable, or it may have been undone since." if is_unclear else "Its outcome is unknown."
    error = None if output else e.Fault("error", f"This call was made before the store went backwards. {fate}")
    saw = Saw.FORGOTTEN_OTHER if is_unclear else Saw.FORGOTTEN
    return Evidence(
        saw, calls[-1], output, error, inherited=tuple(calls), key_since=last.key_since, address=last.address
    )


# Doubting the rest


def doubt(tx: Transaction, job: Job, intent: e.Intent, *, is_generated: bool) -> Evidence | None:
    """Whether the job may have made a write that nobody has put back. `intent` is the one that it would make now.

    It is raised once for each rewind, just before a write.
    """
    state, (last, _, _, finding) = tx.state, job.calls
    known_at = max(job.suspected_at, last.sent_at if last and last.intent.effect != "read" else 0)
    if not (rewinds := [rewind for rewind in tx.shared(REWINDS) or () if known_at <= rewind["noticed"]]):
        return None
    lost = () if job.uncertain else (replace(intent, token="", attempt=0),)
    if intent.effect == "idempotent" and (later := _later_write(tx, job)):
        message = f"The store has lost this step's outcome, but {later} was called after it. A repeat could undo that."
        return Evidence(Saw.FORGOTTEN_OTHER, error=e.Fault("error", message), inherited=lost, is_suspicion=True)
    has_another_call = bool(writes_of(tx, state, job.id))
    if not (rewinds := [one for one in rewinds if has_another_call or _reaches(one, state, job)]):
        return None
    since, noticed = min(one["since"] for one in rewinds), max(one["noticed"] for one in rewinds)
    may_differ = has_another_call or any(rewind["has_amendments"] for rewind in rewinds)
    if not job.uncertain:  # or its arguments are the ones that it had
        may_differ = may_differ or (state.predecessors is not None and state.inherited_at > since)
        may_differ = may_differ or (is_generated and not job.attempts) or _may_differ(state, job, since)
    message = "The store has gone backwards, and may have lost a call for this step"
    if (may_differ and intent.effect != "idempotent") or any(one.step.fallback for one in (job, *state.above(job))):
        saw, error = Saw.FORGOTTEN_OTHER, e.Fault("error", f"{message}, perhaps with other arguments.")
    elif job.uncertain or (finding and finding.at - tx.spec(job).settle > noticed):
        return None
    else:
        saw, error = Saw.FORGOTTEN, e.Fault("error", f"{message}.")
    # Another plan may have made the call, under a provider key of its own.
    has_another_key = intent.claims or state.submitted_at >= min(rewind["same_keys_until"] for rewind in rewinds)
    key_since = 0 if has_another_key else min(since, last.key_since) if last else since
    return Evidence(saw, error=error, inherited=lost, key_since=key_since, is_suspicion=True)


def _later_write(tx: Transaction, job: Job) -> str | None:
    """A job that was put back, and that can only have begun after this one had ended."""
    state = tx.state
    others: list[str] = tx.shared(_name(state)) or []
    if job.undoes:
        rolling_back = (job.led_by and state.leader_of(job).group) or state
        later = set(map(undo_of, (rolling_back.undo_order or ())[rolling_back.undos_begun :]))
    else:
        steps = (one for one in (job, *state.above(job)) if one.is_step and others)
        paths = {
            path_in(one.within, name)
            for one in steps
            for name in state.graph_in(one.within).later_than(one.step.step_id)
        }
        later = {
            other for other in others if any(other[: end.start()] in paths for end in _END_OF_A_STEP.finditer(other))
        }
    return next((other for other in others if other in later and writes_of(tx, state, other)), None)


def _reaches(rewind: Rewind, state: PlanState, job: Job) -> bool:
    may_have_run = bool(state.is_named or state.call or state.predecessors or job.request.claims) and (
        rewind["dismissed"] is None or state.began_at <= rewind["dismissed"]
    )
    return rewind["is_doubted"] and (state.began_at <= rewind["noticed"] or may_have_run)


def _may_differ(state: PlanState, job: Job, since: float) -> bool:
    """Whether a lost call may have had other arguments, which no key or lookup would then find."""
    ahead, seen = [job, *state.above(job)], set[str]()
    while ahead:
        one = ahead.pop()
        templates = templates_of(one.step)
        if one.given or one.request.approved or one.request.amendment:
            return True
        if any(reference.path[0] == "callbacks" for reference in references_in(templates)):
            return True
        for source in filter(None, (state.step_named(name, one.within) for name in steps_named_in(templates))):
            if source.id in seen or _is_as_it_was(source, since):
                continue
            if not source.step.compute:
                return True
            seen.add(source.id)
            ahead.append(source)
    return False


def _is_as_it_was(step: Job, since: float) -> bool:
    if step.deduplicated or (isinstance(step.phase, Ended) and step.phase.at <= since):
        return True
    # An idempotent repeat gets a reply of its own, and a person may have typed one.
    is_repeated = step.sent and step.sent.effect == "idempotent" and step.attempts
    return step.is_applied and not (is_repeated or step.was_escalated)


def writes_of(tx: SharedTransaction, plan: PlanState | SentWrite | GonePlan, job_id: str) -> list[SentWrite]:
    return _WRITES.validate_python(tx.shared(_name(plan, job_id)) or [])


def _store(tx: SharedTransaction, like: SentWrite, writes: list[SentWrite]) -> None:
    tx.share(_name(like, like.job), _WRITES.dump_python(writes, mode="json") or None, expires=True)


def _name(plan: PlanState | SentWrite | GonePlan, *parts: str) -> str:
    """With a job's id, its writes. With nothing, or a tool and arguments, the ids of the jobs that have such writes.

    With PLAN, the tokens of those that a person has been told of. With "place", see `place_of`.
    """
    return f"lost:{digest([plan.plan_id, plan.principal, *kept_apart(plan.tenant), *parts])}"


def _charges(writes: list[SentWrite]) -> tuple[e.Charge, ...]:
    """A job's attempts share one reservation."""
    return tuple(charge for charges in dict.fromkeys(write.charges for write in writes) for charge in charges)
