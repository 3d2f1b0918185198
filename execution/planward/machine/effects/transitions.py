"""Whether a write may be sent, or sent again. That is decided here and nowhere else.

Theory of operation

A job knows one of five things about its write: it is NotMade, InDoubt, Reported, Applied or Undone. Only *evidence*
changes that: a call's outcome, a lookup, a person's word. The retry policy's wishes (RETRY and GIVE_UP) are put to the
same table, so that it has the last word on them too.

`advance` takes the first row of TABLE that fits the job's effect, the evidence and the row's condition. It journals the
move, and returns what to do `Then`, which `consequences.py` carries out. A pair with no row is a bug, and raises.

Four rules shape the table:

1. Doubt is sticky. A later refusal does not end it, since the earlier call may still have gone through.
2. A write in doubt is sent again only if the repeat is harmless. Otherwise it must be found absent first.
3. Absence is believed only while every call is quiet. A frozen worker's call looks dead and is not, so a call that
   shows life after such a finding brings the doubt back. That is the ugly part, and why jobs keep their `Finding`.
4. An idempotent write is harmless to repeat, but not after the next write. So its job ends only once it is quiet.

`may_send` is a second line of defence, which every intent passes. It works from the job's calls, leases and
records and does not use the table, so a mistake in one does not fool the other.

What the plan wants done about a failure (`fallback`, `on_failure`) is no matter of safety: see `plan/failure.py`.
"""

from collections.abc import Callable
from enum import Enum
from typing import Literal, NamedTuple

from msgspec import Struct

from planward.contracts.values import Digest
from planward.machine import events as e
from planward.machine.effects import idempotency
from planward.machine.escalations import escalate
from planward.machine.job import Applied, EffectState, InDoubt, Job, NotMade, Reported, Undone
from planward.machine.transaction import Transaction

# The last part of a key's life is not relied on: a request takes time to arrive, and clocks differ.
TRUSTED_KEY_LIFE = 0.9

UNSAFE = "Planward has stopped a write that it should not have begun"


class Saw(Enum):
    """The kinds of evidence, in the words of the manual's diagram."""

    SUCCESS = "a reply"
    REFUSAL = "a refusal"  # or the call was never sent, or is a read that failed
    UNKNOWN = "an unknown outcome"
    RETRY = "another attempt is due"
    GIVE_UP = "no further attempt"
    FOUND = "the lookup finds it"
    ABSENT = "the lookup finds nothing"
    DONE = "confirmed"  # by a verification, a person, or a reply that needs neither
    RESEND = "a person resends"
    LATE_SUCCESS = "a late reply"
    LATE_UNSENT = "it was never sent"
    OUTLIVED = "a cleared call shows life"
    INHERITED = "another plan's doubt"
    FORGOTTEN = "the store has lost a call, or may have"
    FORGOTTEN_OTHER = "it may have lost another call"  # which no key or lookup would find
    UNDO_APPLIED = "its undo succeeds"
    UNDO_UNKNOWN = "its undo is left in doubt"


class Then(Enum):
    SEND = "schedule the call"
    RETRY = "ask the retry policy"
    GIVE_UP = "make no further attempt"
    LOOK_UP = "look it up, once `settle` has passed"
    CONFIRM = "verify it, if its tool has a verification"
    ACCEPT = "take it as confirmed"
    AWAIT = "wait for the earlier attempt, and then confirm it again"
    KEEP_REPLY = "go by the reply of the earlier call"
    END = "end the job as a success"
    ADOPT = "end the job with the other plan's output"
    FAIL = "do what the plan says about a failure"
    ASK = "escalate"
    WARN = "tell a person that the job ended on a wrong belief"
    REFUSE = "refuse the person's decision"
    WAIT = "leave it to what is under way"
    IGNORE = "nothing"


