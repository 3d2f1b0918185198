"""The jobs of all plans that wait for one limit, first come first served.

The limit's shared value has the two ends of a linked list of shared values, one for each waiter. When there is room,
the first waiter leaves the list, the room is kept for it, and it is woken, so no later call can overtake it.
"""

from collections.abc import Sequence
from copy import deepcopy
from functools import cached_property

from planward.contracts.values import Json, digest
from planward.machine.job import Job
from planward.machine.tool_spec import name_of
from planward.machine.transaction import Transaction

KEPT_FOR = 60  # seconds, after which a waiter that has not come loses what is kept for it
HAND_OUT, PASS_ON = "hand_out", "pass_on"  # the kinds of errand
_MOST_SKIPPED = 8  # withdrawn waiters in one decision. Each is a round trip, in which its commit may lose to another.


class WaitQueue:
    """In the shared value, `kept` has the waiters that room is kept for, and until when. `limit` is how many fit."""

    def __init__(self, tx: Transaction, prefix: str, tool: str, limit: int | None) -> None:
        self._tx, self._prefix, self._tool, self.limit = tx, prefix, tool, limit
        self._name = f"{prefix}:{name_of(tool)}"

    @cached_property
    def _value(self) -> dict[str, Json]:
        """Read only when needed, since every call of the tool changes it."""
        stored = self._tx.shared(self._name) if self.limit else None
        return {"kept": {}, "first": None, "last": None} | deepcopy(stored or {})

    def withdraw(self, jobs: Sequence[Job]) -> bool:
        """Take jobs out of the list. Returns whether any was not in it, and so may have room kept for it.

        This touches only their own nodes, so it does not conflict with the tool's calls. A node does not know the one
        before it, so of each run of nodes the first stays, to be skipped, and so does the last of the whole list.
        """
        tx, waiters = self._tx, [self._waiter_of(job) for job in jobs]
        tx.world.prefetch(waiters)
        nodes = {waiter: node for waiter in waiters if (node := tx.shared(waiter))}
        following = {node["next"] for node in nodes.values()}
        dropped = {waiter for waiter, node in nodes.items() if waiter in following and node["next"]}
        for waiter, node in nodes.items():
            if waiter in dropped:
                tx.share(waiter, None)
                continue
            after = node["next"]
            while after in dropped:
                after = nodes[after]["next"]
            tx.share(waiter, node | {"job": None, "next": after})
        return len(nodes) < len(waiters)

    def pass_on(self, *jobs: Job) -> None:
        """The jobs have no use for the room that may be kept for them."""
        waiters = {self._waiter_of(job) for job in jobs} if self.limit else set()  # before the read, as it takes time
        if unused := waiters & self._value["kept"].keys():
            for waiter in unused:
                del self._value["kept"][waiter]
            self.hand_out()

    def hand_out(self, awake: str | None = None) -> None:
        """Keep what room there is for the first waiters, and wake all but the one that is `awake`."""
        if not self.limit:
            return
        tx, value, skipped = self._tx, self._value, 0
        value["kept"] = {waiter: until for waiter, until in value["kept"].items() if until > tx.now}
        while (waiter := value["first"]) and self._in_use() < value["limit"]:
            if skipped == _MOST_SKIPPED:
                self.defer(HAND_OUT)
                break
            node = tx.shared(waiter)
            tx.share(waiter, None)
            value["first"], value["last"] = node["next"], node["next"] and value["last"]
            if not node["job"]:
                skipped += 1
                continue
            value["kept"][waiter] = self._usable_at() + KEPT_FOR
            if waiter != awake:
                tx.wake_ups.append((node["plan_id"], node["job"]))
        self._save()

    def defer(self, kind: str) -> None:
        """Leave an errand to a later decision of this plan. If that never comes, the waiters' timers make up for it."""
        if (wake_up := (self._tx.state.plan_id, self.errand(kind))) not in self._tx.wake_ups:
            self._tx.wake_ups.append(wake_up)

    def errand(self, kind: str) -> str:
        """What its wake-up has in place of a job."""
        return f"{kind}:{self._prefix}:{self._tool}"

    def _in_use(self) -> int:
        return len(self._value["kept"])

    def _usable_at(self) -> float:
        """When the next waiter can use the room that it is given."""
        return self._tx.now

    def _waiter_of(self, job: Job) -> str:
        return f"place:{digest([self._name, self._tx.state.nonce, job.id])}"

    def _join(self, waiter: str, job: Job) -> None:
        """Put the job at the end of the list, unless it is in it, and see whether its time has come."""
        tx, value = self._tx, self._value
        value["limit"] = self.limit  # the newest known: a plan that hands out may have an older spec
        if node := tx.shared(waiter):
            tx.share(waiter, node | {"job": job.id})
        else:
            tx.share(waiter, {"plan_id": tx.state.plan_id, "job": job.id, "next": None})
            if value["last"]:
                tx.share(value["last"], tx.shared(value["last"]) | {"next": waiter})
            value["first"], value["last"] = value["first"] or waiter, waiter
        self.hand_out(awake=waiter)

    def _save(self) -> None:
        is_needed = any(part for name, part in self._value.items() if name != "limit")
        self._tx.share(self._name, deepcopy(self._value) if is_needed else None)
