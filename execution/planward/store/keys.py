"""Every key in Redis, spelled once. Times are milliseconds on Redis's clock.

A timer's member is `<job id> <plan id>`. Every unfinished job that needs no person is in BACKLOG, DUE, SENT or STOPPED.
"""

PLANS_QUEUE = "planward"  # list: plans from Celery producers, and a doorbell for each from a Client
STEPS_QUEUE = "planward.steps"  # list: wake-ups for Celery workers
RESULTS_QUEUE = "planward.results"  # list: StateChanges
ESCALATIONS_QUEUE = "planward.escalations"  # list: Escalations

INTAKE = "planward:intake"  # list: messages taken from PLANS_QUEUE and not yet stored
UNACKED = "planward:unacked"  # kombu's own records of wake-ups in hand, and the prefix of two more

BACKLOG = "planward:backlog"  # sorted set: stored plans that have not started, by when they came
DUE = "planward:due"  # sorted set: timers, by when to send a wake-up
SENT = "planward:sent"  # sorted set: timers whose wake-up is on its way, by when it was sent
STOPPED = "planward:stopped"  # sorted set: timers that wait for a stop switch, by since when
LEASES = "planward:leases"  # sorted set: tokens of calls with no outcome yet, by when the lease ends
WORKERS = "planward:workers"  # sorted set: workers, by when they count as gone
STEADY_SINCE = "planward:steady"  # string: since when workers have reached Redis with no gap; expires in one

PLANS = "planward:plans"  # sorted set: plan ids, by when they were submitted
STATUSES = "planward:statuses"  # hash: plan id to status, for listing
OPEN_ESCALATIONS = "planward:open"  # sorted set: escalation ids, by when they were opened
TOOLS = "planward:tools"  # set: the tools that workers have had, as name@version
SIGNERS = "planward:signers"  # hash: a token's fingerprint to its principal and results queues, as workers know them
SWITCH_LOG = "planward:switchings"  # list: who turned which stop switch, when and why


def journal(plan_id: str) -> str:
    """List: one entry of events for each commit."""
    return f"planward:journal:{plan_id}"


def values(plan_id: str) -> str:
    """Hash: the plan, its arguments and its outputs, by digest."""
    return f"planward:values:{plan_id}"


def cursors(plan_id: str) -> str:
    """Hash: `<queue> <consumer>` to the last of the plan's StateChanges that it has handled."""
    return f"planward:cursors:{plan_id}"


def live(plan_id: str) -> str:
    """Channel: the plan's LiveEvents."""
    return f"planward:live:{plan_id}"


def shared(name: str) -> str:
    """String: JSON that plans share, such as an idempotency record or a circuit breaker."""
    return f"planward:shared:{name}"


def escalation(escalation_id: str) -> str:
    """Hash: its `message`, and for a dead letter its `resolution`."""
    return f"planward:escalation:{escalation_id}"


def run(content: str) -> str:
    """String: the id that `planward run` gave a plan that has none, until it has shown that plan's end."""
    return f"planward:run:{content}"


def timer(plan_id: str, job: str) -> str:
    return f"{job} {plan_id}"


def split_timer(member: str) -> tuple[str, str]:
    job, _, plan_id = member.partition(" ")
    return plan_id, job
