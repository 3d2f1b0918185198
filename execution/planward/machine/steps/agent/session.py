"""A session: agent turns that run one at a time, each of which is told of those before it.

Its shared value has the latest `turns`, and a `queue` whose first entry may go on. Both only point to steps. What a
turn said stays in its own plan, and so expires and is erased with it. A turn that waits for a person leaves the queue,
in the commit that pauses it, and joins it again at its next request or call.
"""

from collections.abc import Iterator
from functools import cache, partial
from typing import TypeAlias

from planward.contracts.errors import PlanwardError, quoted
from planward.contracts.plan import kept_apart
from planward.contracts.references import BadReference, Scope, references_in, resolve
from planward.contracts.values import Json, digest
from planward.machine import events as e
from planward.machine.job import Job, Running, Scheduled, Wait
from planward.machine.ports import Blocked
from planward.machine.state import PlanState
from planward.machine.transaction import Transaction

_Pointer: TypeAlias = list[str]  # a plan's id and nonce, and its step

_TURNS = 10  # that a turn is told of
_WAITING_ON = "another turn of its session"
_LONGEST_QUEUE = 100  # further turns join it when they find room
_POLL = 30  # seconds. A turn is woken when it is first, so this only matters if the one before it is lost.
_LONGEST_SILENCE = 600  # seconds for which a turn that starts no request or call keeps its place


def name_for(tx: Transaction, template: str, scope: Scope) -> str:
    """A gap in the key would put strangers in one session, so it is refused."""
    for reference in references_in(template):
        if type(value := reference.read(scope)) not in (str, int) or value == "":
            raise BadReference(f"The session {quoted(template)} needs text or a whole number in {reference}.")
    return f"session:{digest([tx.state.principal, *kept_apart(tx.state.tenant), str(resolve(template, scope))])}"


def enter(tx: Transaction, step: Job, job: Job) -> None:
    """Let `job`, a request or a call of the step's, go on. It is Blocked while another turn has the session."""
    if not (name := step.turn.session):
        return
    me, stored = _pointer(tx, step), tx.shared(name) or {"queue": [], "turns": []}
    entry = {"turn": me, "wake": job.id, "at": tx.now}
    queue, turns = [entry if one["turn"] == me else one for one in stored["queue"]], stored["turns"]
    while queue and queue[0] != entry and not _keeps_its_place(tx, queue[0]):
        del queue[0]
    if len(queue) < _LONGEST_QUEUE and entry not in queue:
        queue.append(entry)
    if is_first := queue[0] == entry:
        others = [turn for turn in turns if turn != me]
        turns = [*(turn for turn in others[:-_TURNS] if _is_unsettled(tx, turn)), *others[-_TURNS:], me]
    _save(tx, name, queue, turns, me)
    if not is_first:
        raise Blocked(_WAITING_ON, job.prepared.tool, tx.now + _POLL)


def update(tx: Transaction) -> None:
    """Take the turns that this decision has ended or paused out of their queues."""
    state = tx.state
    if not state.has_sessions:
        return
    is_held = any(isinstance(event, e.Held) for event in tx.events[tx.concluded :])
    changed = state.jobs if is_held else (one for job in tx.touched() for one in (job, *state.above(job)))
    for step in {job.id: job for job in changed}.values():
        if (name := step.turn.session) and not _is_under_way(state, step) and (stored := tx.shared(name)):
            me = _pointer(tx, step)
            _save(tx, name, [one for one in stored["queue"] if one["turn"] != me], stored["turns"], me)


def other_turns(tx: Transaction, step: Job) -> Iterator[tuple[Transaction, Job]]:
    """The latest ones of the step's session whose plans are still there, oldest first, each with its plan."""
    stored = tx.shared(step.turn.session) if step.turn.session else None
    return _find(tx, [turn for turn in (stored["turns"] if stored else ()) if turn != _pointer(tx, step)])


def objection(tx: Transaction, step: Job, write: Job) -> str | None:
    """Why a write may not be made beside another turn's. Whether a repeat is safe is not for a model to say."""
    for other, turn in other_turns(tx, step):
        for call in (call for call in other.state.items_of(turn) if call.label == write.label):
            if not call.ending or (_is_in_doubt(other.state, call) and call.given == write.given):
                return f"Another turn of this session has a call of {call.label} that is not settled. Make no other."
    return None


def _is_unsettled(tx: Transaction, pointer: _Pointer) -> bool:
    """Such a turn is kept however old it is, since `objection` needs it."""
    return any(
        not call.ending or _is_in_doubt(other.state, call)
        for other, turn in _find(tx, [pointer])
        for call in other.state.items_of(turn)
    )


def _is_in_doubt(state: PlanState, call: Job) -> bool:
    """The call, or any inside its procedure."""
    return any(job.uncertain for job in (call, *state.below(call)))


def _is_under_way(state: PlanState, step: Job) -> bool:
    """Whether it goes on with no person, signal or sleep. One that waits for a session inside a procedure makes way
    too, or two turns could each hold what the other needs."""
    for job in state.open_below(step):
        if isinstance(job.phase, Running):
            return True
        makes_way = (
            state.held or isinstance(job.kind, Wait) or (job.waiting_on == _WAITING_ON and job.led_by != step.id)
        )
        if isinstance(job.phase, Scheduled) and not makes_way:
            return True
    return False


def _keeps_its_place(tx: Transaction, entry: dict[str, Json]) -> bool:
    """A plan that is gone or stuck cannot leave the queue by itself."""
    for other, step in _find(tx, [entry["turn"]]):
        leases = (tx.world.lease_until(job.running.token) for job in other.state.open_below(step) if job.running)
        return _is_under_way(other.state, step) and tx.now < max([entry["at"] + _LONGEST_SILENCE, *leases])
    return False


def _find(tx: Transaction, pointers: list[_Pointer]) -> Iterator[tuple[Transaction, Job]]:
    plan = cache(partial(_plan, tx))
    for plan_id, nonce, step in pointers:
        if (other := plan(plan_id, nonce)) and step in other.state.jobs:
            yield other, other.state.jobs[step]


def _plan(tx: Transaction, plan_id: str, nonce: str) -> Transaction | None:
    if (plan_id, nonce) == (tx.state.plan_id, tx.state.nonce):
        return tx
    try:
        found = tx.world.other_plan(plan_id)
    except PlanwardError as error:
        if error.code != "not_found":  # or else it was erased while it was read
            raise
        return None
    is_the_same = found and (found[0].nonce, found[0].principal) == (nonce, tx.state.principal)  # an id may be reused
    return Transaction(*found, tx.now) if found and is_the_same else None


def _pointer(tx: Transaction, step: Job) -> _Pointer:
    return [tx.state.plan_id, tx.state.nonce, step.id]


def _save(tx: Transaction, name: str, queue: list[Json], turns: list[_Pointer], me: _Pointer) -> None:
    """And wake the turn that has become the first."""
    before = (tx.shared(name) or {}).get("queue", [])
    if queue and queue[0]["turn"] != me and queue[:1] != before[:1]:
        tx.wake_ups.append((queue[0]["turn"][0], queue[0]["wake"]))
    tx.share(name, {"queue": queue, "turns": turns}, expires=True)
