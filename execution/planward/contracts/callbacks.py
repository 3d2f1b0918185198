"""A callback's URL. Whoever has it may send one signal to one plan, so it is a secret."""

import hmac
import re
from base64 import urlsafe_b64decode, urlsafe_b64encode
from typing import NamedTuple, TypedDict

from planward.contracts.controls import signature

PATH = "/callbacks/"
_TOKEN = re.compile(r"(?<![\w-])([\w-]++)\.([\w-]++)~pw([0-9a-f]{32})", re.ASCII)
# Also if it is cut short, or its `~` is escaped for a URL (as PHP and Java do), for JSON or for HTML.
_PROOF = re.compile(r"((?:~|%(?:25)*7[eE]|\\u007[eE]|&#126;|&#x7[eE];)pw)[0-9a-f]{8,32}")


class Issuer(TypedDict):
    """What a plan makes its URLs from. One that continues another has the other's."""

    public_url: str
    plan_id: str
    secret: str


class Callback(NamedTuple):
    plan_id: str
    signal: str
    proof: str

    def is_from(self, issuer: Issuer) -> bool:
        return hmac.compare_digest(self.proof, _proof(issuer, self.signal))


def url_for(issuer: Issuer, signal: str) -> str:
    plan, name = (urlsafe_b64encode(text.encode()).decode().rstrip("=") for text in (issuer["plan_id"], signal))
    return f"{issuer['public_url']}{PATH}{plan}.{name}~pw{_proof(issuer, signal)}"


def parse(token: str) -> Callback | None:
    """The last part of a URL."""
    if not (found := _TOKEN.fullmatch(token)):
        return None
    try:
        return Callback(
            urlsafe_b64decode(f"{found[1]}==").decode(), urlsafe_b64decode(f"{found[2]}==").decode(), found[3]
        )
    except ValueError:
        return None


def hidden_in(text: str, mask: str = "•••") -> str:
    return _PROOF.sub(lambda found: found[1] + mask, text) if "pw" in text else text


def blanked_in(text: str) -> str:
    """With nothing left of each URL that tells it from another."""
    return _TOKEN.sub("", text) if "~pw" in text else text


def _proof(issuer: Issuer, signal: str) -> str:
    return signature(issuer["secret"], signal)[:32]
