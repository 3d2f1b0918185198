"""Keeping credentials out of what is stored, even when a service echoes them."""

from collections.abc import Iterable
from urllib.parse import quote

from planward.contracts.values import Json

REDACTED = "[redacted]"
_SHORTEST = 8  # a shorter value would match ordinary text


class Redactor:
    def __init__(self, secrets: Iterable[str] = ()) -> None:
        spellings = {
            form for secret in secrets if len(secret) >= _SHORTEST for form in (secret, quote(secret, safe=""))
        }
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
