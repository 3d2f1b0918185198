"""The outbox's relay to one webhook. Each webhook has a thread of its own, so a slow one delays no other."""

import asyncio
import json
import logging
import random
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from http.cookiejar import CookieJar, DefaultCookiePolicy
from typing import NamedTuple

import httpx2

from planward.contracts.durations import spell_duration
from planward.contracts.errors import quoted
from planward.contracts.values import Json, encode
from planward.contracts.webhooks import Webhook
from planward.payloads import retry_after
from planward.store.redis.connection import Connection
from planward.store.redis.outbox import WebhookQueue

log = logging.getLogger(__name__)

_TICK = 0.1
_AT_ONCE = 16
_DOWN_AFTER = 3  # failures in a row
_LONGEST_PAUSE = 60
_LONGEST_RETRY_AFTER = 3600
_LONGEST_REPLY = 65_536
_GONE = 410
_ABOUT_THE_MESSAGE = (400, 409, 413, 422)  # an endpoint that says so is up


@dataclass(frozen=True)
class _Post:
    entry: bytes  # as it is in the outbox
    id: str
    topic: str
    data: dict[str, Json]
    failures: int

    @classmethod
    def read(cls, entry: bytes) -> "_Post":
        fields = json.loads(entry)
        return cls(entry, fields["id"], fields["topic"], fields["data"], fields.get("failures", 0))

    def body(self) -> bytes:
        detail = self.data["reason" if self.topic == "escalations" else "status"]
        kind = f"{self.topic.removesuffix('s')}.{detail}"
        return encode({"type": kind, "timestamp": self.data["timestamp"], "data": self.data}).encode()


class _Failure(NamedTuple):
    reason: str
    status: int | None = None
    retry_after: float = 0


@dataclass
class _Backoff:
    """First tries and retries each have their own, so that messages that always fail slow no new one."""

    failures: int = 0
    probes: int = 0
    opens_at: float = 0

    @property
    def is_down(self) -> bool:
        return self.failures >= _DOWN_AFTER

    def note(self, failures: int) -> None:
        self.failures += failures
        if failures and self.is_down:
            self.opens_at = time.monotonic() + min(2**self.probes, _LONGEST_PAUSE)
            self.probes += 1


