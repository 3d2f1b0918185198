"""Idempotency records that plans share, so that a named effect is made once however many plans ask for it.

A record is `held` by the job that is making the effect, `done` with its output, or left in `doubt` by a job that a
person ended. There is none while the effect is known not to exist.
"""

from dataclasses import asdict

from planward.contracts.values import Json, digest, encode
from planward.machine import events as e
from planward.machine.ports import Arguments, Refusal
from planward.machine.state import Job, undo_of
from planward.machine.tool_spec import name_of
from planward.machine.transaction import Transaction
from planward.payloads import REDACTED


def claims_on(
    tx: Transaction, tool: str, key: str, legacy_keys: list[str], args: Arguments, *principal: str | None
) -> tuple[e.Claim, ...]:
    """The key's record, and any that release 1 stored under its own spelling of the key.

    A step's key belongs to its plan's principal. The operator's belongs to none.
    """
    name, *legacy = (f"record:{digest([name_of(tool), one, *principal])}" for one in dict.fromkeys([key, *legacy_keys]))
    meaning, given = args.digests
    return tuple(e.Claim(record, meaning, (given,)) for record in (name, *tx.world.existing(legacy)))


def rival(tx: Transaction, job: Job) -> dict[str, Json] | None:
    """The record, if any, by which another job has made this job's effect, or may have."""
    for claim in job.claims:
        record: dict[str, Json] | None = tx.shared(claim.record)
        if record and not _owns(tx, job, record):
            is_same = {record["args"], *record.get("also", ())} & {claim.args, *claim.also}
            if not is_same and record["state"] != "held":
                raise Refusal("key_conflict", "The idempotency key was used before with other arguments.")
            return record
    return None


def of_others(tx: Transaction, job: Job, claims: tuple[e.Claim, ...]) -> list[dict[str, Json]]:
    found = (tx.shared(claim.record) for claim in claims)
    return [record for record in found if record and not _owns(tx, job, record)]


def stake(tx: Transaction, job: Job, claims: tuple[e.Claim, ...]) -> None:
    """Note which records cover the job, and free those that it held for other arguments."""
    if claims != job.claims:
        for claim in set(job.claims) - set(claims):
            if (record := tx.shared(claim.record)) and _owns(tx, job, record):
                tx.share(claim.record, None)
        tx.emit(e.Claimed(job.id, claims))


def inherit(tx: Transaction, job: Job, record: dict[str, Json]) -> None:
    """Take over a doubt that another plan left behind."""
    tx.keep(record["sent_args"])
    tx.keep(record.get("sent_value"))
    tx.emit(e.Doubted(job.id, tuple(e.Intent(**call | {"claims": job.claims}) for call in record["calls"])))
    if record["reported"]:
        tx.emit(e.Replied(job.id, tx.keep(record["output"])))
    for claim in job.claims:
        if tx.shared(claim.record) == record:
            tx.share(claim.record, None)


def rely_on(tx: Transaction, job: Job, record: dict[str, Json]) -> e.Ended:
    """End a job with another's effect, and note that, so that nobody undoes the effect unasked."""
    for claim in job.claims:
        if tx.shared(claim.record) == record and record["plan_id"] != tx.state.plan_id:
            tx.share(claim.record, record | {"relied_on_by": tx.state.plan_id})
    if REDACTED in encode([record["output"], record["verified"]]):
        tx.emit(e.Redacted(job.id))
    verified = None if record["verified"] is None else tx.keep(record["verified"])
    return e.Ended(job.id, "success", tx.keep(record["output"]), deduplicated=True, verified=verified)


def made_by_another(tx: Transaction, job: Job) -> dict[str, Json] | None:
    return next((record for record in of_others(tx, job, job.claims) if record["state"] == "done"), None)


def held_by_another(tx: Transaction, job: Job) -> str | None:
    """The plan that is at work on this job's effect."""
    return next((record["plan_id"] for record in of_others(tx, job, job.claims) if record["state"] == "held"), None)


def objection_to_undoing(tx: Transaction, job: Job) -> str | None:
    """Why the job's effect is not its alone to undo, if it is not."""
    for claim in job.claims:
        record = tx.shared(claim.record)
        if not record or not _owns(tx, job, record):
            return "Another plan has counted this effect as its own, and may have undone it."
        if record["relied_on_by"]:
            return f"Plan {record['relied_on_by']} has relied on this effect."
    return None


def update(tx: Transaction, job: Job) -> None:
    """Bring the job's records in line with what is known of its effect."""
    for claim in job.claims:
        record = tx.shared(claim.record)
        # An effect that turns out to stand takes the record back, so that its new owner does not make it again.
        if record and not _owns(tx, job, record) and (job.standing != "applied" or record["state"] == "done"):
            continue
        content = _content(tx, job, held=record is not None)
        owner = {"owner": [tx.state.nonce, job.id], "plan_id": tx.state.plan_id}
        owner |= {"args": claim.args, "also": list(claim.also)}
        reliance = {"relied_on_by": record and record["relied_on_by"]}
        tx.share(claim.record, content and content | owner | reliance)


def is_made_by(nonce: str, record: dict[str, Json] | None) -> bool:
    return record is not None and record["state"] == "done" and record["owner"][0] == nonce


def without_data(record: dict[str, Json]) -> dict[str, Json]:
    """A record of an effect that was made, with nothing of what the tool replied."""
    return record | {"output": None, "verified": None}


def _content(tx: Transaction, job: Job, held: bool) -> dict[str, Json] | None:
    jobs = tx.state.jobs
    if undo_of(job.id) in jobs and not (undo := jobs[undo_of(job.id)]).ending and (undo.running or undo.uncertain):
        return {"state": "held"}
    # A read's output is shared too, but not in place of a write that it stood in for.
    has_read = job.ending == "success" and job.standing == "none" and not (job.primary or job.deduplicated)
    if job.standing == "applied" or has_read:
        return {"state": "done", "output": tx.value(job.output), "verified": tx.value(job.verified)}
    if job.uncertain and job.ending and job.tool and job.args:
        sent = job.sent or e.Intent("", job.tool, job.args, 0, effect="write", value=job.value)  # a person made it
        calls = [*(call for call in job.unanswered if call != sent), sent]
        return {
            "state": "doubt",
            "calls": [_stored(call) for call in calls],
            "sent_args": tx.value(sent.args),
            "sent_value": tx.value(sent.value or None),
            "reported": job.standing == "reported",
            "output": tx.value(job.output),
        }
    if job.uncertain or job.phase == "running" or (held and job.phase == "scheduled"):
        return {"state": "held"}
    return None


def _stored(call: e.Intent) -> dict[str, Json]:
    """With no empty field, since a release-1 worker may read what a newer client writes, and knows no `value`."""
    return {name: field for name, field in asdict(call).items() if field is not None} | {"claims": []}


def _owns(tx: Transaction, job: Job, record: dict[str, Json]) -> bool:
    return bool(record["owner"] == [tx.state.nonce, job.id])
