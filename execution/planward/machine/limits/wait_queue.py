"""The jobs of all plans that wait for one limit, which is everybody's or one tenant's.

The limit's shared value has the two ends of a list, whose order is in `waiters.py`. When there is room, the next waiter
leaves the list, the room is kept for it, and it is woken, so no later call can overtake it.
"""

from collections.abc import Sequence
from copy import deepcopy
from functools import cached_property

from planward.contracts.values import Json
from planward.machine.job import Job
from planward.machine.limits import waiters
from planward.machine.tool_spec import name_of
from planward.machine.transaction import Transaction

KEPT_FOR = 60  # seconds, after which a waiter that has not come loses what is kept for it
HAND_OUT, PASS_ON = "hand_out", "pass_on"  # the kinds of errand
_MOST_SKIPPED = 4  # withdrawn waiters in one decision. Each takes round trips, in which its commit may lose to another.


class WaitQueue:
    """In the shared value, `kept` has the waiters that room is kept for, and until when. `limit` is how many fit."""

    def __init__(self, tx: Transaction, prefix: str, tool: str, limit: int | None, per_tenant: bool) -> None:
        self._tx, self._tool, self.limit, self.per_tenant = tx, tool, limit, per_tenant
        self._prefix = f"tenant-{prefix}" if per_tenant else prefix
        self._name = f"{self._prefix}:{name_of(tool)}" + (f"@{tx.state.tenant or ''}" if per_tenant else "")

    @cached_property
    def _value(self) -> dict[str, Json]:
        """Read only when needed, since every call of the tool changes it."""
        stored = self._tx.shared(self._name) if self.limit else None
        return {"kept": {}} | waiters.EMPTY | deepcopy(stored or {})

    def withdraw(self, jobs: Sequence[Job]) -> bool:
        """Take jobs out of the list. Returns whether any was not in it, and so may have room kept for it."""
        return waiters.withdraw(self._tx, [self.waiter_of(job) for job in jobs]) < len(jobs)

    def pass_on(self, *jobs: Job) -> None:
        """The jobs have no use for the room that may be kept for them."""
        names = {self.waiter_of(job) for job in jobs} if self.limit else set()  # before the read, as it takes time
        if unused := names & self._value["kept"].keys():
            for waiter in unused:
                del self._value["kept"][waiter]
            self.hand_out()

    def hand_out(self, awake: str | None = None) -> None:
        """Keep what room there is for the next waiters, and wake all but the one that is `awake`."""
        if not self.limit:
            return
        tx, value, skipped = self._tx, self._value, 0
        value["kept"] = {waiter: until for waiter, until in value["kept"].items() if until > tx.now}
        while value["first"] and self._in_use() < value["limit"]:
            if skipped == _MOST_SKIPPED:
                self.defer(HAND_OUT)
                break
            waiter, ends = waiters.take(tx, value)
            value |= ends
            if not waiter.job:
                skipped += 1
                continue
            value["kept"][waiter.name] = self._usable_at() + KEPT_FOR
            if waiter.name != awake:
                tx.wake_ups.append((waiter.plan_id, waiter.job))
        self._save()

    def defer(self, kind: str) -> None:
        """Leave an errand to a later decision of this plan. If that never comes, the waiters' timers make up for it."""
        if (wake_up := (self._tx.state.plan_id, self.errand(kind))) not in self._tx.wake_ups:
            self._tx.wake_ups.append(wake_up)

    def errand(self, kind: str) -> str:
        """What its wake-up has in place of a job."""
        return f"{kind}:{self._prefix}:{self._tool}"

    def waiter_of(self, job: Job) -> str:
        return waiters.node_name(self._name, self._tx.state.nonce, job.id)

    def _in_use(self) -> int:
        return len(self._value["kept"])

    def _usable_at(self) -> float:
        """When the next waiter can use the room that it is given."""
        return self._tx.now

    def _join(self, waiter: str, job: Job) -> None:
        """Put the job in the list, unless it is in it, and see whether its time has come."""
        tx, value = self._tx, self._value
        value["limit"] = self.limit  # the newest known: a plan that hands out may have an older spec
        if node := tx.shared(waiter):
            tx.share(waiter, node | {"job": job.id})
        elif not value["first"] and self._in_use() < value["limit"]:
            value["kept"][waiter] = self._usable_at() + KEPT_FOR
        else:
            ends = {end: value[end] for end in waiters.EMPTY}
            value |= waiters.add(tx, self._name, ends, waiters.Waiter(waiter, tx.state.plan_id, job.id))
        self.hand_out(awake=waiter)

    def _save(self, lasts: float | None = None) -> None:
        is_needed = any(part for name, part in self._value.items() if name != "limit")
        self._tx.share(self._name, deepcopy(self._value) if is_needed else None, lasts=lasts)