class WebhookRelay:
    def __init__(
        self, connection: Connection, name: str, webhook: Webhook, is_leader: Callable[[], bool], most_failed: int
    ) -> None:
        self._name, self._webhook, self._is_leader, self._most_failed = quoted(name), webhook, is_leader, most_failed
        self._queue = WebhookQueue(connection, name)
        self._firsts, self._retries, self._quiet_until = _Backoff(), _Backoff(), 0.0
        self._is_new = True
        self._runner = asyncio.Runner()  # only a task can be cut off at a deadline, however slowly its reply drips

    def deliver(self) -> float:
        """Make one round of posts."""
        if self._is_new:  # starting a worker is how an operator asks for another try
            self._start_again()
            self._is_new = False
        if not self._is_leader() or self._is_stopped() or not (posts := self._choose()):
            return _TICK
        outcomes = list(zip(posts, self._runner.run(self._send_all(posts)), strict=True))
        # A message that got a 410 stays where it is, and uses up no try.
        others = [(post, failure) for post, failure in outcomes if not (failure and failure.status == _GONE)]
        for post, failure in others:
            self._record(post, failure)
        if len(others) < len(outcomes):
            self._queue.stop(self._webhook.fingerprint())
            log.error(
                "Webhook %s answered 410 Gone, so it is stopped. Its messages wait for a worker to start.", self._name
            )
        else:
            self._back_off(outcomes)
        return 0

    def _is_stopped(self) -> bool:
        if (gone := self._queue.stopped_for()) and gone != self._webhook.fingerprint():
            self._start_again()  # during a deploy, a worker with the old URL has stopped it
            return False
        return bool(gone)

    def _start_again(self) -> None:
        if self._queue.stopped_for():
            self._queue.start()
            log.info("Webhook %s was stopped by a 410, and is tried again.", self._name)

    def _choose(self) -> list[_Post]:
        """An endpoint that is down is probed with one message. The newest is the least like those that have failed."""
        now, chosen = time.monotonic(), list[_Post]()
        if now >= max(self._quiet_until, self._firsts.opens_at):
            chosen += map(_Post.read, self._queue.newest()) if self._firsts.is_down else self._first_of_each_plan()
        if now >= max(self._quiet_until, self._retries.opens_at):
            chosen += map(_Post.read, self._queue.due_for_retry(1 if self._retries.is_down else _AT_ONCE))
        return chosen

    def _first_of_each_plan(self) -> list[_Post]:
        """So that a plan's messages go in order."""
        firsts: dict[str, _Post] = {}
        for post in map(_Post.read, self._queue.oldest(2 * _AT_ONCE)):
            firsts.setdefault(post.data["plan_id"], post)
        return list(firsts.values())[:_AT_ONCE]

    def _record(self, post: _Post, failure: _Failure | None) -> None:
        if not failure:
            self._queue.finish_try(post.entry)
            return
        about = (self._name, post.id, quoted(post.data["plan_id"], 210), failure.reason)
        if post.failures >= len(self._webhook.retries):
            log.error("Webhook %s gives up on %s of plan %s: %s. That was try %d.", *about, post.failures + 1)
            self._queue.count_dropped(1)
            self._queue.finish_try(post.entry)
            return
        wait = max(self._webhook.retries[post.failures].total_seconds() * random.uniform(1, 1.1), failure.retry_after)
        log.warning("Webhook %s did not take %s of plan %s: %s. Next try in %s.", *about, spell_duration(wait))
        self._queue.finish_try(post.entry, retry_in=wait)
        if dropped := self._queue.cap_failed(self._most_failed):
            log.error("Webhook %s has too many messages to retry, so %d are dropped (max_unread).", self._name, dropped)

    def _back_off(self, outcomes: list[tuple[_Post, _Failure | None]]) -> None:
        failed = [(post, failure) for post, failure in outcomes if failure]
        self._quiet_until = time.monotonic() + max((failure.retry_after for _, failure in failed), default=0)
        if len(failed) < len(outcomes):
            self._firsts, self._retries = _Backoff(), _Backoff()
            return
        unanswered = [post for post, failure in failed if failure.status not in _ABOUT_THE_MESSAGE]
        self._firsts.note(sum(not post.failures for post in unanswered))
        self._retries.note(sum(bool(post.failures) for post in unanswered))

    async def _send_all(self, posts: list[_Post]) -> list[_Failure | None]:
        sending = asyncio.gather(*map(self._send, posts))
        while not sending.done():
            self._is_leader()  # asking keeps the lead
            await asyncio.wait([sending], timeout=_TICK)
        return sending.result()

    async def _send(self, post: _Post) -> _Failure | None:
        body, seconds = post.body(), self._webhook.timeout.total_seconds()
        headers, response = self._webhook.headers(post.id, time.time(), body), None
        try:
            request = self._client.stream("POST", self._webhook.url, content=body, headers=headers)
            async with asyncio.timeout(seconds), request as response:
                async for _ in response.aiter_raw():  # a connection is used again only if its reply was read
                    if response.num_bytes_downloaded > _LONGEST_REPLY:
                        break
        except (OSError, httpx2.HTTPError, httpx2.InvalidURL) as error:
            if response is None:
                return _Failure(_explain(error, seconds))
        assert response is not None
        if response.is_success:
            return None
        redirect = ", and redirects are not followed" if 300 <= response.status_code < 400 else ""
        return _Failure(f"it answered {response.status_code}{redirect}", response.status_code, _retry_after(response))

    @cached_property
    def _client(self) -> httpx2.AsyncClient:
        return httpx2.AsyncClient(
            timeout=None,
            follow_redirects=False,
            headers={"user-agent": "Planward"},
            cookies=CookieJar(DefaultCookiePolicy(allowed_domains=[])),
            limits=httpx2.Limits(max_connections=None, keepalive_expiry=1.5),
        )


def _explain(error: Exception, timeout: float) -> str:
    """Other errors' messages may quote the URL, or a reply that echoes it."""
    if isinstance(error, TimeoutError):
        return f"no answer came in {spell_duration(timeout)}"
    if isinstance(error, httpx2.ConnectError):
        return f"it cannot be reached ({error})"
    return f"the exchange failed ({type(error).__name__})"


def _retry_after(response: httpx2.Response) -> float:
    asked = retry_after(response.headers) if response.status_code in (429, 503) else None
    return min(asked or 0, _LONGEST_RETRY_AFTER)
