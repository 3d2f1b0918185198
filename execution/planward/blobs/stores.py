"""Where objects are kept."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import IO, BinaryIO, NamedTuple, Protocol

from planward.contracts.errors import PlanwardError
from planward.extras import how_to_add

VARIABLE = "PLANWARD_BLOB_URL"
DRAFTS = "drafts"


class Stored(NamedTuple):
    key: str
    saved_at: float


class BlobStore(Protocol):
    """A failure is an OSError."""

    def draft(self) -> AbstractContextManager[IO[bytes]]:
        """A temporary file, for bytes whose digest is not known yet."""

    def put(self, key: str, draft: IO[bytes]) -> None:
        """It is durable when this returns."""

    def get(self, key: str) -> BinaryIO:
        """A local file."""

    def list(self, prefix: str = "") -> Iterator[Stored]:
        """The objects of one folder come together."""

    def delete(self, key: str) -> None: ...


def locate(data_folder: Path | None) -> BlobStore | None:
    """PLANWARD_BLOB_URL, else a folder beside the embedded server's data. It connects to nothing."""
    if not (url := os.environ.get(VARIABLE)):
        return Folder(data_folder / "blobs") if data_folder else None
    if Path(url).is_absolute():
        return Folder(Path(url))
    if not url.startswith("s3://"):
        raise PlanwardError("invalid_config", f"Make {VARIABLE} a folder's absolute path, or s3://BUCKET/PREFIX.")
    try:
        from planward.blobs.s3 import Bucket
    except ModuleNotFoundError as error:
        raise PlanwardError("invalid_config", f"{VARIABLE} needs {error.name}. {how_to_add(error.name)}") from None
    return Bucket(url)


def identity() -> str | None:
    """What tells one configured store from another. Two machines' folders may have the same path."""
    url = os.environ.get(VARIABLE, "")
    if not Path(url).is_absolute():
        return url or None
    with suppress(OSError):
        if not (marker := Path(url, "id")).exists():
            with Folder(Path(url)).draft() as draft, suppress(FileExistsError):
                draft.write(os.urandom(16))
                draft.flush()
                os.link(draft.name, marker)
        return marker.read_bytes().hex()
    return None


class Folder:
    def __init__(self, root: Path) -> None:
        self._root = root

    @contextmanager
    def draft(self) -> Iterator[IO[bytes]]:
        self._root.mkdir(0o700, parents=True, exist_ok=True)
        (self._root / DRAFTS).mkdir(exist_ok=True)
        path = self._root / DRAFTS / os.urandom(16).hex()
        try:
            with path.open("xb") as draft:
                yield draft
        finally:
            path.unlink(missing_ok=True)

    def put(self, key: str, draft: IO[bytes]) -> None:
        draft.flush()
        os.fsync(draft.fileno())
        path = self._root / key
        for is_last in (False, True):
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                Path(draft.name).rename(path)
                break
            except FileNotFoundError:  # a sweep has just removed the empty folder
                if is_last:
                    raise
        for folder in path.parents[: key.count("/") + 2]:
            descriptor = os.open(folder, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)

    def get(self, key: str) -> BinaryIO:
        return (self._root / key).open("rb")

    def list(self, prefix: str = "") -> Iterator[Stored]:
        for folder, _, names in os.walk(self._root / prefix, onerror=_raise_unless_gone):
            for path in (Path(folder, name) for name in names):
                with suppress(FileNotFoundError):
                    yield Stored(path.relative_to(self._root).as_posix(), path.stat().st_mtime)

    def delete(self, key: str) -> None:
        (path := self._root / key).unlink(missing_ok=True)
        if path.parent.name != DRAFTS:
            with suppress(OSError):  # it has other copies
                path.parent.rmdir()


class TemporaryFolder(Folder):
    """It lasts as long as this object."""

    def __init__(self) -> None:
        self._temporary = tempfile.TemporaryDirectory(prefix="planward-blobs-")
        super().__init__(Path(self._temporary.name))


def _raise_unless_gone(error: OSError) -> None:
    if not isinstance(error, FileNotFoundError):
        raise error
