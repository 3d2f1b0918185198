"""Keeping credentials out of what is stored, even when a service echoes them."""

import json
from collections.abc import Iterable
from urllib.parse import quote

from planward.contracts.values import Json
from planward.payloads import REDACTED, Redacted

_SHORTEST = 8  # a shorter value would match ordinary text


def _forms(secret: str) -> tuple[str, ...]:
    """As it is, in a URL, and in JSON text, whose writer may escape a slash."""
    escaped = json.dumps(secret)[1:-1]
    return secret, quote(secret, safe="", errors="replace"), escaped, escaped.replace("/", "\\/")


def has_redacted(value: Json) -> bool:
    """Whether an adapter has taken a credential out of it."""
    parts = [*value, *value.values()] if isinstance(value, dict) else value if isinstance(value, list) else ()
    return isinstance(value, Redacted) or any(map(has_redacted, parts))


class Redactor:
    def __init__(self, secrets: Iterable[str] = ()) -> None:
        # Stripped, because a value read from a file often ends in a newline that is not sent.
        spellings = {form for secret in map(str.strip, secrets) if len(secret) >= _SHORTEST for form in _forms(secret)}
        self._secrets = sorted(spellings, key=len, reverse=True)

    def __call__(self, value: Json) -> Json:
        if not self._secrets:
            return value
        if isinstance(value, dict):
            return {self(key): self(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self(item) for item in value]
        if isinstance(value, str):
            for secret in self._secrets:
                value = value.replace(secret, REDACTED)
        return value
