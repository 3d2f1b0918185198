"""Every key in Redis, spelled once. Times are milliseconds on Redis's clock.

A timer's member is `<job id> <plan id>`. Every unfinished job that needs no person has one, in TIMERS, in a named
queue's `timers`, or in one of the OLD sets.
"""

from collections.abc import Callable

from planward import envelopes
from planward.machine.job import PLAN

_DEADLINE = "\t"  # no job has this id


class Key(str):
    """A connection puts its installation's prefix before each Key that it sends."""

    __slots__ = ()


def _family(prefix: str) -> Callable[[str], Key]:
    return lambda name: Key(prefix + name)


PLANS_QUEUE = Key(envelopes.PLANS_QUEUE)  # list: plans from Celery producers
STEPS_QUEUE = Key(envelopes.STEPS_QUEUE)  # list: wake-ups for Celery workers
# With another broker, a relay empties these two and the principals' results queues.
RESULTS_QUEUE = Key(envelopes.RESULTS_QUEUE)  # list: StateChanges
ESCALATIONS_QUEUE = Key(envelopes.ESCALATIONS_QUEUE)  # list: Escalations
RESULTS_QUEUES = Key("planward:queues")  # set: the other queues that StateChanges have been put on
DROPPED = Key("planward:dropped")  # hash: a queue to how many unread messages its cap has cost it

INTAKE = Key("planward:intake")  # list: messages taken from PLANS_QUEUE and not yet stored
NOTICES = Key("planward:notices")  # list: what was decided outside the workers, for one of them to log
CONFIRMATIONS = Key("planward:confirmations")  # string: a count, written only to give WAIT something to wait for
REPLICAS = Key("planward:replicas")  # string: the server, and the most replicas that it has had online lately. Expires.
NOTHING = Key("planward:nothing")  # never there

BACKLOG = Key("planward:unstarted")  # sorted set: stored plans that have not started, by when they came
OLD_BACKLOG = Key("planward:backlog")  # sorted set: the same in format 1, where they had no wake-up yet
TIMERS = Key("planward:due")  # sorted set: timers and leases, by their state and a time. See `bands`.
SHARES = Key("planward:shares")  # hash: the id of a plan that has not ended, to its share and priority
ROUTED = Key("planward:routed")  # string: the named queue of each tool that has one
ROUTES = Key("planward:routes")  # set: the named queues that wake-ups have been sent to

# Format 1 has a sorted set for each of these bands. Its workers go on renewing their leases there, even if they thaw
# after an upgrade, so those are read where they are. The timers are moved: see `timers.adopt_old`.
OLD_SENT, OLD_STOPPED, OLD_LEASES = Key("planward:sent"), Key("planward:stopped"), Key("planward:leases")

FORMAT = Key("planward:format")  # string: the version of the store's format
EPOCH = Key("planward:epoch")  # string: `<present epoch> <count of commits> <time of the last> <time of the last INFO>`
EPOCHS = Key("planward:epochs")  # hash: when each epoch `:began`, and an earlier one's count of commits and its `:last`
WITNESSES = Key("planward:witnesses")  # sorted set: worker processes, by until when they may have sent writes
ERASED = Key("planward:erased")  # sorted set: ids of plans that were erased lately, by when, for workers to forget
WORKERS = Key("planward:workers")  # sorted set: workers, by when they count as gone
MEMBERS = Key("planward:members")  # hash: a worker to what it says about itself
CATALOGS = Key("planward:catalogs")  # hash: a digest to the tools, webhooks and schedules of the workers that name it
STORAGE = Key("planward:storage")  # string: the retention and the watermark of the worker that started last
SIGNERS = Key("planward:signers")  # hash: a token's fingerprint to its principal and results queues
STEADY_SINCE = Key("planward:steady")  # string: since when workers have reached Redis with no gap; expires in one

PLANS = Key("planward:plans")  # sorted set: plan ids, by when they were submitted
STATUSES = Key("planward:statuses")  # hash: plan id to status, for listing
CAVEATS = Key("planward:caveats")  # hash: plan id to what its status leaves unsaid; empty for a complete rollback
TENANTS = Key("planward:plan-tenants")  # hash: plan id to tenant, if it has one, for listing
ENDED = Key("planward:ended")  # sorted set: ids of plans that may expire, by when they last changed
OPEN_ESCALATIONS = Key("planward:open")  # sorted set: escalation ids, by when they were opened
OPEN_BY_GROUP = Key("planward:open-by-group")  # sorted set: the same, in the order of their groups and ages
OPEN_BY_TENANT = Key("planward:open-by-tenant")  # sorted set: those that have a tenant, by that and then likewise
CLOSED_BY_GROUP = Key("planward:closed-by-group")  # sorted set: closed escalations, by group and by when they closed
CLOSED_BY_TENANT = Key("planward:closed-by-tenant")  # sorted set: those that have a tenant, by that and then likewise
CLOSED_EXPIRING = Key("planward:closed-expiring")  # sorted set: the members of those two that no plan takes with it
OPENINGS = Key("planward:openings")  # sorted set: open escalations' ids, numbered in the order of their commits
OPENINGS_COUNT = Key("planward:openings:count")  # string: the last of those numbers
CHANNELS = Key("planward:channels")  # hash: a notification channel to how far it has got in OPENINGS
SWITCH_LOG = Key("planward:switchings")  # list: who set or lifted which stop switch, when and why
FILE_USES = Key("planward:file-uses")  # sorted set: `<digest> <plan id>`, for each file that a plan names or has saved
SHARED_WITH_FILES = Key("planward:shared-with-files")  # set: shared values that name a file, and came from no plan
UNNEEDED_FILES = Key("planward:unneeded-files")  # sorted set: `<owner>/<sha256>`, by the second since when

