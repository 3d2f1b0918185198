"""The caller's side of an upload or a download."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, TypeAlias

from planward.blobs.files import Content
from planward.contracts.errors import PlanwardError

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
    """A download that breaks off leaves no part of a file."""
    with _open(to, "wb") as stream:
        try:
            yield stream
        except BaseException:
            if Path(to).is_file() and not Path(to).is_symlink():
                Path(to).unlink()
            raise


def _open(path: Location, mode: str) -> IO[bytes]:
    try:
        return Path(path).open(mode)
    except OSError as error:
        raise PlanwardError("invalid_input", f"{path}: {error.strerror}.") from None
