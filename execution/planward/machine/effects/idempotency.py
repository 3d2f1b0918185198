"""Idempotency records, which plans share so that a named effect is made once however many plans ask for it.

A record is `held` by the job that is making the effect, `done` with its output, or left in `doubt` by a job that a
person ended. There is none while the effect is known not to exist. A job has a *claim* on each record that covers it.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, replace
from functools import partial
from typing import TypeAlias

from planward.contracts import legacy_keys
from planward.contracts.equality import defaults_in
from planward.contracts.plan import kept_apart
from planward.contracts.references import BadReference, resolve, resolve_key
from planward.contracts.values import Json, digest, encode
from planward.machine import events as e
from planward.machine.effects import arguments
from planward.machine.job import PLAN, Job, Reported, Running, Scheduled, undo_of
from planward.machine.limits.routing import describe
from planward.machine.plan.scope import plan_scope
from planward.machine.ports import Arguments, Gate, Refusal
from planward.machine.tool_spec import name_of
from planward.machine.transaction import SharedTransaction, Transaction
from planward.payloads import REDACTED

Record: TypeAlias = dict[str, Json]

HOLDS_THE_KEY = ", which holds the idempotency key"
UPGRADE = "upgrade"  # a shared value in a store that was release 1's: until when it may hold that release's records


class Unsearchable(Exception):
    """Release 1 may have stored the key, in one of more spellings than can be looked for."""


def claims_of(tx: Transaction, gate: Gate, job: Job, tool: str, args: Arguments) -> tuple[e.Claim, ...]:
    """The records that cover a call. One covers a step and its fallback, whose tool may have its own key too."""
    if job.step.poll and not job.request.primary:  # it wants a new reading
        return ()
    asked = arguments.as_asked(tx, gate, job)
    if not (primary := job.request.primary):
        return _covering(tx, job, partial(_claims_of_step, tx, gate, job, tool), args, asked)
    own = _covering(tx, job, partial(_claims_of_tool, tx, gate, job, tool), args, asked)
    if job.step.steps or tx.state.specs[primary.tool].procedure:
        return own
    describe(tx, gate, primary.tool)
    first, first_asked = arguments.recall(tx, gate, primary), None
    with suppress(BadReference, Refusal):
        first_asked = gate.read(primary.tool, resolve(job.step.args, plan_scope(tx, job)), legacy=tx.state.is_legacy)
    shared = _covering(tx, job, partial(_claims_of_step, tx, gate, job, primary.tool), first, first_asked)
    if shared and first.given == job.step.args:
        resolve(first.given, plan_scope(tx, job))  # raises if they are still a template, which is no key
    covered = {claim.record for claim in shared}
    return shared + tuple(claim for claim in own if claim.record not in covered)


def _covering(
    tx: Transaction, job: Job, claims_for: Callable[[Arguments], tuple[e.Claim, ...]], *versions: Arguments | None
) -> tuple[e.Claim, ...]:
    """The claims of the first version of a call, and those by which a repeat of any version finds it.

    A plan may ask again for what a reviewer has amended, or for a value that is no longer its field's default.
    """
    sent, *others = filter(None, versions)
    if not (claims := {claim.record: claim for claim in claims_for(sent)}):
        return ()
    others = [args for args in others if args.given != sent.given]
    if any(claim.defaults for claim in claims.values()):
        others.append(sent.with_defaults_counted())
    for args in others:
        with suppress(BadReference):
            for claim in claims_for(args):
                if same := claims.get(claim.record):
                    claims[claim.record] = replace(
                        same, also=tuple(dict.fromkeys((*same.also, claim.args, *claim.also)))
                    )
                elif not of_others(tx, job, (claim,)):
                    claims[claim.record] = claim
    return tuple(claims.values())


def _claims_of_tool(tx: Transaction, gate: Gate, job: Job, tool: str, args: Arguments) -> tuple[e.Claim, ...]:
    if (key := gate.operator_key(tool, args)) is None:
        return ()
    return _claims_on(tx, tool, key, _legacy(tx, job, lambda: gate.legacy_keys(tool, args.given)), args)


def _claims_of_step(tx: Transaction, gate: Gate, job: Job, tool: str, args: Arguments) -> tuple[e.Claim, ...]:
    if claims := _claims_of_tool(tx, gate, job, tool, args):
        return claims
    if not (template := job.step.idempotency_key):
        return _claims_of_group(tx, job, tool, args)
    key = resolve_key(template, scope := plan_scope(tx, job))
    legacy = _legacy(tx, job, lambda: legacy_keys.spellings(template, scope))
    return _claims_on(tx, tool, key, legacy, args, tx.state.principal)


def _claims_of_group(tx: Transaction, job: Job, tool: str, args: Arguments) -> tuple[e.Claim, ...]:
    """A group's key, with a write's path in the group, is that write's."""
    for group in tx.state.above(job) if job.within and tx.state.specs[tool].effect != "read" else ():
        if group.group and (template := group.step.idempotency_key):
            key = encode([resolve_key(template, plan_scope(tx, group)), job.id.removeprefix(group.id)])
            return _claims_on(tx, tool, key, [], args, tx.state.principal)
    return ()


