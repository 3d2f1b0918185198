"""Keeping credentials out of what is stored, even when a service echoes them."""

import json
from collections.abc import Iterable
from urllib.parse import quote

from planward.contracts.values import Json

REDACTED = "[redacted]"
_SHORTEST = 8  # a shorter value would match ordinary text


def _forms(secret: str) -> tuple[str, ...]:
    """As it is, in a URL, and in JSON text, whose writer may escape a slash."""
    escaped = json.dumps(secret)[1:-1]
    return secret, quote(secret, safe="", errors="replace"), escaped, escaped.replace("/", "\\/")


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
