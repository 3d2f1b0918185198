"""The `openapi` setting of a service: which operations become tools."""

import logging
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from fnmatch import fnmatchcase
from typing import Annotated, Any

from pydantic import AfterValidator, Field, StrictBool

import planward
from planward_adapters.http.openapi.document import Document, Listing
from planward_adapters.http.openapi.files import gives_file
from planward_adapters.http.openapi.fixed import Fixed
from planward_adapters.http.openapi.operation import Operation
from planward_adapters.http.openapi.parameters import Unsupported
from planward_adapters.http.route import Handling, Route
from planward_adapters.settings import matches

log = logging.getLogger(__name__)


def _have_values(fixed: dict[str, Any]) -> dict[str, Any]:
    for name, value in fixed.items():
        if value in (None, "") or re.search(r"\$\{(args|key)\b", str(value)):
            raise ValueError(f"Give {name} a value. It cannot be empty, or a template.")
    # A value read from a file often ends in a newline.
    return {name: value.rstrip("\r\n") if isinstance(value, str) else value for name, value in fixed.items()}


FixedValues = Annotated[dict[str, Any], AfterValidator(_have_values), Field(repr=False)]


class Settings(Handling):
    fixed: FixedValues = {}


class OpenApi(planward.Options):
    file: planward.ConfigPath
    include: Annotated[list[str], Field(min_length=1)] = ["*"]
    exclude: list[str] = []
    fixed: FixedValues = {}
    downloads: StrictBool = False
    operations: dict[str, Settings] = {}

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
        unused = set(self.fixed)
        for listing in listings:
            name = listing.name
            if name in declared or not matches(name, self.include) or matches(name, self.exclude):
                continue
            with _blaming(f"openapi: {self.file.name}: {name}"):
                if name in routes:
                    raise ValueError("Two operations have this name.")
                own = self.operations.get(name, Settings()).fixed
                fixed = Fixed(document, self.fixed | own)
                try:
                    routes[name] = self._route(document, listing, Operation(document, listing, fixed_headers, fixed))
                    unused -= fixed.used
                    if strays := own.keys() - fixed.used:
                        raise ValueError(f"It has no parameter {min(strays)} for `fixed`.")
                except Unsupported as reason:
                    if name in self.include:
                        raise ValueError(f"{reason} That needs a Python tool.") from None
                    log.warning("%s: %s is not imported. %s", self.file.name, name, reason)
        if strays := self.operations.keys() - routes.keys():
            raise _refusal(f"openapi.operations.{min(strays)}", "No operation of this name is imported.")
        if unused:
            raise _refusal(f"openapi.fixed.{min(unused)}", "No imported operation has a parameter of this name.")
        return routes

    def _route(self, document: Document, listing: Listing, operation: Operation) -> Route:
        handling = self.operations.get(listing.name, Settings())
        if (argument := handling.paginate and handling.paginate.argument) and not operation.takes(argument):
            raise ValueError(f"It has no parameter {argument} for `paginate`.")
        if self.downloads and "download" not in handling.model_fields_set and listing.method != "HEAD":
            handling = handling.model_copy(update={"download": gives_file(document, listing)})
        summary = str(listing.spec.get("summary") or listing.spec.get("description") or "").strip()
        return Route(listing.method, listing.path, operation.input, operation.parts, handling, summary)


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
