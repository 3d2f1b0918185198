"""A tool's `concurrency`, across all workers: a semaphore with direct hand-off.

Its shared value has the tokens of the `calls` that hold a slot, and a wait queue. A freed slot is kept for the next
waiter.
"""

from planward.machine.events import Intent
from planward.machine.job import Job
from planward.machine.limits.wait_queue import KEPT_FOR, WaitQueue
from planward.machine.transaction import Transaction


class Semaphore(WaitQueue):
    def __init__(self, tx: Transaction, tool: str, *, per_tenant: bool = False) -> None:
        spec = tx.state.specs[tool]
        super().__init__(tx, "slots", tool, spec.tenant_concurrency if per_tenant else spec.concurrency, per_tenant)

    @property
    def _calls(self) -> list[str]:
        calls: list[str] = self._value.setdefault("calls", [])
        return calls

    def keep_for(self, job: Job, until: float = 0) -> bool:
        """Whether the job has a slot. If not, it is in the wait queue."""
        if not self.limit:
            return True
        tx, value, waiter = self._tx, self._value, self.waiter_of(job)
        if waiter not in value["kept"]:
            if tx.shared(waiter):
                # It woke by its own timer. Free the slots of timed-out calls whose workers have died since.
                value["calls"] = [token for token in self._calls if tx.world.lease_until(token) > tx.now]
            self._join(waiter, job)
        if waiter not in value["kept"]:
            return False
        value["limit"], value["kept"][waiter] = self.limit, max(until, tx.now) + KEPT_FOR
        self._save()
        return True

    def take(self, job: Job, token: str) -> None:
        if self.limit:
            del self._value["kept"][self.waiter_of(job)]
            self._calls.append(token)
            self._save()

    def release(self, token: str) -> None:
        if self.limit and token in self._calls:
            self._calls.remove(token)
            self.hand_out()

    def _in_use(self) -> int:
        return len(self._calls) + super()._in_use()


def release(tx: Transaction, call: Intent) -> None:
    """Free the call's slots: its tenant's, and everybody's."""
    for per_tenant in (True, False) if tx.state.specs[call.tool].has_limits else ():
        Semaphore(tx, call.tool, per_tenant=per_tenant).release(call.token)