ARCHIVE = Key("planward:archive")  # hash: there if the store has an archive, with its `id` and `address` once known
ARCHIVE_PROBLEM = Key("planward:archive-problem")  # string: what last kept a worker from feeding it. It expires.
UNARCHIVED = Key("planward:unarchived")  # sorted set: ids of plans that have changed since their copy, by since when
UNARCHIVED_LATER = Key("planward:unarchived-later")  # sorted set: those that failed, by when to try again. It expires.
ERASURES = Key("planward:erasures")  # hash: those that have yet to reach the archive

# By plan id.
journal = _family("planward:journal:")  # list: one entry of events for each commit
head = _family("planward:head:")  # string: how an unfinished plan's last entry begins, as a cache
values = _family("planward:values:")  # hash: the plan, its arguments and its outputs, by digest
snapshots = _family("planward:snapshots:")  # sorted set: a long plan's state at some entries, as a cache
tombstone = _family("planward:tombstone:")  # string: what keeps the id of an erased or expired plan from running again
cursors = _family("planward:cursors:")  # hash: `<queue> <consumer>` to the last StateChange that it has handled
live = _family("planward:live:")  # channel: the plan's LiveEvents
changed = _family("planward:changed:")  # channel: an empty message for each commit with a StateChange or a new status

GONE = Key("planward:gone")  # hash: a webhook that a 410 has stopped, to the fingerprint of its URL

# By a webhook's name.
webhook = _family("planward:webhook:")  # list: the messages that have not been tried yet
webhook_retries = _family("planward:webhook-retries:")  # sorted set: those that have failed, by when to try again

# By a notification channel's name.
reminders = _family("planward:reminders:")  # sorted set: escalation ids, by when to tell of them again. Expires.

shared = _family("planward:shared:")  # string: JSON that plans share, such as an idempotency record or a breaker
reserved = _family("planward:reserved:")  # string: there while a decision that keeps losing has reserved it. Expires.
escalation = _family("planward:escalation:")  # hash: its `message`, its `closing`, a dead letter's `resolution`
leader = _family("planward:turn:")  # string: the worker that does a duty for all. It expires.
counts = _family("planward:counts:")  # hash: what all workers have counted in a period
counts_added = _family("planward:counts:by:")  # sorted set: the number of a process's last batch of counts
run = _family("planward:run:")  # string: the id that `planward run` gave a plan, by its digest, until it has ended
session = _family("planward:session:")  # string: a token's fingerprint, or a person as JSON. Expires.
failed_sign_ins = _family("planward:failed-sign-ins:")  # string: a count, for a bucket of addresses. Expires.
account_name = _family("planward:oidc:account:")  # string: the name that an account first signed in with
name_account = _family("planward:oidc:name:")  # string: the account that has that name
draft = _family("planward:draft:")  # string: a console form's fields, for a preview or through a sign-in. Expires.
DRAFT_BYTES = Key("planward:draft-bytes")  # string: of the drafts of people who were not signed in, lately. Expires.


def plans_of(principal: str | None, tenant: str | None = None) -> Key:
    """Sorted set: the part of PLANS that has this principal and this tenant. None is any."""
    index = f"planward:tenant-plans:{tenant}" if tenant else PLANS
    return Key(index if principal is None else f"{index}:{principal}")


def indexes_of(principal: str | None, tenant: str | None) -> set[Key]:
    """Every list that a plan is on."""
    return {plans_of(whose, for_whom) for whose in (None, principal) for for_whom in (None, tenant)}


def steps_queue(route: str | None) -> Key:
    """List: wake-ups for the workers of a named queue, or for the default one's."""
    return Key(envelopes.steps_queue(route))


def timers(route: str | None) -> Key:
    """Sorted set: the timers whose wake-ups are SENT or WAITING on a queue."""
    return Key(f"planward:timers:{route}") if route else TIMERS


def old_sent(route: str | None) -> Key:
    """Sorted set: OLD_SENT, for a named queue."""
    return Key(f"{OLD_SENT}:{route}") if route else OLD_SENT


def turns(route: str | None) -> Key:
    """Sorted set: the wake-ups that wait for room on a queue. Their timers are WAITING."""
    return Key(f"planward:turns:{route or ''}")


def timer(plan_id: str, job: str) -> str:
    return f"{job} {plan_id}"


def deadline_timer(plan_id: str) -> str:
    """A second timer for a plan that has not started, whose own is taken by its wake-up."""
    return timer(plan_id, _DEADLINE)


def split_timer(member: str) -> tuple[str, str]:
    job, _, plan_id = member.partition(" ")
    return plan_id, PLAN if job == _DEADLINE else job