def _legacy(tx: Transaction, job: Job, spellings: Callable[[], list[str] | None]) -> list[str]:
    """Release 1's spellings of a key, in a store that may have them. It had no tenants."""
    if tx.state.tenant or not (upgrade := tx.shared(UPGRADE)):
        return []
    if (keys := spellings()) is None and tx.now < upgrade["until"] and not job.is_approved:
        raise Unsearchable
    return keys or []


def _claims_on(
    tx: Transaction, tool: str, key: str, legacy_keys: list[str], args: Arguments, *principal: str | None
) -> tuple[e.Claim, ...]:
    """The key's record, and any that release 1 stored under its own spelling of the key.

    A step's key belongs to its plan's principal. The operator's belongs to none. Both belong to the plan's tenant.
    """
    owner = [*principal, *kept_apart(tx.state.tenant)]
    name, *legacy = (f"record:{digest([name_of(tool), one, *owner])}" for one in dict.fromkeys([key, *legacy_keys]))
    meaning, given = args.digests
    defaults = defaults_of(args)
    return tuple(e.Claim(record, meaning, (given,), defaults) for record in (name, *tx.world.existing(legacy)))


def defaults_of(args: Arguments) -> tuple[str, ...]:
    return tuple(sorted({f"{digest(at)[:6]}={digest(item)[:8]}" for at, item in defaults_in(args.value)}))


def rival(tx: Transaction, job: Job) -> Record | None:
    """The record, if any, by which another job has made this job's effect, or may have."""
    for claim in job.request.claims:
        record: Record | None = tx.shared(claim.record)
        if record and _is_stale(tx, job, record):
            tx.share(claim.record, None)
        elif record and not _owns(tx, job, record):
            if not is_same(claim, record) and record["state"] != "held":
                raise Refusal("key_conflict", "The idempotency key was used before with other arguments.")
            return record
    return None


def _is_stale(tx: Transaction, job: Job, record: Record) -> bool:
    """It points to an effect that has been undone, or has a doubt that this job has settled under another key."""
    if record["state"] == "doubt" and job.calls.finding and job.sent and not _owns(tx, job, record):
        return bool(job.sent.token) and record["calls"][-1]["token"] == job.sent.token
    return "via" in record and not _is_done(tx.shared(record["via"]))


def is_same(claim: e.Claim, record: Record) -> bool:
    theirs = {record["args"], *record.get("also", ())}
    if theirs & set(claim.also):
        return True
    before, now = (dict(one.split("=") for one in found) for found in (record.get("defaults", ()), claim.defaults))
    return claim.args in theirs and all(now.get(place, value) == value for place, value in before.items())


def of_others(tx: Transaction, job: Job, claims: tuple[e.Claim, ...]) -> list[Record]:
    found = (tx.shared(claim.record) for claim in claims)
    return [record for record in found if record and not _owns(tx, job, record)]


def hold(tx: Transaction, job: Job, claims: tuple[e.Claim, ...]) -> None:
    """Make these the job's claims, and free the records that it held for other arguments."""
    if claims != job.request.claims:
        for claim in set(job.request.claims) - set(claims):
            if (record := tx.shared(claim.record)) and _owns(tx, job, record) and "put_back" not in record:
                tx.share(claim.record, None)
        tx.emit(e.Claimed(job.id, claims))


