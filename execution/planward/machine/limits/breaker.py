"""A circuit breaker per tool and tenant, shared by all workers."""

from json import JSONDecodeError

from planward.contracts.values import Json
from planward.machine.events import Intent
from planward.machine.job import Job
from planward.machine.ports import Outcome
from planward.machine.tool_spec import name_of
from planward.machine.transaction import NEVER, Transaction

PROBE_POLL = 1.0
MOST_LISTED = 100  # tenants whose breakers of one tool are open
_REMEMBERED = 86_400  # seconds after its cooldown, for the breaker of a tenant that makes no further call
FAILURES = {"unavailable", "unauthorized", "timeout", "error"}
# What a tool's own code raises on arguments that it did not expect.
_MISTAKES = (ArithmeticError, AssertionError, AttributeError, LookupError, RecursionError, TypeError, ValueError)


def shared_name(tool: str, tenant: str | None = None) -> str:
    return f"breaker:{name_of(tool)}" + (f"@{tenant}" if tenant else "")


def list_name(tool: str) -> str:
    """A shared value: the tenants whose breakers have opened last and not closed. Some of those may have expired."""
    return f"open-breakers:{name_of(tool)}"


def closed_at(tx: Transaction, tool: str) -> float:
    """When to ask again whether a call may pass. A time that is not in the future means that it may."""
    breaker = tx.shared(shared_name(tool, tx.state.tenant))
    if not breaker:
        return 0
    is_awaited = breaker["probe"] and breaker.get("probe_until", NEVER) > tx.now
    if is_awaited and tx.world.lease_until(breaker["probe"]) > tx.now:
        return tx.now + PROBE_POLL
    return float(breaker["open_until"])


def pass_through(tx: Transaction, tool: str, token: str) -> None:
    """The first call after the cooldown is the probe, and the others wait for its outcome.

    They wait no longer than the tool's own timeout, since the probe's step may have set a far longer one.
    """
    if (breaker := tx.shared(shared_name(tool, tx.state.tenant))) and breaker["open_until"]:
        _save(tx, tool, breaker | {"probe": token, "probe_until": tx.now + tx.state.specs[tool].timeout})


def observe(tx: Transaction, job: Job, intent: Intent, outcome: Outcome) -> None:
    tool = intent.tool
    breaker = tx.shared(shared_name(tool, tx.state.tenant))
    if breaker is None and outcome.kind not in FAILURES:
        return
    if breaker and breaker["probe"] == intent.token:
        breaker = breaker | {"probe": None}
    if outcome.lost or outcome.kind == "unsent" or _is_the_senders_doing(tx, job, intent, outcome):
        _save(tx, tool, breaker)
    elif outcome.kind in FAILURES:
        spec = tx.state.specs[tool]
        breaker = breaker or {"failures": 0, "open_until": 0, "probe": None}
        failures = breaker["failures"] + 1
        open_until = tx.now + spec.breaker_cooldown if failures >= spec.breaker_failures else 0
        _save(tx, tool, breaker | {"failures": failures, "open_until": open_until})
    else:
        _save(tx, tool, None)


def _save(tx: Transaction, tool: str, breaker: Json) -> None:
    tenant = tx.state.tenant
    name = shared_name(tool, tenant)
    was_open, is_open = (one and one["open_until"] for one in (tx.shared(name), breaker))
    tx.share(name, breaker, lasts=tx.state.specs[tool].breaker_cooldown + _REMEMBERED if tenant else None)
    if tenant and (was_open or is_open):  # so the calls of healthy tenants never touch the list
        listed = tx.shared(list_name(tool)) or []
        if not is_open:
            tx.share(list_name(tool), [other for other in listed if other != tenant] or None)
        elif tenant not in listed:
            tx.share(list_name(tool), [*listed, tenant][-MOST_LISTED:])


def _is_the_senders_doing(tx: Transaction, job: Job, intent: Intent, outcome: Outcome) -> bool:
    """Whether a failure says more about the plan than about the service, so that it must not stop other plans."""
    if outcome.kind not in FAILURES:
        return False
    if isinstance(outcome.cause, _MISTAKES) and not isinstance(outcome.cause, JSONDecodeError | OSError):
        return True
    allowed = job.step.timeout.total_seconds() if job.step.timeout and intent.purpose == "call" else NEVER
    # A client library that is given `ctx.remaining` gives up a little early, and with an error of its own.
    ran_out = outcome.kind == "timeout" or outcome.latency_ms / 1000 >= allowed / 2
    return ran_out and allowed < tx.state.specs[intent.tool].timeout
