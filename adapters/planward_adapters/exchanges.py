"""HTTP rules that several adapters share: the longest reply to read, and Retry-After."""

import httpx2

# These come before the first byte of a request. A ProxyError is a proxy's refusal to open a tunnel.
NEVER_SENT = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.PoolTimeout, httpx2.ProxyError)
ROOM_FOR_A_REPLY = 10_000_000


def longest_reply(max_output_bytes: int) -> int:
    """Well above the longest output, since a reply has white space, and parts that no output keeps."""
    return max(ROOM_FOR_A_REPLY, 10 * max_output_bytes)
