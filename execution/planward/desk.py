"""The client, with what Planward's own command line and web server need besides. None of that is public."""

import json
from collections.abc import Collection

from planward.client import Client
from planward.contracts.controls import results_queue
from planward.contracts.errors import PlanwardError, did_you_mean, quoted
from planward.machine import rollback
from planward.machine.draft import Draft
from planward.machine.facts import matches, name_of
from planward.machine.masking import Mask
from planward.store import fleet, keys
from planward.store.connection import Connection
from planward.store.journal import Journal
from planward.store.reading import Lookups, Tombstone


class Desk(Client):
    @property
    def connection(self) -> Connection:
        return self._connection

    @property
    def journal(self) -> Journal:
        return self._journal

    @property
    def embedded(self) -> bool:
        return self._store.embedded

    def known_status(self, plan_id: str) -> str | None:
        status: str | None = self._connection.call("HGET", keys.STATUSES, plan_id)
        return status

    def last_status(self, plan_id: str) -> str:
        """Of a plan that is stored, or was."""
        if status := self.known_status(plan_id):
            return status
        gone = Tombstone.of(self._connection, plan_id)
        return gone.status if gone else self.status(plan_id).status

    def mask(self, plan_id: str, until_accepted: Collection[str] = ()) -> Mask:
        """It knows every value that the plan has had, since an old error may quote arguments that were amended since.

        A plan's tools, and so its sensitive fields, are known only once a worker has accepted it.
        """
        with self._journal.reading(plan_id) as reader:
            own = {name for facts in reader.state.facts.values() for name in facts.sensitive}
            names = own if reader.state.accepted else until_accepted
        return Mask(names, map(json.loads, self._connection.call("HVALS", keys.values(plan_id)) if names else ()))

    def require_a_tool(self, pattern: str) -> None:
        """A stop switch with a typo in it would stop nothing, and say that it had."""
        known = fleet.catalog(self._connection).tools
        if known and not any(matches(tool, pattern) for tool in known):
            hint = did_you_mean(pattern, map(name_of, known))
            raise PlanwardError("invalid_input", f"No worker has a tool that matches {quoted(pattern)}.{hint}")

    def rollback_preview(self, plan_id: str) -> list[tuple[str, str, str]]:
        """Each write, with its tool and what a rollback would do about it."""
        with self._journal.reading(plan_id) as reader:
            return rollback.preview(Draft(reader.state, Lookups(self._connection, reader), reader.now))

    def replay(self, plan_id: str, queue: str | None) -> int:
        try:
            return self._journal.publish_again(plan_id, queue and results_queue(queue))
        except ValueError as error:
            raise PlanwardError("invalid_input", str(error)) from None
