"""Where the archive is. This imports no database library."""

import os
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from planward.contracts.errors import PlanwardError
from planward.environment import expand_url
from planward.extras import how_to_add

_SQLITE = "sqlite:///"
_POSTGRES = ("postgres://", "postgresql://", "postgresql+psycopg://")
_LIBRARIES = ("sqlalchemy", "alembic")


class Location(NamedTuple):
    url: str
    is_embedded: bool = False

    def __repr__(self) -> str:
        return "Location(…)"  # a URL may have a password

    @property
    def file(self) -> Path | None:
        return Path(self.url.removeprefix(_SQLITE)) if self.url.startswith(_SQLITE) else None

    def check(self) -> None:
        if not (self.url.startswith(_POSTGRES) or (self.file and self.file.name not in ("", ":memory:"))):
            forms = "sqlite:///PATH, postgresql://USER:PASSWORD@HOST/DATABASE or none"
            raise PlanwardError("invalid_config", f"PLANWARD_ARCHIVE_URL must be {forms}.")
        for name in _LIBRARIES if self.file else (*_LIBRARIES, "psycopg"):
            if not find_spec(name):
                raise PlanwardError("invalid_config", f"The archive needs the package {name}. {how_to_add(name)}")


def locate(folder: Path | None) -> Location | None:
    """At PLANWARD_ARCHIVE_URL, or else in the embedded server's `folder` if the `archive` extra is installed."""
    if url := os.environ.get("PLANWARD_ARCHIVE_URL", "").strip():
        return None if url == "none" else Location(expand_url(url, "PLANWARD_ARCHIVE_URL"))
    if folder and all(map(find_spec, _LIBRARIES)):
        return Location(f"{_SQLITE}{folder / 'archive.db'}", is_embedded=True)
    return None