class Evidence(Struct, frozen=True):
    saw: Saw
    call: e.Intent | None = None  # that it is about
    output: Digest | None = None
    error: e.Fault | None = None  # with a reply, how that breaks the tool's contract
    at: float = 0  # when the next attempt is due, or when the job's calls fell quiet
    retry_after: float = 0
    looked_at: float = 0  # when the lookup began
    verified: Digest | None = None
    inherited: tuple[e.Intent, ...] = ()
    key_since: float = 0  # of the inherited calls
    is_suspicion: bool = False  # as in `Doubted`
    by_a_person: bool = False
    address: Digest | None = None  # of the inherited calls


# The rows' conditions. Each docstring is a label in the manual's diagram.


def only_reads(tx: Transaction, job: Job, seen: Evidence) -> bool:
    """the tool only reads"""
    if seen.call:
        return seen.call.effect == "read"
    return not job.undoes and (not job.tool or tx.spec(job).effect == "read")


def malformed(tx: Transaction, job: Job, seen: Evidence) -> bool:
    """it is malformed"""
    return seen.error is not None


def already_gone(tx: Transaction, job: Job, seen: Evidence) -> bool:
    """an undo finds its target gone"""
    if not (job.undoes and seen.error and seen.error.kind == "not_found"):
        return False
    addresses = {job.address, tx.state.jobs[job.undoes].address}  # a server that the tenant has moved to never had it
    return len(addresses - {e.UNKNOWN_ADDRESS}) <= 1


def repeat_is_harmless(tx: Transaction, job: Job, seen: Evidence) -> bool:
    """it is idempotent, or its key is live"""
    return seen.at < repeatable_until(tx, job)


def taken_on_by_another(tx: Transaction, job: Job, seen: Evidence) -> bool:
    """another plan has its idempotency key"""
    # As when that one has inherited a write that was put back. It may resend it, under a provider key of its own.
    return bool(idempotency.of_others(tx, job, job.request.claims))


def can_look_up(tx: Transaction, job: Job, seen: Evidence) -> bool:
    """it has a lookup that has not been tried"""
    assert job.sent
    return (job.purpose == "call" or seen.saw is Saw.OUTLIVED) and tx.state.specs[job.sent.tool].lookup is not None


def looked_too_early(tx: Transaction, job: Job, seen: Evidence) -> bool:
    """a call ran until less than `settle` before"""
    return seen.at + tx.spec(job).settle > seen.looked_at


def another_call_outlived(tx: Transaction, job: Job, seen: Evidence) -> bool:
    """the lookup does not cover an earlier call"""
    return any(not is_same_call(call, job.sent) for call in outliving(tx, job))


def made_by_another(tx: Transaction, job: Job, seen: Evidence) -> bool:
    """another plan made it"""
    return (not job.attempts or not job.may_stand) and idempotency.of_another(tx, job) is not None


def still_runs(tx: Transaction, job: Job, seen: Evidence) -> bool:
    """a call still runs"""
    return quiet_at(tx, job) > tx.now


def could_overwrite(tx: Transaction, job: Job, seen: Evidence | None = None) -> bool:
    """an earlier idempotent attempt still runs"""
    calls = job.calls.unanswered
    return any(call.effect == "idempotent" and tx.world.lease_until(call.token) > tx.now for call in calls)


def was_overtaken(tx: Transaction, job: Job, seen: Evidence) -> bool:
    """it is an idempotent attempt that a later one overtook"""
    return bool(seen.call and seen.call.effect == "idempotent" and seen.call != job.sent)


def has_ended(tx: Transaction, job: Job, seen: Evidence) -> bool:
    """the step has ended"""
    return job.ending is not None


def was_undone(tx: Transaction, job: Job, seen: Evidence) -> bool:
    """it is the very effect that was undone"""
    return job.ending == "rolled_back" and is_one_effect(tx, job, seen.call)


def next_in_flight(tx: Transaction, job: Job, seen: Evidence) -> bool:
    """the next attempt is in flight"""
    return job.writing and seen.error is None


