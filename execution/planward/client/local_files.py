"""The caller's side of an upload or a download."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, TypeAlias

from planward.blobs.files import Content
from planward.contracts.errors import PlanwardError
from planward.ids import unique

Location: TypeAlias = str | os.PathLike[str]
Source: TypeAlias = Location | Content


@contextmanager
def opened(source: Source, name: str | None) -> Iterator[tuple[Content, str]]:
    """The content and its name."""
    if isinstance(source, str | os.PathLike):
        with _open(source, "rb") as stream:
            yield stream, name or Path(source).name.encode(errors="replace").decode()
    elif name:
        yield source, name
    else:
        raise PlanwardError("invalid_input", "Bytes and streams need a `name`.")


@contextmanager
def written(to: Location) -> Iterator[IO[bytes]]:
    """The path never has a part of the file, unless it is a pipe or a device."""
    path = Path(to)
    if path.exists() and not path.is_file():
        with _open(to, "wb") as stream:
            yield stream
        return
    path = path.resolve()
    draft = path.with_name(f".planward-{unique(8)}.part")
    try:
        with _open(draft, "xb", shown=to) as stream:
            with suppress(FileNotFoundError):
                shutil.copymode(path, draft)
            yield stream
        draft.replace(path)
    finally:
        with suppress(OSError):
            draft.unlink()


def _open(path: Location, mode: str, shown: Location | None = None) -> IO[bytes]:
    try:
        return Path(path).open(mode)
    except OSError as error:
        raise PlanwardError("invalid_input", f"{shown or path}: {error.strerror}.") from None
