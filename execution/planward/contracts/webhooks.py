"""A URL that StateChanges and Escalations are posted to, and how they are signed (Standard Webhooks)."""

import base64
import hmac
import re
from datetime import timedelta
from typing import Annotated, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, SecretStr

from planward.contracts.durations import PositiveDuration, parse_duration
from planward.contracts.options import Options

Topic = Literal["plans", "steps", "escalations"]

_UNSET = "$${env."  # what is left of a variable that is not set, when a configuration is only checked
_SHORTEST_KEY = 24
_RETRIES = [parse_duration(wait) for wait in ("5s", "1m", "5m", "30m", "2h", "5h", "10h", "1d", "1d", "1d")]


def _key(secret: SecretStr) -> bytes:
    text = secret.get_secret_value().strip().removeprefix("whsec_").rstrip("=")
    return base64.b64decode(text + "=" * (-len(text) % 4), validate=True)


def _usable_secret(secret: SecretStr) -> SecretStr:
    try:
        if _UNSET in secret.get_secret_value() or len(_key(secret)) >= _SHORTEST_KEY:
            return secret
    except ValueError:
        pass
    raise ValueError(
        f"A secret is whsec_ and at least {_SHORTEST_KEY} bytes in base64. "
        'Make one with echo "whsec_$(openssl rand -base64 32)", and give it to the receiver too.'
    )


def _usable_url(url: str) -> str:
    """No message quotes the URL, since any part of it may be a credential."""
    if _UNSET in (url := url.strip()):
        return url
    try:
        parts = urlsplit(url)
        host = (parts.hostname or "").encode("idna")  # as a socket will
        if parts.scheme in ("http", "https") and host and parts.port != 0 and re.fullmatch(r"[!-~]+", url):
            return url
    except ValueError:
        pass
    raise ValueError("Write a URL like https://example.com/hooks, in ASCII and with no spaces.")


def _one_or_two(secrets: object) -> object:
    if not 1 <= len(listed := secrets if isinstance(secrets, list) else [secrets]) <= 2:
        raise ValueError("Give one secret, or a list of two while one replaces the other.")
    return listed


class Webhook(Options):
    url: Annotated[str, AfterValidator(_usable_url), Field(repr=False)]
    secret: Annotated[list[Annotated[SecretStr, AfterValidator(_usable_secret)]], BeforeValidator(_one_or_two)]
    topics: Annotated[list[Topic], Field(min_length=1)] = ["plans", "steps", "escalations"]
    timeout: Annotated[PositiveDuration, Field(le=timedelta(minutes=1))] = timedelta(seconds=15)
    retries: list[PositiveDuration] = _RETRIES  # the wait before each retry

    def fingerprint(self) -> str:
        """Of the URL. It is keyed, so that it cannot confirm a guess at a password in it."""
        return hmac.digest(_key(self.secret[0]), self.url.encode(), "sha256").hex()

    def headers(self, message_id: str, now: float, body: bytes) -> dict[str, str]:
        signed = f"{message_id}.{int(now)}.".encode() + body
        signatures = (base64.b64encode(hmac.digest(_key(secret), signed, "sha256")).decode() for secret in self.secret)
        return {
            "content-type": "application/json",
            "webhook-id": message_id,
            "webhook-timestamp": str(int(now)),
            "webhook-signature": " ".join(f"v1,{signature}" for signature in signatures),
        }
