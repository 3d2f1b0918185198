"""Which workers may make a call: those that have its tool, and read its tool's queue."""

from planward.machine import events as e
from planward.machine.job import Job
from planward.machine.ports import Blocked, Gate
from planward.machine.tool_spec import ToolSpec
from planward.machine.transaction import NOW, Transaction


def describe(tx: Transaction, gate: Gate, tool: str) -> ToolSpec:
    """The tool's spec as this worker has it. It is journaled, so that clients can decide with no configuration."""
    spec = gate.spec(tool)
    known = tx.state.specs.get(tool)
    if spec is None or (known and spec.procedure and not known.procedure):
        raise Blocked(f"a worker that has {tool}", tool)
    if known and known.procedure:  # its text is as it was when the plan was accepted
        return known
    if spec is not known and spec != known:
        tx.emit(e.ToolDescribed(tool, spec))
    return spec


def forwards(tx: Transaction, job: Job, gate: Gate) -> bool:
    """Hand the job to the workers of another queue, if its next call is theirs. It keeps its slot and reservation."""
    if (tool := _next_tool(tx, job)) is None:
        return False
    spec = gate.spec(tool) or ((listing := tx.world.catalog().get(tool)) and listing.spec)
    if not spec or gate.serves(spec.queue):
        return False
    if (known := tx.state.specs.get(tool)) and known.procedure:
        return False
    if not known or known.queue != spec.queue:
        tx.emit(e.ToolDescribed(tool, spec))
    if known and known.queue != spec.queue:  # or workers that disagree would hand it back and forth at full speed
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