def the_only_doubt(tx: Transaction, job: Job, seen: Evidence) -> bool:
    """no other call is in doubt"""
    return isinstance(job.effect, InDoubt) and job.effect.only_the_last and seen.call == job.sent


def with_a_reply(tx: Transaction, job: Job, seen: Evidence) -> bool:
    """it had a reply"""
    return seen.output is not None


class Row(NamedTuple):
    effects: tuple[type[EffectState], ...]
    saw: Saw
    condition: Callable[[Transaction, Job, Evidence], bool] | None
    moves: tuple[type[EffectState], ...]  # the states that the effect goes through. With none, it stays.
    then: Then


UNCERTAIN = (InDoubt, Reported)
OPEN = (NotMade, InDoubt, Reported)
UNDOABLE = (Applied, InDoubt, Undone)  # the last two, when more is heard of an undo that has ended
ANY = (*OPEN, Applied, Undone)

# fmt: off
TABLE = [Row(*row) for row in (
    # The effect is      and there is       and if                 It becomes           and then

    # The outcome of the job's own call.
    ((NotMade,),         Saw.SUCCESS,       only_reads,            (),                  Then.CONFIRM),
    ((Reported,),        Saw.SUCCESS,       malformed,             (),                  Then.KEEP_REPLY),
    (OPEN,               Saw.SUCCESS,       malformed,             (Reported,),         Then.ASK),
    (OPEN,               Saw.SUCCESS,       None,                  (Reported,),         Then.CONFIRM),
    ((Reported,),        Saw.REFUSAL,       None,                  (),                  Then.KEEP_REPLY),
    ((InDoubt,),         Saw.REFUSAL,       already_gone,          (),                  Then.ACCEPT),
    ((NotMade, InDoubt), Saw.REFUSAL,       None,                  (),                  Then.RETRY),
    ((Reported,),        Saw.UNKNOWN,       None,                  (),                  Then.KEEP_REPLY),
    ((NotMade, InDoubt), Saw.UNKNOWN,       None,                  (InDoubt,),          Then.RETRY),

    # May it be sent again?
    ((NotMade,),         Saw.RETRY,         None,                  (),                  Then.SEND),
    ((InDoubt,),         Saw.RETRY,         taken_on_by_another,   (),                  Then.GIVE_UP),
    ((InDoubt,),         Saw.RETRY,         repeat_is_harmless,    (),                  Then.SEND),
    (UNCERTAIN,          Saw.RETRY,         None,                  (),                  Then.GIVE_UP),
    ((NotMade,),         Saw.GIVE_UP,       None,                  (),                  Then.FAIL),
    ((InDoubt,),         Saw.GIVE_UP,       can_look_up,           (),                  Then.LOOK_UP),
    (UNCERTAIN,          Saw.GIVE_UP,       None,                  (),                  Then.ASK),

    # Finding out.
    (UNCERTAIN,          Saw.FOUND,         malformed,             (Reported,),         Then.ASK),
    (UNCERTAIN,          Saw.FOUND,         None,                  (Reported,),         Then.CONFIRM),
    ((InDoubt,),         Saw.ABSENT,        looked_too_early,      (),                  Then.LOOK_UP),
    ((InDoubt,),         Saw.ABSENT,        another_call_outlived, (),                  Then.ASK),
    ((InDoubt,),         Saw.ABSENT,        None,                  (NotMade,),          Then.RETRY),
    ((Reported,),        Saw.ABSENT,        None,                  (),                  Then.ASK),
    (OPEN,               Saw.DONE,          made_by_another,       (NotMade,),          Then.ADOPT),
    ((NotMade,),         Saw.DONE,          only_reads,            (),                  Then.END),
    (OPEN,               Saw.DONE,          could_overwrite,       (Reported,),         Then.AWAIT),
    (OPEN,               Saw.DONE,          None,                  (Applied,),          Then.END),
    ((NotMade,),         Saw.RESEND,        None,                  (),                  Then.SEND),
    (UNCERTAIN,          Saw.RESEND,        still_runs,            (),                  Then.REFUSE),
    (UNCERTAIN,          Saw.RESEND,        None,                  (NotMade,),          Then.SEND),

    # News of a call after its timeout or its lease.
    ((Undone,),          Saw.LATE_SUCCESS,  was_overtaken,         (InDoubt,),          Then.WARN),
    (ANY,                Saw.LATE_SUCCESS,  was_undone,            (),                  Then.IGNORE),
    ((*OPEN, Undone),    Saw.LATE_SUCCESS,  has_ended,             (Reported, Applied), Then.WARN),
    (OPEN,               Saw.LATE_SUCCESS,  next_in_flight,        (Reported,),         Then.WAIT),
    ((NotMade, InDoubt), Saw.LATE_SUCCESS,  malformed,             (Reported,),         Then.ASK),
    ((NotMade, InDoubt), Saw.LATE_SUCCESS,  None,                  (Reported,),         Then.CONFIRM),
    (ANY,                Saw.LATE_SUCCESS,  None,                  (),                  Then.WAIT),
    ((InDoubt,),         Saw.LATE_UNSENT,   the_only_doubt,        (NotMade,),          Then.SEND),
    (ANY,                Saw.LATE_UNSENT,   None,                  (),                  Then.IGNORE),
    ((NotMade, Undone),  Saw.OUTLIVED,      has_ended,             (InDoubt,),          Then.WARN),
    ((NotMade,),         Saw.OUTLIVED,      can_look_up,           (InDoubt,),          Then.LOOK_UP),
    ((NotMade,),         Saw.OUTLIVED,      None,                  (InDoubt,),          Then.ASK),

    # A store that has gone backwards.
    (OPEN,               Saw.FORGOTTEN,     with_a_reply,          (InDoubt, Reported), Then.CONFIRM),
    (OPEN,               Saw.FORGOTTEN,     None,                  (InDoubt,),          Then.RETRY),
    (OPEN,               Saw.FORGOTTEN_OTHER, None,                (InDoubt,),          Then.ASK),

    # Other jobs' calls.
    ((NotMade,),         Saw.INHERITED,     with_a_reply,          (InDoubt, Reported), Then.GIVE_UP),
    ((NotMade,),         Saw.INHERITED,     None,                  (InDoubt,),          Then.GIVE_UP),
    (UNDOABLE,           Saw.UNDO_APPLIED,  None,                  (Undone,),           Then.IGNORE),
    (UNDOABLE,           Saw.UNDO_UNKNOWN,  None,                  (InDoubt,),          Then.IGNORE),
)]
# fmt: on

