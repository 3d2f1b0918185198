"""What a journal needs from a store: to read, and to commit a change set unless what it read has changed.

That comparison is the only concurrency control. `store/redis/journals.py` implements it with one Lua script.
Times are seconds on the store's clock, and data is JSON text.
"""

from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from planward.contracts.values import Digest, Json
from planward.envelopes import WakeUp
from planward.machine.events import Identified
from planward.machine.tool_spec import Listing
from planward.machine.transaction import SharedTransaction, Transaction

CLOCK_SLACK = 0.1  # how far an estimate of the store's time may lag behind it
WEBHOOKS = "webhooks"  # a shared value: each webhook's topics, by its name


class Mark(NamedTuple):
    """A point in the store's history: see `witness.py`."""

    epoch: str
    commits: int


class Epoch(NamedTuple):
    commits: int
    began: float
    last_commit: float


class Tail(NamedTuple):
    entries: list[str]
    now: float  # when they were read
    value_bytes: int  # of all the plan's values


class Record(NamedTuple):
    """A part of a plan's state, as of a position in its journal: see `snapshots/`. Its name has no space."""

    name: str
    position: int
    text: str


@dataclass(slots=True)
class ReadSet:
    """What a decision has read. Its commit is a conflict if any of this is no longer true."""

    plan_id: str
    length: int  # of the journal. With 0 the plan is new, and must have no tombstone either.
    last_entry: str | None  # tells this journal from a later one under the same id
    shared: dict[str, str | None] = field(default_factory=dict)
    estimated_now: float | None = None  # if the decision did not read the clock
    at_least: Mark | None = None  # the store must be in that epoch, and no further back
    reserved: set[str] = field(default_factory=set)  # the decision's own reservations, which its commit ends
    mark: Mark | None = None  # the commit's answer: where the store is
    shared_held: bool = False  # and whether `shared` was still true, even if something else was not


@dataclass(slots=True)
class ChangeSet:
    """What a commit writes: a journal entry, values, and the shared values, leases, timers and messages in `tx`."""

    tx: Transaction
    entry: str | None  # None if the decision emitted no event
    status_before: str | None
    wake_up: WakeUp
    values: dict[str, str]  # texts by name, as `parts.py` makes them. One that is there already stays.
    format: int  # of the store. In 1, release 1's workers read it, and values do not count towards `value_bytes`.
    webhooks: dict[str, list[str]] | None = None
    needs_observer: bool = False  # it is made outside a worker, so a worker is asked to log it


@dataclass(frozen=True)
class Tombstone:
    """What is left of a plan that was erased or, with no `erased_by`, has expired. It keeps the id taken."""

    content: Digest
    signer: str | None
    principal: str | None
    status: str
    ended_at: float
    erased_by: str | None
    nonce: str
    records: tuple[str, ...]  # the idempotency records that the plan made
    predecessor: str | None = None
    call: dict[str, Json] | str | None = None  # a single call's result, or the id of the plan that it has joined
    called: Digest | None = None  # of a single call's scope and key
    tenant: str | None = None
    decisions: tuple[dict[str, Json], ...] = ()  # who decided what, without the data
    submitted: int | None = None  # in milliseconds. It tells the archive's plans with this id apart.
    last_entry: Digest | None = None  # if the plan may come back from the archive, its copy must end with this


class JournalStore(Protocol):
    def tail(self, plan_id: str, start: int, most: int | None = None) -> Tail:
        """The journal's entries from that index on."""

    def newest_records(self, plan_id: str, names: list[str], position: int) -> list[Record | None]:
        """Each name's last version up to that position, all as of one moment."""

    def records_under(self, plan_id: str, prefix: str) -> list[Record]:
        """Every version of the names that start so, by name and then by position."""

    def add_records(
        self, plan_id: str, entry: str, records: list[Record], follows: Record | None, *, afresh: bool
    ) -> bool:
        """Only if the journal has the entry at their position, and `follows` is the newest of the last one's name.

        With `afresh`, they replace all the plan's records. It gives up at once if the store is full or away.
        """

    def commit(self, reads: ReadSet, changes: ChangeSet | None) -> bool:
        """Write all or nothing. False is a conflict, which after a lost reply may be with this very commit."""

    def commit_shared(self, reads: ReadSet, tx: SharedTransaction, *, ends_epoch: bool) -> bool:
        """The same for a decision that is about no plan."""

    def reserve(self, reads: ReadSet, shared: set[str], seconds: float) -> None:
        """Unless somebody else has, make other commits to the journal or these values conflict for that long."""

    def confirm(self, plan_id: str, entry: str) -> None:
        """Wait until the entry is as durable as the settings ask, or raise `store_unavailable`."""

    def values(self, plan_id: str, names: list[str]) -> list[str | None]:
        """As they were stored. `parts.Joiner` makes them whole."""

    def shared_values(self, names: list[str]) -> list[str | None]: ...

    def tombstone(self, plan_id: str) -> Tombstone | None: ...

    def lease_end_and_recovery(self, token: str) -> tuple[float, float | None]:
        """When the lease ends (0 if there is none), and when the last outage did (None until a worker is back)."""

    def epochs(self) -> tuple[str, dict[str, Epoch]]:
        """The present one, and all that the store knows of, oldest first."""

    def attend(self, witness: str, until: float) -> dict[str, float]:
        """Note until when a witness may send writes. Returns the same of each that is alive or was lately."""

    def erased_since(self, since: float) -> list[str]: ...

    def key_retention(self) -> float: ...

    def installation(self) -> str:
        """What tells this one from others on the same server."""

    def now(self) -> float: ...

    def estimate_time(self) -> float | None:
        """The time with no round trip, for `commit` to check. None if it has to be read first."""

    def format(self) -> int:
        """The version of the store's format. It raises if that is newer than this release."""

    def refusal_of_plans(self) -> str | None:
        """Why the store is too full for a new plan, if it is."""

    def has_room_for_calls(self) -> bool: ...

    def tools(self) -> dict[str, Listing]:
        """Those that any worker has."""

    def principal_of(self, signer: str | None) -> Identified | None: ...
