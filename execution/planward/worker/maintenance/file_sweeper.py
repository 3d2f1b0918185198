"""Deleting the files that no plan can need any more.

It lists a file's copies first and asks about its uses second. A call records its use before it saves a copy, and an
upload's copy is young, so neither can be lost to a sweep that is under way.
"""

import logging
import re
import time
from collections.abc import Collection
from itertools import groupby

from planward.blobs.files import owner_of
from planward.blobs.stores import DRAFTS, BlobStore, Stored
from planward.contracts.files import DIGEST
from planward.settings import Configuration
from planward.store.interface import Tombstone
from planward.store.reading import Reader
from planward.store.redis import file_uses, intake, queries, workers
from planward.store.redis.journals import Journals

log = logging.getLogger(__name__)

_HOUR, _DAY, _AFTER_A_FAILURE = 3600, 86400, 60
_OURS = re.compile(rf"[0-9a-f]{{32}}/[0-9a-f]{{64}}/\d+-[0-9a-f]+|{DRAFTS}/[0-9a-f]{{32}}")


class FileSweeper:
    def __init__(
        self, connection: Journals, configuration: Configuration, worker: str, blobs: BlobStore | None
    ) -> None:
        self._connection, self._settings, self._worker, self._blobs = connection, configuration.settings, worker, blobs
        self._swept_at, self._erasure = float("-inf"), list[str]()

    def sweep(self) -> float:
        """Every hour, and after an erasure."""
        connection, lease, began = self._connection, self._settings.lease.total_seconds(), time.monotonic()
        if workers.lead(connection, "files", self._worker, lease):
            retention, erasure = workers.storage(connection).retention, file_uses.last_erasure(connection)
            if erasure != self._erasure or began - self._swept_at > min(retention.total_seconds() / 4, _HOUR):
                if _awaits_plans(connection):
                    return min(lease / 2, 2)
                self._swept_at = began
                if self._blobs:
                    named = repr([workers.catalog(connection), self._settings.tools])  # schedules, procedures, undos
                    try:
                        Sweep(connection, self._blobs, set(DIGEST.findall(named))).run()
                    except OSError as error:
                        log.warning("Files that are no longer needed could not be deleted: %s", error)
                        return _AFTER_A_FAILURE
                file_uses.forget_gone_plans(connection)
                self._erasure = erasure
        return max(min(lease / 2, 2), 10 * (time.monotonic() - began))


def _awaits_plans(connection: Journals) -> bool:
    """Those on the plans queue, and those that a rewind has lost, have no uses recorded."""
    has_gone_backwards = any(group.reason == "store_rewound" for group in queries.groups(connection))
    return has_gone_backwards or intake.has_messages(connection)


class Sweep:
    """One pass over the store. `configured` are the digests that the configuration names."""

    def __init__(self, connection: Journals, blobs: BlobStore, configured: Collection[str] = ()) -> None:
        self._connection, self._blobs = connection, blobs
        self._kept = {*configured, *file_uses.in_shared_values(connection)}
        self._now, self._retention = connection.now(), workers.storage(connection).retention.total_seconds()
        self._unneeded = file_uses.unneeded(connection)
        self._owners: dict[str, str | None] = {}  # of stored plans. It is None until a worker has seen whose one is.

    def run(self) -> None:
        ours = (copy for copy in self._blobs.list() if _OURS.fullmatch(copy.key))
        for folder, copies in groupby(ours, lambda copy: copy.key.rpartition("/")[0]):
            for copy in self._to_delete(folder, sorted(copies)):
                self._blobs.delete(copy.key)
        for folder in self._unneeded:  # these are gone
            file_uses.set_unneeded(self._connection, folder, None)

    def _to_delete(self, folder: str, copies: list[Stored]) -> list[Stored]:
        if folder == DRAFTS:  # a crash has left them
            return [draft for draft in copies if self._now - draft.saved_at > _DAY]
        owner, digest = folder.replace("/", "/sha256:").split("/")
        since, erased_until = self._unneeded.pop(folder, None), self._erased_until(owner, digest)
        if erased_until is None:
            if since:
                file_uses.set_unneeded(self._connection, folder, None)
            # One copy will do, once no call is likely to be reading another.
            return copies[:-1] if self._now - copies[-1].saved_at > _HOUR else []
        if not since:
            file_uses.set_unneeded(self._connection, folder, self._now)
        # The wait is counted in this Redis, so an empty one that stands in until a backup is restored deletes nothing.
        has_waited = since is not None and self._now - since >= min(self._retention, _DAY)
        until = max(erased_until, self._now - self._retention if has_waited else 0)
        return [copy for copy in copies if copy.saved_at <= until]

    def _erased_until(self, owner: str, digest: str) -> float | None:
        """None if the file is needed. Otherwise when the last of its erased plans ended, or 0."""
        if digest in self._kept:
            return None
        plans, until = list(file_uses.plans_naming(self._connection, digest)), 0.0
        for plan_id in plans:
            gone = self._look_up(plan_id)
            if plan_id in self._owners and self._owners[plan_id] in (owner, None):
                return None
            if gone and owner_of(gone.principal, gone.tenant) == owner:  # anybody can name a digest
                if gone.erased_by:
                    until = max(until, gone.ended_at)
                elif gone.records or gone.call or gone.last_entry:  # for an adoption, a repeat or a rollback
                    return None
        has_a_new_use = plans != list(file_uses.plans_naming(self._connection, digest))
        return None if has_a_new_use else until

    def _look_up(self, plan_id: str) -> Tombstone | None:
        """Its tombstone. If it is still stored, this notes its owner instead."""
        if plan_id in self._owners:
            return None
        plan = Reader(self._connection, plan_id).state_or_tombstone()
        if plan is None or isinstance(plan, Tombstone):
            return plan
        is_known = plan.accepted or plan.principal or plan.ending
        self._owners[plan_id] = owner_of(plan.principal, plan.tenant) if is_known else None
        return None