_ROWS = {
    (effect, saw): [row for row in TABLE if row.saw is saw and effect in row.effects] for effect in ANY for saw in Saw
}
_CLEARED_BY: dict[Saw, Literal["lookup", "person", "worker", "record"]] = {
    Saw.ABSENT: "lookup",
    Saw.RESEND: "person",
    Saw.LATE_UNSENT: "worker",
    Saw.DONE: "record",
}


def advance(tx: Transaction, job: Job, seen: Evidence) -> Then:
    """Journal what the evidence means for the job's effect, and say what is to follow."""
    for row in _ROWS[type(job.effect), seen.saw]:
        if row.condition is None or row.condition(tx, job, seen):
            for effect in row.moves:
                tx.emit(_event(job, effect, seen, row.then))
            return row.then
    raise AssertionError(f"No row says what {seen.saw.value} means for an effect that is {type(job.effect).__name__}.")


def _event(job: Job, effect: type[EffectState], seen: Evidence, then: Then) -> e.Event:
    if effect is Reported:
        other_call = None if seen.call == job.sent else seen.call
        return e.Replied(job.id, seen.output, other_call, seen.error if then is Then.ASK else None)
    if effect is Applied:
        return e.Confirmed(job.id, seen.output)
    if effect is InDoubt:
        has_a_cause = seen.saw in (Saw.OUTLIVED, Saw.FORGOTTEN, Saw.FORGOTTEN_OTHER) and not job.ending
        cause = seen.error if has_a_cause else None
        return e.Doubted(job.id, seen.inherited, cause, seen.key_since, seen.is_suspicion, seen.address)
    return e.Cleared(job.id, _CLEARED_BY[seen.saw]) if effect is NotMade else e.Ended(job.id, "rolled_back")


