"""What a call is authorized with, and which parts of that are secret."""

import re
from base64 import b64encode
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from types import MappingProxyType

from planward.payloads import Redactor

# Such a header says whose call it is, and replies repeat it as data. Any other is taken for a secret.
_NO_SECRET = re.compile(r"(?i)(.*-)?(account|tenant|org|organi[sz]ation|project|workspace|region|version)(-id)?")

# Hides the credentials of the call that this thread or task is making, in what a tool logs or prints.
redact_in_call: ContextVar[Redactor | None] = ContextVar("redact_in_call", default=None)


class UnusableCredentials(ValueError):
    """Its message quotes no value, so it may be shown."""


@dataclass(frozen=True, kw_only=True, repr=False)
class Credentials:
    """A `bearer` token or a `basic` pair of username and password, `headers`, or both; and the service's `base_url`."""

    bearer: str | None = None
    basic: tuple[str, str] | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    base_url: str | None = None

    def __post_init__(self) -> None:
        if self.bearer is not None and not _fits(self.bearer, "[!-~]+"):
            raise UnusableCredentials("`bearer` must be the token alone, in ASCII, with no space or line break.")
        if self.basic is not None and not _is_a_pair(self.basic):
            raise UnusableCredentials("`basic` must be (username, password), with no line break or colon in the name.")
        headers = {} if self.headers is None else self.headers
        if not (isinstance(headers, Mapping) and all(_is_a_header(*header) for header in headers.items())):
            raise UnusableCredentials("`headers` must map names to text in ASCII, on one line and not empty.")
        if self.base_url is not None and not _fits(self.base_url, r"\S+"):
            raise UnusableCredentials("`base_url` must be text, with no space or line break.")
        ways = [bool(self.bearer), bool(self.basic), "authorization" in map(str.lower, headers)]
        if ways.count(True) > 1:
            raise UnusableCredentials("Give only one of `bearer`, `basic` and an Authorization header.")
        if not (any(ways) or headers):
            raise UnusableCredentials("Give `bearer`, `basic` or `headers`.")
        # A copy, since a resolver may fill one dict for tenant after tenant.
        object.__setattr__(self, "headers", MappingProxyType(dict(headers)))
        object.__setattr__(self, "basic", self.basic and tuple(self.basic))

    def __repr__(self) -> str:
        return f"Credentials({', '.join(f'{name}=…' for name, value in vars(self).items() if value)})"


def secrets_in(given: Credentials) -> Iterator[str]:
    """All that a service could echo."""
    if given.bearer:
        yield given.bearer
    if given.basic:
        # With no password, the user's name is an API key.
        yield from (given.basic[1] or given.basic[0], b64encode(":".join(given.basic).encode()).decode())
    for name, value in given.headers.items():
        if name.lower() == "cookie":
            yield from (cookie.partition("=")[2].strip('" ') for cookie in value.split(";"))
        if not _NO_SECRET.fullmatch(name):
            yield from (value.strip(), value.split()[-1])  # the second is without a scheme, such as "Token"


def _fits(value: object, pattern: str) -> bool:
    return isinstance(value, str) and value.isprintable() and bool(re.fullmatch(pattern, value))


def _is_a_pair(pair: object) -> bool:
    if not (isinstance(pair, tuple | list) and len(pair) == 2):
        return False
    return _fits(pair[0], "[^:]*") and _fits(pair[1], ".*") and any(pair)


def _is_a_header(name: object, value: object) -> bool:
    return _fits(name, "[A-Za-z0-9_-]+") and _fits(value, " *[!-~][ -~]*")
