"""The installation as a whole: its store, schedules, tools, workers and health."""

from contextlib import suppress
from datetime import datetime, timedelta
from typing import TYPE_CHECKING

from planward.contracts.commands import require_decider, require_switch
from planward.contracts.errors import PlanwardError, did_you_mean, quoted
from planward.contracts.limits import Limits
from planward.contracts.messages import Escalation
from planward.contracts.values import Json
from planward.machine.tool_spec import Listing, matches, name_of
from planward.service.reviewing import Reviewing
from planward.store import witness
from planward.store.redis import archiving, schedules, switches, workers
from planward.store.redis.schedules import ListedSchedule

if TYPE_CHECKING:
    from planward.observe import doctor, last_errors, slo


class Operating(Reviewing):
    def detach_archive(self, *, by: str, note: str | None = None) -> int:
        """Let plans expire without a copy. Returns how many erasures have not reached the archive."""
        require_decider(by, note)
        if not archiving.link(self._connection):
            raise PlanwardError("not_found", "The store has no archive.")
        self.stored.finish_erasing()
        archiving.detach(self._connection, by, note)
        return archiving.backlog(self._connection).erasures

    def recover(self, *, by: str) -> Escalation:
        """Say that the store has gone backwards, when no worker was there to see it."""
        require_decider(by, None)
        return self.escalation(witness.recover(self._connection, self._journal, by))

    def schedules(self, name: str | None = None) -> list[ListedSchedule]:
        """Those that workers have published, or just the one of that name."""
        return schedules.listed(self._connection, self._journal, name)

    def switch_schedule(self, name: str, *, pause: bool, by: str, note: str | None = None) -> None:
        require_decider(by, note)
        schedules.switch(self._connection, self._journal, name, pause=pause, by=by, note=note)

    def run_schedule(
        self, name: str, *, by: str, at: datetime | None = None, note: str | None = None
    ) -> tuple[str, bool]:
        """Have a worker start the run for a time, by default now. Returns its id, and whether it is new."""
        require_decider(by, note)
        return schedules.run(self._connection, self._journal, name, at, by, note)

    def require_a_tool(self, pattern: str) -> None:
        """A stop switch with a typo in it would stop nothing, and say that it had."""
        known = self.catalog()
        if known and pattern.strip() and not any(matches(tool, pattern) for tool in known):
            hint = did_you_mean(pattern, map(name_of, known))
            raise PlanwardError("invalid_input", f"No worker has a tool that matches {quoted(pattern)}.{hint}")

    def hold_tools(self, pattern: str, *, by: str, note: str | None = None, tenant: str | None = None) -> None:
        """Stop the calls of every plan, or of a tenant's, to the tools that match a name or a glob, such as `*`."""
        require_decider(by, note, pattern=pattern)
        require_switch(pattern, tenant)
        switches.change(self._connection, pattern, tenant, stop=True, by=by, note=note)

    def resume_tools(self, pattern: str, *, by: str, note: str | None = None, tenant: str | None = None) -> None:
        require_decider(by, note, pattern=pattern)
        if tenant is not None or pattern not in self.stop_switches():  # release 1 stored an empty pattern too
            require_switch(pattern, tenant)
        switches.change(self._connection, pattern, tenant, stop=False, by=by, note=note)

    def stop_switches(self) -> dict[str, Json]:
        return switches.read(self._connection)

    def has_workers(self) -> bool:
        return workers.any_living(self._connection)

    def newest_worker(self) -> workers.Member | None:
        """The last to start, whether or not it still runs."""
        return next(reversed(workers.remembered(self._connection)), None)

    def public_url(self) -> str | None:
        return worker.public_url if (worker := self.newest_worker()) else None

    def publish_limits(self, limits: Limits) -> None:
        workers.publish_limits(self._connection, limits)

    # Monitoring. Its modules are imported on use, since a client needs none of them.

    def ping(self) -> None:
        self._connection.ping()

    def tool_health(self, window: timedelta) -> "list[slo.ToolHealth]":
        from planward.observe import slo

        return slo.health(self._connection, window)

    def last_errors(self, pins: list[str], longest: float = float("inf")) -> "dict[str, last_errors.LastError]":
        """By tool. A message is masked as its plan is, and left out if that has more than `longest` entries to read."""
        from planward.observe import last_errors

        found = last_errors.read(self._connection, pins)
        for error in found.values():
            if error.plan_id and self.journal_lengths([error.plan_id])[0] <= longest:
                with suppress(PlanwardError):  # it has just been erased
                    error.message = self.mask(error.plan_id)(error.unmasked)
        return found

    def metrics(self) -> bytes:
        from planward.observe import prometheus

        return prometheus.render(self._connection)

    def examine(self, tools: dict[str, Listing] | None) -> "list[doctor.Diagnosis]":
        from planward.observe import doctor

        return list(doctor.examine(self._connection, tools, self.stored.archive))