def may_send(tx: Transaction, job: Job, intent: e.Intent) -> bool:
    """Assert that a write's intent repeats none. If it could, Planward has a bug, and a person gets the job."""
    if objection := _objection(tx, job, intent):
        error = e.Fault("error", f"{UNSAFE}: {objection}.")
        escalate(tx, job, "in_doubt" if job.uncertain else "failed", error)
    return not objection


def _objection(tx: Transaction, job: Job, intent: e.Intent) -> str | None:
    last, finding, leases = job.calls.last, job.calls.finding, tx.world
    if isinstance(job.effect, InDoubt) and last:
        if not is_same_call(intent, last.intent) or intent.effect != last.intent.effect or intent.effect == "write":
            return "an earlier call is in doubt"
        if idempotency.of_others(tx, job, intent.claims):
            return "another plan has its idempotency key"
        is_forgotten = intent.effect == "keyed" and tx.now >= last.key_since + tx.spec(job).key_ttl
        return "the provider may have forgotten its key" if is_forgotten else None
    if not isinstance(job.effect, NotMade):
        return "it has been made"
    for call in (*job.calls.unanswered, *(finding.contradicted_by if finding else ())):
        if leases.lease_until(call.token) > tx.now:
            return "an earlier call still runs"
        ran_on = finding and (call in finding.contradicted_by or leases.renewed_until(call.token) > finding.at)
        if ran_on and not any(record["state"] == "done" for record in idempotency.of_others(tx, job, call.claims)):
            return "an earlier call ran on after it was looked for"
    return "another plan has its idempotency key" if idempotency.of_others(tx, job, intent.claims) else None


def repeatable_until(tx: Transaction, job: Job) -> float:
    """The time up to which a job in doubt may repeat its call. A call is judged by the class that it was sent with."""
    assert job.calls.last
    spec, sent_as = tx.spec(job), job.calls.last.intent.effect
    if sent_as == "write" or spec.effect != sent_as:
        return 0
    return job.calls.last.key_since + spec.key_ttl * TRUSTED_KEY_LIFE if sent_as == "keyed" else float("inf")


def quiet_at(tx: Transaction, job: Job) -> float:
    """When the last of the job's writes stopped running. It is in the future while one still does."""
    return max([job.calls.last_heard, *(tx.world.lease_until(call.token) for call in job.calls.unanswered)])


def outliving(tx: Transaction, job: Job) -> list[e.Intent]:
    """The calls that have shown life since they were found to have had no effect."""
    if not (finding := job.calls.finding):
        return []
    renewed = (call for call in job.calls.unanswered if tx.world.renewed_until(call.token) > finding.at)
    return [*finding.contradicted_by, *renewed]


def is_same_call(call: e.Intent, other: e.Intent | None) -> bool:
    return other is not None and (call.tool, call.args, call.key) == (other.tool, other.args, other.key)


def is_one_effect(tx: Transaction, job: Job, earlier: e.Intent | None) -> bool:
    """Whether an earlier call and the job's last make one effect between them."""
    assert earlier and job.calls.last
    last, sent_at, key_since = job.calls.last
    if earlier == last:
        return True
    key_was_kept = earlier.effect != "keyed" or sent_at < key_since + tx.spec(job).key_ttl
    is_a_repeat = earlier.effect != "write" and (earlier.effect, earlier.key) == (last.effect, last.key)
    return is_a_repeat and key_was_kept
