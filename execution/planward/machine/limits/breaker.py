"""A circuit breaker per tool, shared by all workers."""

from planward.machine.ports import Outcome
from planward.machine.tool_spec import name_of
from planward.machine.transaction import Transaction

PROBE_POLL = 1.0
FAILURES = {"unavailable", "unauthorized", "timeout", "error"}


def shared_name(tool: str) -> str:
    return f"breaker:{name_of(tool)}"


def closed_at(tx: Transaction, tool: str) -> float:
    """When to ask again whether a call may pass. A time that is not in the future means that it may."""
    breaker = tx.shared(shared_name(tool))
    if not breaker:
        return 0
    if breaker["probe"] and tx.world.lease_until(breaker["probe"]) > tx.now:
        return tx.now + PROBE_POLL
    return float(breaker["open_until"])


def pass_through(tx: Transaction, tool: str, token: str) -> None:
    """The first call after the cooldown is the probe, and the others wait for its outcome."""
    if (breaker := tx.shared(shared_name(tool))) and breaker["open_until"]:
        tx.share(shared_name(tool), breaker | {"probe": token})


def observe(tx: Transaction, tool: str, token: str, outcome: Outcome) -> None:
    breaker = tx.shared(shared_name(tool))
    if breaker and breaker["probe"] == token:
        breaker = breaker | {"probe": None}
    if outcome.lost or outcome.kind == "unsent":
        tx.share(shared_name(tool), breaker)
    elif outcome.kind in FAILURES:
        spec = tx.state.specs[tool]
        breaker = breaker or {"failures": 0, "open_until": 0, "probe": None}
        failures = breaker["failures"] + 1
        open_until = tx.now + spec.breaker_cooldown if failures >= spec.breaker_failures else 0
        tx.share(shared_name(tool), breaker | {"failures": failures, "open_until": open_until})
    else:
        tx.share(shared_name(tool), None)
