"""A tool's `rate_limit`, across all workers.

Its shared value has a `log` of recent calls, which enforces the limit, and a wait queue. Only the waiters whose calls
are next have a reservation, and sleep until then. The rest have no time yet, so they move up when others leave.

Under a tenant's limit, `due` has the reservations whose time has come, and that wait for the limits of everybody.
"""

from math import ceil

from planward.machine.job import Job, Scheduled
from planward.machine.limits.wait_queue import KEPT_FOR, WaitQueue
from planward.machine.transaction import NEVER, Transaction

_SLICES = 100  # calls that are this close in a period share an entry of the log
_SLACK = 0.05  # seconds added to each period, so that one late wake-up does not push the next call past its reservation
_ROUNDING = 1e-4  # seconds: more than a time loses by being stored with KEPT_FOR added
_RESERVED_AHEAD = 5  # seconds' worth of calls: enough to hide a slow wake-up, and the most that a cancel can waste
_MOST_RESERVATIONS = 100  # since every call reads and writes them all


class RateLimit(WaitQueue):
    def __init__(self, tx: Transaction, tool: str, *, per_tenant: bool = False) -> None:
        spec = tx.state.specs[tool]
        self._rate = (spec.tenant_rate if per_tenant else spec.rate) or 0
        self._period = spec.tenant_rate_period if per_tenant else spec.rate_period
        ahead = min(ceil(_RESERVED_AHEAD * self._rate / self._period), _MOST_RESERVATIONS) if self._rate else None
        super().__init__(tx, "pace", tool, ahead, per_tenant)

    def reserve(self, job: Job) -> float | None:
        """When the call may go. A time in the future is reserved for it. With None it is in the wait queue."""
        if not self.limit:
            return 0
        value, now, free_at, waiter = self._value, self._tx.now, self._free_at(), self.waiter_of(job)
        if waiter not in value["kept"]:
            # A reservation that has lapsed, or that release 1 made and did not list, still comes before the queue.
            had_one = not self.per_tenant and isinstance(job.phase, Scheduled) and job.phase.has_reservation
            if free_at <= now and (had_one or not (value["kept"] or value["first"])):
                return 0
            if had_one:
                return self._keep(waiter, self._usable_at())
            self._join(waiter, job)
            if waiter not in value["kept"]:
                return None
        at = self._reserved_at(waiter)
        if at > now + _ROUNDING:
            return at
        if free_at <= now:
            return 0
        # Late calls have filled the period. After a long delay many are due at once, and are spread out again.
        return self._keep(waiter, free_at if free_at - now <= self._period / 10 else self._usable_at())

    def keep_for(self, job: Job, until: float) -> None:
        """The job's time has come, but it waits for another limit. So few of a tenant's jobs do that at once."""
        if self.limit:
            value, waiter = self._value, self.waiter_of(job)
            at = self._reserved_at(waiter) if waiter in value["kept"] else self._tx.now
            value.setdefault("due", {})[waiter] = at
            value["limit"], value["kept"][waiter] = self.limit, until + KEPT_FOR
            self._save()

    def count(self, job: Job) -> None:
        """The job's call goes now."""
        if self.limit:
            value, now, width = self._value, self._tx.now, self._period / _SLICES
            log = [entry for entry in value.get("log", ()) if entry[0] + self._period > now]
            merged = log.pop()[1] if log and log[-1][0] // width == now // width else 0
            value["log"], value["limit"] = [*log, [now, merged + 1]], self.limit
            value["kept"].pop(self.waiter_of(job), None)
            self.hand_out()

    def _keep(self, waiter: str, at: float) -> float:
        self._value["kept"][waiter] = at + KEPT_FOR
        self._value.get("due", {}).pop(waiter, None)
        self._save()
        return at

    def _reserved_at(self, waiter: str) -> float:
        return float(self._value.get("due", {}).get(waiter, self._value["kept"][waiter] - KEPT_FOR))

    def _save(self, lasts: float | None = None) -> None:
        if self.per_tenant:
            value = self._value
            value["due"] = {waiter: at for waiter, at in value.get("due", {}).items() if waiter in value["kept"]}
            lasts = NEVER if value["kept"] or value["first"] else self._period + KEPT_FOR  # the tenant may not be back
        super()._save(lasts)

    def _usable_at(self) -> float:
        spacing = (self._period * (1 + 1 / _SLICES) + _SLACK) / self._rate
        after_the_others = (self._reserved_at(waiter) + spacing for waiter in self._value["kept"])
        return max(self._tx.now, self._free_at(), *after_the_others)

    def _free_at(self) -> float:
        calls = 0
        for at, made in reversed(self._value.get("log", ())):
            if (calls := calls + made) >= self._rate:
                return float(at + self._period)
        return 0
