"""HTTP rules that several adapters share: the longest reply to read, and Retry-After."""

import re
from collections.abc import Mapping
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

import httpx2

# These come before the first byte of a request. A ProxyError is a proxy's refusal to open a tunnel.
NEVER_SENT = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.PoolTimeout, httpx2.ProxyError)
ROOM_FOR_A_REPLY = 10_000_000


def longest_reply(max_output_bytes: int) -> int:
    """Well above the longest output, since a reply has white space, and parts that no output keeps."""
    return max(ROOM_FOR_A_REPLY, 10 * max_output_bytes)


def retry_after(headers: Mapping[str, str]) -> float | None:
    """The seconds to wait. The header holds either seconds or a date in one of HTTP's three formats."""
    header = headers.get("retry-after", "").strip()
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", header):
        return float(header)
    try:
        then = parsedate_to_datetime(header)
    except (ValueError, OverflowError):
        return None
    return max(0.0, (then.replace(tzinfo=then.tzinfo or UTC) - datetime.now(UTC)).total_seconds())
