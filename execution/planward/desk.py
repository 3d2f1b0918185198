"""The client, with what Planward's own command line and web server need besides. None of that is public."""

from planward.client import Client
from planward.contracts.controls import results_queue
from planward.contracts.errors import PlanwardError
from planward.machine import rollback
from planward.machine.draft import Draft
from planward.machine.masking import Mask
from planward.store import keys
from planward.store.connection import Connection
from planward.store.journal import Journal
from planward.store.reading import Lookups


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

    def mask(self, plan_id: str) -> Mask:
        with self._journal.reading(plan_id) as reader:
            return Mask.of(reader.state, reader.state.jobs, reader.value)

    def rollback_preview(self, plan_id: str) -> list[tuple[str, str, str]]:
        """Each write, with its tool and what a rollback would do about it."""
        with self._journal.reading(plan_id) as reader:
            return rollback.preview(Draft(reader.state, Lookups(self._connection, reader), reader.now))

    def replay(self, plan_id: str, queue: str | None) -> int:
        try:
            return self._journal.publish_again(plan_id, queue and results_queue(queue))
        except ValueError as error:
            raise PlanwardError("invalid_input", str(error)) from None
