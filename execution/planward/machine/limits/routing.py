"""Handing a job to the workers of its tool's queue. That is no wait: the job keeps its slot and its turn."""

from planward.machine import events as e
from planward.machine.ports import Gate
from planward.machine.state import Job
from planward.machine.transaction import NOW, Transaction
from planward.machine.waiting import Blocked


def forwards(tx: Transaction, job: Job, gate: Gate) -> bool:
    """Whether the job's next call is for other workers. With no worker known to have its tool, it is not."""
    if (tool := _next_tool(tx, job)) is None:
        return False
    spec = gate.spec(tool) or ((listing := tx.world.catalog().get(tool)) and listing.spec)
    if not spec or gate.serves(spec.queue):
        return False
    known = tx.state.specs.get(tool)
    if not known or known.queue != spec.queue:
        tx.emit(e.ToolDescribed(tool, spec))
    if known and known.queue != spec.queue:  # or such workers would hand it back and forth at full speed
        raise Blocked(f"workers that agree on the queue of {tool}", tool)
    tx.timers[job.id], tx.routes[job.id] = NOW, spec.queue
    return True


def _next_tool(tx: Transaction, job: Job) -> str | None:
    if job.purpose != "call":
        return tx.spec(job).lookup if job.purpose == "lookup" else tx.spec(job).verify
    if job.uncertain and job.sent:
        return job.sent.tool
    if job.undoes:
        return tx.spec(tx.state.jobs[job.undoes]).undo
    return job.step.tool if job.is_ask else tx.state.pins.get(job.wanted.tool or "")
