"""A step's expressions: its `when`, and a `compute`, whose values are its output."""

from collections.abc import Callable

from planward.contracts.durations import spell_duration
from planward.contracts.values import Digest, json_problems, size_of
from planward.machine import events as e
from planward.machine.job import Job
from planward.machine.plan.scope import plan_scope
from planward.machine.ports import Gate, Refusal
from planward.machine.transaction import Transaction

_SLOW = 0.02  # seconds. A quicker expression costs less than its step does.


def holds(tx: Transaction, job: Job, gate: Gate, condition: str) -> bool:
    if not job.within:  # it is asked only once
        return gate.holds(condition, plan_scope(tx, job))
    return gate.holds(condition, plan_scope(tx, job), _meter(tx, gate))


def output(tx: Transaction, job: Job, gate: Gate) -> Digest:
    assert job.step.compute
    limits, scope, values, size = gate.limits(), plan_scope(tx, job), {}, 0
    for name, text in job.step.compute.items():
        values[name] = gate.evaluate(text, scope, _meter(tx, gate))
        if (size := size + size_of(values[name])) > limits.output_size:
            raise Refusal("invalid_args", f"With {name}, the output has {size:,} bytes. {limits.stated('output_size')}")
    for problem in json_problems(values, ("compute",), depth=limits.depth):
        raise Refusal("invalid_args", str(problem))
    return tx.keep(values)


def _meter(tx: Transaction, gate: Gate) -> Callable[[float], None]:
    """Items and groups multiply expressions, so a plan's share one limit."""
    if tx.state.expression_time >= (limit := gate.limits().expression_time.total_seconds()):
        message = f"The plan's expressions have taken {spell_duration(limit)}, the limit (limits.expression_time)."
        raise Refusal("invalid_args", message)
    return lambda seconds: tx.emit(e.Evaluated(round(seconds, 3))) if seconds >= _SLOW else None
