"""Making a change once for each key, and taking it back."""

import fcntl
import hashlib
import logging
import os
import time
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from datetime import timedelta

import planward
from planward_adapters.files.record import Intent, Record
from planward_adapters.files.tree import RECORDS, REFUSED, Place, Tree, enter, fingerprint, refusals, status

log = logging.getLogger(__name__)

_PRUNE_EVERY = 3600


class Changes:
    def __init__(self, tree: Tree, keep: timedelta) -> None:
        self._tree, self._keep, self._prune_at = tree, keep, 0.0

    def make(
        self, path: str, data: Iterable[bytes] | None, ctx: planward.ToolContext, *, overwrite: bool = True
    ) -> None:
        """Write the file or, with no data, delete it."""
        name = _name_for(ctx.idempotency_key)
        with ExitStack() as stack:
            with refusals(path):
                records = self._lock(stack, ctx)
                self._prune(records)
                record = Record(_enter_own(stack, records, name))
                earlier = record.intent()
                repeated = earlier and (record.stands(earlier) or record.has("closed"))
            if repeated:
                # The earlier attempt may have died before it could sync. Its folder may be gone by now.
                with suppress(NotADirectoryError), self._tree.place(path) as place:
                    os.fsync(place.folder)
            else:
                try:
                    with refusals(path):
                        place = stack.enter_context(self._tree.place(path))
                        _change(place, record, data, overwrite)
                except REFUSED:
                    _discard(records, name)
                    raise
                os.fsync(place.folder)
            os.fsync(record.folder)

    def undo(self, key: str, ctx: planward.ToolContext) -> str:
        """Gives the file's path."""
        name = _name_for(key)
        with ExitStack() as stack:
            with refusals(RECORDS):
                records = self._lock(stack, ctx)
                record = Record(enter(stack, records, name)) if status(records, name) else None
                if not (record and (intent := record.intent())):
                    # Not `NotFound`, which after a lost reply would count as undone.
                    raise planward.Rejected("There is no record of this change. It may be older than keep_days.")
            with refusals(intent.path):
                place = stack.enter_context(self._tree.place(intent.path))
                record.close()
                if stands := record.stands(intent):
                    _require_untouched(place, intent, f"{RECORDS}/{name}/old")
                if stands and intent.existed:
                    os.rename("old", place.rest[0], src_dir_fd=record.folder, dst_dir_fd=place.folder)
                elif stands:
                    os.rename(place.rest[0], "undone", src_dir_fd=place.folder, dst_dir_fd=record.folder)
            os.fsync(place.folder)
            os.fsync(record.folder)
            if stands:
                _remove_empty_folders(place, intent.new_folders)
            return intent.path

    def _lock(self, stack: ExitStack, ctx: planward.ToolContext) -> int:
        """Lock the folder of records, so that only one call changes the root at a time, across all workers."""
        records = _enter_own(stack, self._tree.open(stack), RECORDS)
        while ctx.remaining:
            with suppress(BlockingIOError):
                fcntl.flock(records, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return records
            time.sleep(0.005)
        raise planward.Unavailable("Other changes kept the folder busy until the timeout.")

    def _prune(self, records: int) -> None:
        if (now := time.time()) < self._prune_at:
            return
        self._prune_at, stop_at = now + _PRUNE_EVERY, time.monotonic() + 0.5
        for name in os.listdir(records):
            if (found := status(records, name)) and now - found.st_mtime > self._keep.total_seconds():
                _discard(records, name)
                if time.monotonic() > stop_at:  # a backlog must not use up one call's timeout
                    self._prune_at = now
                    return


def _change(place: Place, record: Record, data: Iterable[bytes] | None, overwrite: bool) -> None:
    """The rename comes last, so any refusal here means that nothing has changed."""
    record.clear()
    existing, name = place.file(), place.rest[0]
    if data is None:
        if not existing:
            raise planward.NotFound(f"There is no file {place.path}.")
        record.declare(Intent(path=place.path, existed=True))
        os.rename(name, "old", src_dir_fd=place.folder, dst_dir_fd=record.folder)
        return
    if existing and not overwrite:
        raise planward.Rejected(f"{place.path} exists already.")
    written = record.stage(place.rest, data, existing)
    if existing:
        os.link(name, "old", src_dir_fd=place.folder, dst_dir_fd=record.folder, follow_symlinks=False)
    record.declare(Intent(path=place.path, existed=bool(existing), written=written, new_folders=len(place.rest) - 1))
    # Other programs take no lock, and the syncs above have given them time.
    if _identity(place.file()) != _identity(existing):
        raise planward.Unavailable(f"Another program is changing {place.path}.")
    os.rename("new", name, src_dir_fd=record.folder, dst_dir_fd=place.folder)


def _identity(file: os.stat_result | None) -> int | None:
    return file.st_ino if file else None


def _require_untouched(place: Place, intent: Intent, kept_at: str) -> None:
    current = None
    if place.file():
        with place.open() as file:
            current = fingerprint(file)
    if current != intent.written or len(place.rest) > 1:
        kept = f" What it held before is in {kept_at}." if intent.existed else ""
        raise planward.Rejected(f"{place.path} has been changed since, so it is left as it is.{kept}")


def _remove_empty_folders(place: Place, count: int) -> None:
    with suppress(OSError):  # one that has other files by now stays
        for parent, name in list(zip(place.folders[:-1], place.path.split("/")[:-1], strict=True))[::-1][:count]:
            os.rmdir(name, dir_fd=parent)
            os.fsync(parent)


def _name_for(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()[:32]


def _enter_own(stack: ExitStack, folder: int, name: str) -> int:
    with suppress(FileExistsError):
        os.mkdir(name, 0o700, dir_fd=folder)  # an old file may have been private only through its folder
        os.fsync(folder)
    return enter(stack, folder, name)


def _discard(records: int, name: str) -> None:
    try:
        with ExitStack() as stack:
            Record(enter(stack, records, name)).clear()
        os.rmdir(name, dir_fd=records)
    except OSError as error:
        log.warning("%s/%s cannot be removed: %s", RECORDS, name, error.strerror)