def inherit(tx: Transaction, job: Job, record: Record) -> tuple[e.Intent, ...]:
    """Take over a record that another plan left in doubt. Returns the calls that the doubt is about."""
    tx.keep(record["sent_args"])
    tx.keep(record.get("sent_value"))
    for claim in job.request.claims:
        if tx.shared(claim.record) == record:
            tx.share(claim.record, None)
    is_erased = record["sent_args"] is None  # and then they were equal to the job's own
    own = {"claims": job.request.claims} | (job.prepared._asdict() if is_erased else {})
    return tuple(e.Intent(**call | own) for call in record["calls"])


def transfer(tx: Transaction, job: Job, owner: list[str]) -> None:
    """The job has taken over another's write, so it gets that one's records."""
    for claim in job.request.claims:
        if (record := tx.shared(claim.record)) and record["owner"] == owner:
            tx.share(claim.record, record | {"owner": [tx.state.nonce, job.id], "plan_id": tx.state.plan_id})


def adopt(tx: Transaction, job: Job, record: Record | None) -> e.Ended:
    """End a job with another's effect, and note that in the record, so that nobody undoes the effect unasked."""
    assert record
    for claim in job.request.claims:
        if tx.shared(claim.record) == record and record["plan_id"] != tx.state.plan_id:
            tx.share(claim.record, record | {"relied_on_by": tx.state.plan_id, "relied_on_share": tx.state.share})
        elif tx.shared(claim.record) == record:  # of several, the one that shares the fewest groups with the owner
            others = filter(None, [job.id, record.get("relied_on_in")])
            farthest = min(others, key=partial(_groups_shared, record["owner"][1]))
            tx.share(claim.record, record | {"relied_on_in": farthest})
    if REDACTED in encode([record["output"], record["verified"]]):
        tx.emit(e.Redacted(job.id))
    verified = None if record["verified"] is None else tx.keep(record["verified"])
    output, is_given = tx.keep(record["output"]), "has_given_output" in record
    return e.Ended(job.id, "success", output, deduplicated=True, verified=verified, has_given_output=is_given)


def _groups_shared(job_id: str, other: str) -> int:
    return sum(other.startswith(job_id[: end + 1]) for end, character in enumerate(job_id) if character == ".")


def of_another(tx: Transaction, job: Job, state: str = "done") -> Record | None:
    """Another job's record of this job's effect: by default one that has made it, or with `held` one that is at it."""
    return next((record for record in of_others(tx, job, job.request.claims) if record["state"] == state), None)


def owner_named(tx: Transaction, record: Record) -> str:
    """The plan that has the record, for a sentence that this plan's submitter will read."""
    return _named(tx, record["plan_id"], record.get("share"))


def _named(tx: Transaction, plan_id: str, share: str | None) -> str:
    """An operator's key is shared by principals, who must not learn of each other's plans."""
    return f"Plan {plan_id}" if share == tx.state.share or plan_id == tx.state.plan_id else "Another plan"


def sharers(tx: Transaction, job: Job) -> list[str]:
    """The other plans that hold the keys of the job's write, or have relied on it. Only for those who see all plans."""
    write = tx.state.jobs[job.undoes] if job.undoes else job
    records = filter(None, (tx.shared(claim.record) for claim in write.request.claims))
    plans = {record.get(role) for record in records for role in ("plan_id", "relied_on_by")}
    return sorted(plans - {None, tx.state.plan_id})


def objection_to_undoing(tx: Transaction, job: Job, group: str = PLAN) -> str | None:
    """Why the job's effect is not for its plan, or for the group that rolls back, alone to undo, if it is not."""
    for claim in job.request.claims:
        record = tx.shared(claim.record)
        if not record or not _owns(tx, job, record):
            return "Another plan has counted this effect as its own, and may have undone it."
        if record["relied_on_by"]:
            return f"{_named(tx, record['relied_on_by'], record.get('relied_on_share'))} has relied on this effect."
        if group and (other := record.get("relied_on_in")) and not other.startswith(f"{group}."):
            return f"{other} has relied on this effect."
    return None


def update(tx: Transaction, job: Job, *, may_be_undone: bool = False) -> None:
    """Bring the job's records in line with what is known of its effect."""
    for claim in job.request.claims:
        record = tx.shared(claim.record)
        # An effect that turns out to stand takes the record back, so that its new owner does not make it again.
        if record and not _owns(tx, job, record) and (not job.is_applied or _is_done(record) or "put_back" in record):
            continue
        if record and "put_back" in record and not job.may_stand:  # the job has yet to take its write over
            continue
        content = _doubt(tx, job) if may_be_undone else _content(tx, job, held=record is not None)
        owner = {"owner": [tx.state.nonce, job.id], "plan_id": tx.state.plan_id, "share": tx.state.share}
        owner |= about(claim)
        reliance = {"relied_on_by": None} | {name: one for name, one in (record or {}).items() if "relied_on" in name}
        tx.share(claim.record, content and content | owner | reliance)


