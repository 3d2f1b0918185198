"""Handing a job to the workers of its tool's queue. That is no wait: the job keeps its slot and its turn."""

from planward.machine import events as e
from planward.machine.draft import NOW, Draft
from planward.machine.ports import Gate
from planward.machine.state import Job
from planward.machine.waiting import Blocked


def forwards(draft: Draft, job: Job, gate: Gate) -> bool:
    """Whether the job's next call is for other workers. With no worker known to have its tool, it is not."""
    if (tool := _next_tool(draft, job)) is None:
        return False
    facts = gate.facts(tool) or ((listing := draft.world.catalog().get(tool)) and listing.facts)
    if not facts or gate.serves(facts.queue):
        return False
    known = draft.state.facts.get(tool)
    if not known or known.queue != facts.queue:
        draft.emit(e.Described(tool, facts))
    if known and known.queue != facts.queue:  # or such workers would hand it back and forth at full speed
        raise Blocked(f"workers that agree on the queue of {tool}", tool)
    draft.timers[job.id], draft.routes[job.id] = NOW, facts.queue
    return True


def _next_tool(draft: Draft, job: Job) -> str | None:
    if job.purpose != "call":
        return draft.facts(job).lookup if job.purpose == "lookup" else draft.facts(job).verify
    if job.uncertain and job.sent:
        return job.sent.tool
    if job.undoes:
        return draft.facts(draft.state.jobs[job.undoes]).undo
    return job.step.tool if job.is_ask else draft.state.pins.get(job.wanted.tool or "")
