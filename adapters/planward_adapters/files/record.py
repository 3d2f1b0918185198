"""What is kept about one change, in a folder named after its key.

A change and its undo are each one rename into or out of that folder, so its entries tell whether they have happened:

    intent    what is to change; written once the rest is on disk, and removed before it
    new       the file to come, inside any folders that it needs; gone once it is in place
    old       the file that was replaced or deleted; gone once it is restored
    undone    the file that was created, once it is taken away
    closed    an undo has begun, so no straggling attempt may make the change
"""

import os
import shutil
import stat
import time
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from io import BufferedRandom

from pydantic import BaseModel

from planward_adapters.files.tree import enter, fingerprint, status


class Intent(BaseModel):
    path: str
    existed: bool
    written: str | None = None
    """The new file's fingerprint. A delete has none."""
    new_folders: int = 0


@dataclass(frozen=True)
class Record:
    folder: int

    def has(self, name: str) -> bool:
        return status(self.folder, name) is not None

    def intent(self) -> Intent | None:
        if not self.has("intent"):
            return None
        with os.fdopen(os.open("intent", os.O_RDONLY | os.O_NOFOLLOW, dir_fd=self.folder), "rb") as file:
            return Intent.model_validate_json(file.read())

    def stands(self, intent: Intent) -> bool:
        """Whether the change has been made, and not undone."""
        if intent.written and self.has("new"):
            return False
        return self.has("old") if intent.existed else not self.has("undone")

    def stage(self, names: list[str], data: Iterable[bytes], replaced: os.stat_result | None) -> str:
        """Make `new`, which will take the first of these names. Gives the file's fingerprint."""
        *above, name = ["new", *names[1:]]
        with ExitStack() as stack:
            folders = [self.folder]
            for folder in above:
                os.mkdir(folder, dir_fd=folders[-1])
                folders.append(enter(stack, folders[-1], folder))
            file = stack.enter_context(_create(folders[-1], name))
            file.writelines(data)
            file.flush()
            if replaced:
                for owner in ((-1, replaced.st_gid), (replaced.st_uid, -1)):
                    with suppress(OSError):  # as far as this user may
                        os.fchown(file.fileno(), *owner)
                os.fchmod(file.fileno(), replaced.st_mode & 0o777)
            os.utime(file.fileno(), ns=(time.time_ns(),) * 2)  # the kernel's own stamp can be the same for two writes
            for descriptor in (file.fileno(), *folders):
                os.fsync(descriptor)
            return fingerprint(file)

    def declare(self, intent: Intent) -> None:
        with _create(self.folder, "draft") as file:
            file.write(intent.model_dump_json().encode())
            file.flush()
            os.fsync(file.fileno())
        os.fsync(self.folder)
        os.rename("draft", "intent", src_dir_fd=self.folder, dst_dir_fd=self.folder)
        os.fsync(self.folder)

    def close(self) -> None:
        if not self.has("closed"):
            _create(self.folder, "closed").close()
        os.fsync(self.folder)

    def clear(self) -> None:
        if self.has("intent"):
            os.unlink("intent", dir_fd=self.folder)
            os.fsync(self.folder)
        for name in os.listdir(self.folder):  # noqa: PTH208
            if (found := status(self.folder, name)) and stat.S_ISDIR(found.st_mode):
                shutil.rmtree(name, dir_fd=self.folder)
            else:
                os.unlink(name, dir_fd=self.folder)


def _create(folder: int, name: str) -> BufferedRandom:
    return os.fdopen(os.open(name, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o666, dir_fd=folder), "w+b")
