"""Every key in Redis, spelled once. Times are milliseconds on Redis's clock.

A timer's member is `<job id> <plan id>`. Every unfinished job that needs no person is in BACKLOG, DUE, STOPPED or a
queue's `sent`.
"""

from planward.store import envelopes


class Key(str):
    """A connection puts its installation's prefix before each Key that it sends."""

    __slots__ = ()


PLANS_QUEUE = Key(envelopes.PLANS_QUEUE)  # list: plans from Celery producers, and a doorbell if a client has stored any
STEPS_QUEUE = Key(envelopes.STEPS_QUEUE)  # list: wake-ups for Celery workers
# With another broker these two, and the principals' results queues, are its outbox.
RESULTS_QUEUE = Key(envelopes.RESULTS_QUEUE)  # list: StateChanges
ESCALATIONS_QUEUE = Key(envelopes.ESCALATIONS_QUEUE)  # list: Escalations
RESULTS_QUEUES = Key("planward:queues")  # set: the other queues that StateChanges have been put on
DROPPED = Key("planward:dropped")  # hash: a queue to how many unread messages its cap has cost it

INTAKE = Key("planward:intake")  # list: messages taken from PLANS_QUEUE and not yet stored
NOTICES = Key("planward:notices")  # list: what was decided outside the workers, for one of them to log
CONFIRMATIONS = Key("planward:confirmations")  # string: a count, written only to give WAIT something to wait for
NOTHING = Key("planward:nothing")  # never there

BACKLOG = Key("planward:backlog")  # sorted set: stored plans that have not started, by when they came
DUE = Key("planward:due")  # sorted set: timers, by when to send a wake-up
SENT = Key("planward:sent")  # sorted set: timers whose wake-up is on its way, by when it was sent
ROUTES = Key("planward:routes")  # set: the named queues that wake-ups have been sent to
STOPPED = Key("planward:stopped")  # sorted set: timers that wait for a stop switch, by since when
LEASES = Key("planward:leases")  # sorted set: tokens of calls with no outcome yet, by when the lease ends

FORMAT = Key("planward:format")  # string: the version of the store's format
WORKERS = Key("planward:workers")  # sorted set: workers, by when they count as gone
MEMBERS = Key("planward:members")  # hash: a worker to what it says about itself
CATALOGS = Key("planward:catalogs")  # hash: a digest to the tools and webhooks of the workers that name it
STORAGE = Key("planward:storage")  # string: the retention and the watermark of the worker that started last
SIGNERS = Key("planward:signers")  # hash: a token's fingerprint to its principal and results queues
STEADY_SINCE = Key("planward:steady")  # string: since when workers have reached Redis with no gap; expires in one

PLANS = Key("planward:plans")  # sorted set: plan ids, by when they were submitted
STATUSES = Key("planward:statuses")  # hash: plan id to status, for listing
ENDED = Key("planward:ended")  # sorted set: ids of plans that may expire, by when they last changed
OPEN_ESCALATIONS = Key("planward:open")  # sorted set: escalation ids, by when they were opened
OPEN_BY_GROUP = Key("planward:open-by-group")  # sorted set: the same, in the order of their groups and ages
SWITCH_LOG = Key("planward:switchings")  # list: who turned which stop switch, when and why


def steps_queue(route: str | None) -> Key:
    """List: wake-ups for the workers of a named queue, or for the default one's."""
    return Key(envelopes.steps_queue(route))


def sent(route: str | None) -> Key:
    """Sorted set: SENT, for a named queue."""
    return Key(f"{SENT}:{route}") if route else SENT


def plans_of(principal: str) -> Key:
    """Sorted set: PLANS, for one principal."""
    return Key(f"{PLANS}:{principal}")


def journal(plan_id: str) -> Key:
    """List: one entry of events for each commit."""
    return Key(f"planward:journal:{plan_id}")


def values(plan_id: str) -> Key:
    """Hash: the plan, its arguments and its outputs, by digest."""
    return Key(f"planward:values:{plan_id}")


def tombstone(plan_id: str) -> Key:
    """String: what keeps the id of an erased or expired plan from running again."""
    return Key(f"planward:tombstone:{plan_id}")


def cursors(plan_id: str) -> Key:
    """Hash: `<queue> <consumer>` to the last of the plan's StateChanges that it has handled."""
    return Key(f"planward:cursors:{plan_id}")


def live(plan_id: str) -> Key:
    """Channel: the plan's LiveEvents."""
    return Key(f"planward:live:{plan_id}")


def shared(name: str) -> Key:
    """String: JSON that plans share, such as an idempotency record or a circuit breaker."""
    return Key(f"planward:shared:{name}")


def escalation(escalation_id: str) -> Key:
    """Hash: its `message`, and for a dead letter its `resolution`."""
    return Key(f"planward:escalation:{escalation_id}")


def run(content: str) -> Key:
    """String: the id that `planward run` gave a plan that has none, until it has shown that plan's end."""
    return Key(f"planward:run:{content}")


def webhook(name: str) -> Key:
    """List: the messages that a webhook has yet to be sent."""
    return Key(f"planward:webhook:{name}")


def webhook_retries(name: str) -> Key:
    """Sorted set: a webhook's messages that have failed, by when to try again."""
    return Key(f"planward:webhook-retries:{name}")


def turn(chore: str) -> Key:
    """String: the worker whose turn it is at a chore that one does for all. It expires."""
    return Key(f"planward:turn:{chore}")


def counts(period: str) -> Key:
    """Hash: what all workers have counted in a period. For `by:<process>`, a sorted set that stops double counting."""
    return Key(f"planward:counts:{period}")


def session(name: str) -> Key:
    """String: the fingerprint of the token that a browser has signed in with. It expires."""
    return Key(f"planward:session:{name}")


def timer(plan_id: str, job: str) -> str:
    return f"{job} {plan_id}"


def split_timer(member: str) -> tuple[str, str]:
    job, _, plan_id = member.partition(" ")
    return plan_id, job
