"""The limit on wrong tokens from one address. The counts are in the store, so all servers share them."""

import ipaddress
import zlib
from typing import Literal

from fastapi import Request

from planward.contracts.errors import PlanwardError
from planward.service import Service
from planward.text import counted

FAILURES = 20
WINDOW = 60  # seconds from the first failure
_BUCKETS = 16_384  # addresses are hashed into this many counters, which bounds the memory that strangers can take

Door = Literal["form", "bearer"]  # counted apart, so that a program with an old token keeps no person out


class TooManyAttempts(PlanwardError):
    def __init__(self, seconds: int) -> None:
        wait = counted(seconds, "second")
        super().__init__("too_many_attempts", f"Too many wrong tokens came from your address. Try again in {wait}.")
        self.headers = {"Retry-After": str(seconds)}


def require_allowance(service: Service, door: Door, request: Request) -> None:
    """Before a token is looked at."""
    failures, seconds = service.failed_sign_ins(_counter(door, request), WINDOW, add=False)
    if failures >= FAILURES:
        raise TooManyAttempts(seconds)


def count_failure(service: Service, door: Door, request: Request) -> None:
    failures, seconds = service.failed_sign_ins(_counter(door, request), WINDOW, add=True)
    if failures > FAILURES:
        raise TooManyAttempts(seconds)


def _counter(door: Door, request: Request) -> str:
    """uvicorn has taken the client from X-Forwarded-For, if the proxy is one that it trusts."""
    try:
        address = ipaddress.ip_address(request.client.host if request.client else "")
    except ValueError:
        return f"{door}:unknown"
    address = getattr(address, "ipv4_mapped", None) or address
    return f"{door}:{zlib.crc32(address.packed[:8]) % _BUCKETS}"  # one subscriber has a whole /64 of IPv6
