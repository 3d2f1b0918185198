"""The `openapi` setting of a service: which operations become tools."""

import logging
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from fnmatch import fnmatchcase
from typing import Annotated

from pydantic import Field

import planward
from planward_adapters.http.openapi.document import Document, Listing
from planward_adapters.http.openapi.operation import Operation
from planward_adapters.http.openapi.parameters import Unsupported
from planward_adapters.http.route import Handling, Route

log = logging.getLogger(__name__)


class OpenApi(planward.Options):
    file: planward.ConfigPath
    include: Annotated[list[str], Field(min_length=1)] = ["*"]
    exclude: list[str] = []
    operations: dict[str, Handling] = {}

    def routes(self, fixed_headers: Collection[str], declared: Collection[str]) -> dict[str, Route]:
        """By name. An operation is passed over where a declared tool has its name."""
        with _blaming(f"openapi.file: {self.file}"):
            document = Document(self.file)
            listings = list(document.listings())
        for key, globs in (("include", self.include), ("exclude", self.exclude)):
            for glob in globs:
                if not any(fnmatchcase(listing.name, glob) for listing in listings):
                    raise _refusal(f"openapi.{key}", f'"{glob}" matches no operation of {self.file.name}.')
        routes: dict[str, Route] = {}
        for listing in listings:
            name = listing.name
            if name in declared or not _matches(name, self.include) or _matches(name, self.exclude):
                continue
            with _blaming(f"openapi: {self.file.name}: {name}"):
                if name in routes:
                    raise ValueError("Two operations have this name.")
                try:
                    routes[name] = self._route(listing, Operation(document, listing, fixed_headers))
                except Unsupported as reason:
                    if name in self.include:
                        raise ValueError(f"{reason} That needs a Python tool.") from None
                    log.warning("%s: %s is not imported. %s", self.file.name, name, reason)
        if strays := self.operations.keys() - routes.keys():
            raise _refusal(f"openapi.operations.{min(strays)}", "No operation of this name is imported.")
        return routes

    def _route(self, listing: Listing, operation: Operation) -> Route:
        handling = self.operations.get(listing.name, Handling())
        if handling.paginate and handling.paginate.arg and not operation.takes(handling.paginate.arg):
            raise ValueError(f"It has no parameter {handling.paginate.arg} for the cursor of `paginate`.")
        summary = str(listing.spec.get("summary") or listing.spec.get("description") or "").strip()
        return Route(listing.method, listing.path, operation.input, operation.parts, handling, summary)


def _matches(name: str, globs: list[str]) -> bool:
    return any(fnmatchcase(name, glob) for glob in globs)


def _refusal(place: str, message: str) -> planward.PlanwardError:
    return planward.PlanwardError("invalid_config", f"{place}: {message}")


@contextmanager
def _blaming(place: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise _refusal(place, str(error)) from None
    except (AttributeError, LookupError, TypeError, RecursionError) as error:  # the document is not validated first
        raise _refusal(place, f"It does not have the shape that OpenAPI prescribes ({error!r}).") from None
