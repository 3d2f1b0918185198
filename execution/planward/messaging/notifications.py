"""The relay of open escalations to one notification channel. Each has a thread, so a slow one delays no other.

Its progress is stored only after a notification has gone, so a crash may repeat one and cannot lose one.
"""

import logging
from collections.abc import Callable
from dataclasses import replace

from planward.contracts.channels import Channel
from planward.contracts.durations import spell_duration
from planward.contracts.errors import quoted
from planward.notify import sending
from planward.notify.wording import Digest
from planward.store.redis.connection import Connection
from planward.store.redis.notifications import Cursor, Progress
from planward.text import counted

log = logging.getLogger(__name__)

_TICK = 0.25
_LULL = 2  # seconds with no new escalation, after which a burst counts as over
_LONGEST_BURST = 30
_LONGEST_PAUSE = 60


class NotificationRelay:
    def __init__(
        self, connection: Connection, name: str, channel: Channel, public_url: str | None, is_leader: Callable[[], bool]
    ) -> None:
        self._name, self._channel, self._public_url, self._is_leader = quoted(name), channel, public_url, is_leader
        self._connection, self._cursor = connection, Cursor(connection, name)
        self._latest, self._changed_at, self._waiting_since = 0, 0.0, float("inf")

    def deliver(self) -> float:
        if not self._is_leader():
            return _TICK
        now, progress, latest, has_reminders = self._cursor.look()
        if latest != self._latest:
            self._latest, self._changed_at, self._waiting_since = latest, now, min(self._waiting_since, now)
        in_a_burst = now < min(self._changed_at + _LULL, self._waiting_since + _LONGEST_BURST)
        if in_a_burst or now < progress.tried_at + progress.pause:
            return _TICK
        self._waiting_since = float("inf")
        if latest != progress.position or has_reminders:
            self._notify(now, progress, latest)
        return _TICK

    def _notify(self, now: float, progress: Progress, latest: int) -> None:
        opened, due, digest = self._cursor.opened(progress.position, latest), self._cursor.due(now), Digest()
        new, remind_after = set(opened), self._channel.remind_after
        reminders = [name for name in due if remind_after and name not in new]
        for escalation in self._cursor.still_open(opened + reminders):
            if not self._is_leader():  # asking keeps the lead
                return
            if self._channel.wants(escalation):
                digest.add(escalation, is_reminder=escalation.escalation_id not in new)
        if digest.ids:
            progress = self._send(digest, progress, now)
            if progress.failure:
                self._cursor.save(progress)
                return
        self._cursor.drop_reminders(list(set(due).difference(digest.ids if remind_after else ())))
        if remind_after:
            self._cursor.remind(digest.ids, remind_after.total_seconds())
        self._cursor.save(replace(progress, position=latest))

    def _send(self, digest: Digest, before: Progress, now: float) -> Progress:
        """The pause doubles while tries follow each other. That is both the back-off and the limit on a trickle."""
        failure = sending.send(self._channel, digest.notification(self._public_url), self._is_leader)
        was_quiet = now > before.tried_at + before.pause + _LONGEST_PAUSE
        pause = _LULL if was_quiet else min(2 * before.pause, _LONGEST_PAUSE)
        about = (self._name, counted(len(digest.ids), "escalation"))
        if failure:
            log.warning("Channel %s was not told of %s: %s. Next try in %s.", *about, failure, spell_duration(pause))
        else:
            log.info("Channel %s was told of %s.", *about)
        failing_since = (before.failing_since or now) if failure else None
        return Progress(before.position, self._connection.now(), pause, failure, failing_since)
