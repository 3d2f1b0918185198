"""Idempotency records that plans share, so that a named effect is made once however many plans ask for it.

A record is `held` by the job that is making the effect, `done` with its output, or left in `doubt` by a job that a
person ended. There is none while the effect is known not to exist.
"""

from dataclasses import asdict

from planward.contracts.values import Json, digest
from planward.machine import events as e
from planward.machine.draft import Draft
from planward.machine.facts import name_of
from planward.machine.ports import Refusal
from planward.machine.state import Job, undo_of


def claim_on(tool: str, key: str, args: Json, *principal: str | None) -> e.Claim:
    """A step's key belongs to its plan's principal. The operator's belongs to none."""
    return e.Claim(f"record:{digest([name_of(tool), key, *principal])}", digest(args))


def rival(draft: Draft, job: Job) -> dict[str, Json] | None:
    """The record, if any, by which another job has made this job's effect, or may have."""
    for claim in job.claims:
        record: dict[str, Json] | None = draft.shared(claim.record)
        if record and not _owns(draft, job, record):
            if record["args"] != claim.args and record["state"] != "held":
                raise Refusal("key_conflict", "The idempotency key was used before with other arguments.")
            return record
    return None


def taken_by_another(draft: Draft, job: Job, claims: tuple[e.Claim, ...]) -> bool:
    return any((record := draft.shared(claim.record)) and not _owns(draft, job, record) for claim in claims)


def stake(draft: Draft, job: Job, claims: tuple[e.Claim, ...]) -> None:
    """Note which records cover the job, and free those that it held for other arguments."""
    if claims != job.claims:
        for claim in set(job.claims) - set(claims):
            if (record := draft.shared(claim.record)) and _owns(draft, job, record):
                draft.share(claim.record, None)
        draft.emit(e.Claimed(job.id, claims))


def inherit(draft: Draft, job: Job, record: dict[str, Json]) -> None:
    """Take over a doubt that another plan left behind."""
    draft.keep(record["sent_args"])
    draft.emit(e.Doubted(job.id, tuple(e.Intent(**call | {"claims": ()}) for call in record["calls"])))
    if record["reported"]:
        draft.emit(e.Replied(job.id, draft.keep(record["output"])))
    for claim in job.claims:
        if draft.shared(claim.record) == record:
            draft.share(claim.record, None)


def rely_on(draft: Draft, job: Job, record: dict[str, Json]) -> None:
    """Note that the job takes another's effect for its own, so that nobody undoes it unasked."""
    for claim in job.claims:
        if draft.shared(claim.record) == record and record["plan_id"] != draft.state.plan_id:
            draft.share(claim.record, record | {"relied_on_by": draft.state.plan_id})


def relied_on_by(draft: Draft, job: Job) -> str | None:
    """Another plan that has taken this job's effect for its own."""
    others = ((draft.shared(claim.record) or {}).get("relied_on_by") for claim in job.claims)
    return next((plan for plan in others if plan), None)


def update(draft: Draft, job: Job) -> None:
    """Bring the job's records in line with what is known of its effect."""
    for claim in job.claims:
        record = draft.shared(claim.record)
        # An effect that turns out to stand takes the record back, so that its new owner does not make it again.
        if record and not _owns(draft, job, record) and (job.standing != "applied" or record["state"] == "done"):
            continue
        content = _content(draft, job, held=record is not None)
        owner = {"owner": [draft.state.nonce, job.id], "plan_id": draft.state.plan_id, "args": claim.args}
        reliance = {"relied_on_by": record and record["relied_on_by"]}
        draft.share(claim.record, content and content | owner | reliance)


def _content(draft: Draft, job: Job, held: bool) -> dict[str, Json] | None:
    jobs = draft.state.jobs
    if undo_of(job.id) in jobs and not (undo := jobs[undo_of(job.id)]).ending and (undo.running or undo.uncertain):
        return {"state": "held"}
    if job.standing == "applied" or (job.ending == "success" and not job.uncertain):
        return {"state": "done", "output": draft.value(job.output), "verified": draft.value(job.verified)}
    if job.uncertain and job.sent and job.ending:
        calls = [*(call for call in job.unanswered if call != job.sent), job.sent]
        return {
            "state": "doubt",
            "calls": [asdict(call) | {"claims": []} for call in calls],
            "sent_args": draft.value(job.sent.args),
            "reported": job.standing == "reported",
            "output": draft.value(job.output),
        }
    if job.uncertain or job.phase == "running" or (held and job.phase == "scheduled"):
        return {"state": "held"}
    return None


def _owns(draft: Draft, job: Job, record: dict[str, Json]) -> bool:
    return bool(record["owner"] == [draft.state.nonce, job.id])
