"""A circuit breaker per tool, shared by all workers."""

from planward.machine.draft import Draft
from planward.machine.facts import name_of
from planward.machine.ports import Outcome

PROBE_POLL = 1.0
FAILURES = {"unavailable", "unauthorized", "timeout", "error"}


def shared_name(tool: str) -> str:
    return f"breaker:{name_of(tool)}"


def closed_at(draft: Draft, tool: str) -> float:
    """When to ask again whether a call may pass. A time that is not in the future means that it may."""
    breaker = draft.shared(shared_name(tool))
    if not breaker:
        return 0
    if breaker["probe"] and draft.world.lease_until(breaker["probe"]) > draft.now:
        return draft.now + PROBE_POLL
    return float(breaker["open_until"])


def pass_through(draft: Draft, tool: str, token: str) -> None:
    """The first call after the cooldown is the probe, and the others wait for its outcome."""
    if (breaker := draft.shared(shared_name(tool))) and breaker["open_until"]:
        draft.share(shared_name(tool), breaker | {"probe": token})


def observe(draft: Draft, tool: str, token: str, outcome: Outcome) -> None:
    breaker = draft.shared(shared_name(tool))
    if breaker and breaker["probe"] == token:
        breaker = breaker | {"probe": None}
    if outcome.lost or outcome.kind == "unsent":
        draft.share(shared_name(tool), breaker)
    elif outcome.kind in FAILURES:
        facts = draft.state.facts[tool]
        breaker = breaker or {"failures": 0, "open_until": 0, "probe": None}
        failures = breaker["failures"] + 1
        open_until = draft.now + facts.breaker_cooldown if failures >= facts.breaker_failures else 0
        draft.share(shared_name(tool), breaker | {"failures": failures, "open_until": open_until})
    else:
        draft.share(shared_name(tool), None)
