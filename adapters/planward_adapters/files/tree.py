"""Reaching a path under the root one open folder at a time, so that no link is followed, whenever it appears."""

import errno
import hashlib
import os
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from io import BufferedIOBase
from pathlib import Path

import planward

RECORDS = ".planward-files"
_DEEPEST = 64  # each folder on the way holds a descriptor

# An error that is not here, such as EIO, leaves it open whether a rename took place.
_REFUSALS = {
    errno.ENOENT: planward.Unavailable,  # a folder or a record went away meanwhile, which says nothing about the file
    **dict.fromkeys((errno.EACCES, errno.EPERM, errno.EROFS), planward.Unauthorized),
    **dict.fromkeys((errno.ENAMETOOLONG, errno.EILSEQ), planward.InvalidArgs),
    **dict.fromkeys((errno.ELOOP, errno.ENOTDIR, errno.EISDIR, errno.EXDEV, errno.ENOTSUP), planward.Rejected),
    **dict.fromkeys((errno.ENOSPC, errno.EDQUOT, errno.EMFILE, errno.ENFILE, errno.ENOTEMPTY), planward.Unavailable),
}
REFUSED: tuple[type[Exception], ...] = (planward.NotFound, *set(_REFUSALS.values()))


@contextmanager
def refusals(path: str) -> Iterator[None]:
    """Turn OS errors into errors that mean no effect. Use it only while nothing has changed."""
    try:
        yield
    except OSError as error:
        if error.errno not in _REFUSALS:
            raise
        hint = " Links are not followed." if error.errno in (errno.ELOOP, errno.ENOTDIR) else ""
        raise _REFUSALS[error.errno](f"{path}: {error.strerror}.{hint}") from None


def checked_path(path: str) -> str:
    """A file has one spelling, so that a rule about its path cannot be dodged with another."""
    names = path.split("/")
    if {"", ".", ".."} & set(names) or "\0" in path:
        raise ValueError('Write a path under the root, like reports/may.txt, with no "..", "." or leading "/".')
    if RECORDS in map(str.casefold, names):
        raise ValueError(f"{RECORDS} holds the records for undo, and is closed to plans.")
    if len(names) > _DEEPEST:
        raise ValueError(f"A path has at most {_DEEPEST} parts.")
    return path


def enter(stack: ExitStack, folder: int, name: str) -> int:
    """Open a folder within another, for as long as the stack lasts."""
    inner = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder)
    stack.callback(os.close, inner)
    return inner


def status(folder: int, name: str) -> os.stat_result | None:
    try:
        return os.stat(name, dir_fd=folder, follow_symlinks=False)
    except FileNotFoundError:
        return None


def fingerprint(file: BufferedIOBase) -> str:
    """Includes the modification time, so that an undo spares a file that was rewritten with the same text."""
    file.seek(0)
    digest = hashlib.file_digest(file, "sha256").hexdigest()
    return f"{os.fstat(file.fileno()).st_mtime_ns}:{digest}"


@dataclass(frozen=True)
class Place:
    """A path, and those of its folders that exist, open and from the root down."""

    path: str
    folders: list[int]

    @property
    def folder(self) -> int:
        return self.folders[-1]

    @property
    def rest(self) -> list[str]:
        """The names below `folder`: any missing folders, then the file."""
        return self.path.split("/")[len(self.folders) - 1 :]

    def file(self) -> os.stat_result | None:
        found = status(self.folder, self.rest[0]) if len(self.rest) == 1 else None
        if found and not stat.S_ISREG(found.st_mode):
            raise planward.Rejected(f"{self.path} is a link, a folder or a special file.")
        return found

    def open(self) -> BufferedIOBase:
        if not self.file():
            raise planward.NotFound(f"There is no file {self.path}.")
        # The flags are for a link or a pipe that has been put in its place since.
        return os.fdopen(os.open(self.rest[0], os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=self.folder), "rb")


class Tree:
    def __init__(self, root: Path) -> None:
        self.root, self._was_mounted = root, os.path.ismount(os.path.realpath(root))

    def open(self, stack: ExitStack) -> int:
        # A volume that goes away leaves an empty folder, where every file and every earlier attempt would seem absent.
        if os.path.ismount(os.path.realpath(self.root)):
            self._was_mounted = True
        elif self._was_mounted:
            raise planward.Unavailable(f"The volume at {self.root} is no longer mounted. Mount it again.")
        try:
            root = os.open(self.root, os.O_RDONLY | os.O_DIRECTORY)
        except FileNotFoundError:
            # Perhaps a volume that is not mounted. A new, empty root would know nothing of earlier attempts.
            raise planward.Unavailable(f"The root {self.root} does not exist. Create or mount it.") from None
        stack.callback(os.close, root)
        return root

    @contextmanager
    def place(self, path: str) -> Iterator[Place]:
        with ExitStack() as stack:
            folders = [self.open(stack)]
            for name in path.split("/")[:-1]:
                try:
                    folders.append(enter(stack, folders[-1], name))
                except FileNotFoundError:
                    break
            yield Place(path, folders)
