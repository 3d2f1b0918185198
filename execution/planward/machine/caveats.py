"""What a status leaves unsaid about writes. Programs rely on the statuses, so these are told beside them."""

from collections import Counter

from planward.machine.job import Job, NotMade, Undone, undo_of
from planward.machine.state import PlanState


def of_plan(state: PlanState) -> str | None:
    """For an ending that suggests that nothing stands, or that nothing is left open."""
    if state.successor and state.tally.may_stand:  # which may have undone or settled them since
        return f"Plan {state.successor} takes over its {_writes(state.tally.may_stand)}, and tells what stands now."
    stand, unknown = state.tally.applied, state.tally.may_stand - state.tally.applied
    if state.ending == "rolled_back":
        # A write that one of its own steps has made is counted with that step.
        own = {claim.record for job in state.jobs if job.effect != NotMade() for claim in job.request.claims}
        relying = (job for job in state.jobs if is_made_elsewhere(state, job))
        shared = sum(own.isdisjoint(claim.record for claim in job.request.claims) for job in relying)
        left = {
            f"{_writes_were(stand)} not undone": stand,
            f"{_writes(unknown)} may or may not stand": unknown,
            f"{_writes_were(shared)} made by another plan, and left to it": shared,
        }
        told = "; ".join(text for text, count in left.items() if count)
        return f"The rollback is not complete: {told}." if told else None
    return f"It has ended, but {_writes(unknown)} may or may not stand." if state.ending and unknown else None


def warnings_of(state: PlanState) -> list[str]:
    return [caveat] if (caveat := of_plan(state)) else []


def of_step(state: PlanState, job: Job) -> str | None:
    if not job.ending:
        return None
    if job.launched or job.is_group:
        return " ".join(filter(None, [_of_shortfall(state, job), _of_writes_below(state, job)])) or None
    if job.uncertain:
        return "Its write may or may not stand."
    if job.is_applied and job.ending != "success":
        return "Its write was made all the same."
    if job.is_applied and undo_of(job.id) in state.jobs and state.jobs[undo_of(job.id)].ending:
        return "Its write was not undone."
    return None


def shortfall(state: PlanState, leader: Job) -> Counter[str]:
    """Those of its items, steps or calls that have ended and not done their work, by what came of them."""
    return Counter(filter(None, (miss_of(state, job) for job in state.led_by(leader) if job.ending)))


def is_made_elsewhere(state: PlanState, job: Job) -> bool:
    """Whether it has taken the result of a write that some other step has made."""
    return job.deduplicated and not job.may_stand and job.tool is not None and state.specs[job.tool].effect != "read"


def miss_of(state: PlanState, job: Job) -> str | None:
    """What has come of a job that has ended, unless it has done its work."""
    if job.uncertain:
        return "in doubt"
    if job.ending == "success":
        return "incomplete" if (job.for_each.count or job.is_group) and shortfall(state, job) else None
    if job.ending == "skipped" and not job.was_escalated:  # a branch that was not taken
        return None
    return job.ending and job.ending.replace("_", " ")


def _of_shortfall(state: PlanState, leader: Job) -> str | None:
    if leader.ending != "success" or not (missed := shortfall(state, leader)):
        return None
    total, noun = len(state.led_by(leader)), "step" if leader.is_group else "call" if leader.step.agent else "item"
    counts = ", ".join(f"{count:,} {what}" for what, count in missed.most_common())
    return f"Of its {total:,} {noun}{'s' * (total != 1)}: {counts}."


def _of_writes_below(state: PlanState, leader: Job) -> str | None:
    if leader.ending == "success":
        return None
    writes = [job for job in state.below(leader) if job.may_stand]
    made = sum(job.is_applied for job in writes)
    left = {
        f"{_writes_were(made)} made in it, and not undone.": made,
        f"{_writes(len(writes) - made)} in it may or may not stand.": len(writes) - made,
    }
    return " ".join(text for text, count in left.items() if count)


def has_had_an_effect(state: PlanState, job: Job) -> bool:
    """Or may have, by a call of its own or of a job that it leads."""
    return any(
        one.may_stand or one.writing or isinstance(one.effect, Undone) or is_made_elsewhere(state, one)
        for one in (job, *state.below(job))
    )


def _writes_were(count: int) -> str:
    return f"{_writes(count)} {'was' if count == 1 else 'were'}"


def _writes(count: int) -> str:
    return f"{count:,} write{'s' * (count != 1)}"