def put_back(tx: SharedTransaction, claim: e.Claim, owner: list[str], content: Record | None, sent_at: float) -> None:
    """The record of a write that the store had lost, or with no content, of one that has turned out not to be made.

    The latest write has the record. Since that one was sent, any earlier effect must have been undone.
    """
    record = tx.shared(claim.record) or {}
    is_its_own = "put_back" in record and record["owner"] == owner
    is_disputed = record.get("is_disputed") if is_its_own else _is_done(record or None)
    if (content and (is_its_own or record.get("put_back", 0) <= sent_at)) or (is_its_own and not is_disputed):
        rest = about(claim) | {"owner": owner, "put_back": sent_at, "is_disputed": is_disputed}
        tx.share(claim.record, content and content | rest | {"relied_on_by": None}, expires=True)


def put_in_doubt(tx: SharedTransaction, call: e.Intent, owner: list[str]) -> None:
    """The records of a write whose undo the store had lost. They get no data, which an erasure would have to find."""
    doubt = {"state": "doubt", "calls": [_stored(call)], "sent_args": None, "reported": False}
    for claim in call.claims:
        if _is_done(record := tx.shared(claim.record)) and record["owner"] == owner:
            tx.share(claim.record, without_data(record) | doubt)


def about(claim: e.Claim) -> Record:
    return {"args": claim.args, "also": list(claim.also), "defaults": list(claim.defaults)}


def _is_done(record: Record | None) -> bool:
    return record is not None and record["state"] == "done"


def is_made_by(nonce: str, record: Record | None) -> bool:
    return record is not None and _is_done(record) and record["owner"][0] == nonce


def without_data(record: Record) -> Record:
    """A record of an effect that was made, with nothing of what the tool replied."""
    return record | {"output": None, "verified": None}


def _content(tx: Transaction, job: Job, held: bool) -> Record | None:
    jobs = tx.state.jobs
    if undo_of(job.id) in jobs and not (undo := jobs[undo_of(job.id)]).ending and (undo.running or undo.uncertain):
        return {"state": "held"}
    # A read's output is shared too, unless the read was the fallback of a write.
    has_read = job.ending == "success" and not (job.may_stand or job.request.primary or job.deduplicated)
    if job.is_applied or has_read:
        given = {"has_given_output": True} if job.request.is_marked_done and job.output else {}
        return {"state": "done", "output": tx.value(job.output), "verified": tx.value(job.verified), **given}
    # One key of a step and its fallback may have led to another plan's effect. The others then point to that record.
    if job.deduplicated and job.ending == "success":
        theirs = (claim.record for claim in job.request.claims if of_others(tx, job, (claim,)))
        via = next((name for name in theirs if _is_done(tx.shared(name))), None)
        return tx.shared(via) | {"via": via} if via else None
    if job.uncertain and job.ending and job.tool and job.args:
        return _doubt(tx, job)
    if job.uncertain or isinstance(job.phase, Running) or (held and isinstance(job.phase, Scheduled)):
        return {"state": "held"}
    return None


def call_of(job: Job) -> e.Intent:
    tool, args, value = job.prepared
    return job.sent or e.Intent("", tool, args, 0, effect="write", value=value)  # a person may have made it


def _doubt(tx: Transaction, job: Job) -> Record:
    sent = call_of(job)
    calls = [*(call for call in job.calls.unanswered if call != sent), sent]
    return {
        "state": "doubt",
        "calls": [_stored(call) for call in calls],
        "sent_args": tx.value(sent.args),
        "sent_value": tx.value(sent.value or None),
        "reported": isinstance(job.effect, Reported),
        "output": tx.value(job.output),
        "address": job.address,
    }


def _stored(call: e.Intent) -> dict[str, Json]:
    """With no empty field, since a release-1 worker may read what a newer client writes, and knows no `value`."""
    return {name: field for name, field in asdict(call).items() if field is not None} | {"claims": []}


def _owns(tx: Transaction, job: Job, record: Record) -> bool:
    return bool(record["owner"] == [tx.state.nonce, job.id])
