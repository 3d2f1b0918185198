"""What workers tell Redis about themselves, for each other and for clients, which have no configuration."""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache

import redis
from pydantic import TypeAdapter

from planward.contracts.limits import Limits
from planward.contracts.storage import Storage
from planward.contracts.values import Json, digest, encode
from planward.machine.events import Identified
from planward.machine.schedules import Definition
from planward.machine.tool_spec import Listing, name_of
from planward.store.interface import WEBHOOKS
from planward.store.redis import keys, outbox
from planward.store.redis.bands import LEASED
from planward.store.redis.connection import Batch, Connection, millis

_REMEMBERED_FOR = 600  # a gone worker's tools and webhooks, so that its restart fails no plan and misses no message
_FORGET_AFTER = 30 * 86400  # a dead worker's leases. A lookup's `settle` counts from when they ended.


@dataclass(frozen=True)
class Member:
    """`queues` has None for the default one. `broker` is another broker's address, with no password."""

    name: str
    version: str
    started_at: float
    queues: tuple[str | None, ...]
    broker: str | None
    durability: dict[str, Json]
    catalog: str = ""
    format: int = 1  # release 1 does not say
    public_url: str | None = None
    has_archive: bool = False
    blobs: str | None = None  # the same for workers that share a blob store


@dataclass(frozen=True)
class Catalog:
    tools: dict[str, Listing] = field(default_factory=dict)
    webhooks: dict[str, list[str]] = field(default_factory=dict)
    schedules: dict[str, Definition] = field(default_factory=dict)


_MEMBER, _CATALOG = TypeAdapter(Member), TypeAdapter(Catalog)


class Membership:
    """One worker's registration."""

    def __init__(self, member: Member, catalog: Catalog, signers: Mapping[str, Identified], storage: Storage) -> None:
        self.name, self._signers = member.name, signers
        self._storage = storage.model_dump_json(include=storage.model_fields_set & Storage.model_fields.keys())
        self._catalog = _CATALOG.dump_json(catalog, by_alias=True).decode()
        self._member = _MEMBER.dump_python(member, mode="json") | {"catalog": digest(self._catalog)}

    def join(self, connection: Connection, *, again: bool = False) -> None:
        """The worker that starts last sets the principals, the storage settings and the limits that clients go by."""
        batch = Batch(urgent=True)
        batch.write("ZADD", keys.WORKERS, "GT", millis(connection.now()), self.name)
        batch.write("HSET", keys.MEMBERS, self.name, encode(self._member))
        batch.write("HSET", keys.CATALOGS, self._member["catalog"], self._catalog)
        if not (again and connection.execute("EXISTS", keys.STORAGE)):
            batch.write("SET", keys.STORAGE, self._storage)
            batch.write("DEL", keys.SIGNERS)
            for signer, known in self._signers.items():
                batch.write("HSET", keys.SIGNERS, signer, encode([known.principal, known.results]))
        connection.execute_batch(batch)
        tidy(connection)

    def beat(self, connection: Connection, lease: float) -> None:
        """Say that the worker is here. A gap of half a lease in all workers' beats counts as an outage."""
        connection.execute_script("steady", [keys.STEADY_SINCE, keys.NOTHING], [millis(lease / 2)])
        now = connection.now()
        batch = Batch(urgent=True)
        batch.expect(1, "HEXISTS", keys.MEMBERS, self.name)
        batch.expect(1, "HEXISTS", keys.CATALOGS, self._member["catalog"])
        batch.write("ZADD", keys.WORKERS, millis(now + lease), self.name)
        if not connection.execute_batch(batch):  # the store was restored, or has forgotten a frozen worker
            self.join(connection, again=True)

    def leave(self, connection: Connection) -> None:
        with suppress(redis.RedisError):  # it counts as gone after a lease anyway
            gone = millis(connection.seconds_of(connection.redis.time())) - 1
            connection.redis.zadd(connection.prefixed(keys.WORKERS), {self.name: gone}, xx=True)


def tidy(connection: Connection) -> None:
    """Forget the workers that are long gone, and subscribe the webhooks of the others."""
    while True:
        time, steady_since, workers, members, catalogs, before, routed_before = connection.execute_many(
            ("TIME",),
            ("GET", keys.STEADY_SINCE),
            ("ZRANGE", keys.WORKERS, 0, -1, "WITHSCORES"),
            ("HGETALL", keys.MEMBERS),
            ("HKEYS", keys.CATALOGS),
            ("GET", keys.shared(WEBHOOKS)),
            ("GET", keys.ROUTED),
        )
        now, batch = connection.seconds_of(time), Batch(urgent=True)
        batch.expect(len(members), "HLEN", keys.MEMBERS)
        batch.expect(before, "GET", keys.shared(WEBHOOKS))
        ends = dict(zip(workers[::2], map(float, workers[1::2]), strict=True))
        latest = {(member.catalog, member.queues): member.name for member in _members(members.values())}
        for name, until in ends.items():
            # An outage does not count, since after one the others may be about to come back.
            absent_for = millis(now) - max(until, int(steady_since or millis(now)))
            succeeded = until < millis(now - _REMEMBERED_FOR) and name not in latest.values()
            if succeeded or absent_for > millis(_REMEMBERED_FOR):
                batch.expect(int(until), "ZSCORE", keys.WORKERS, name)
                batch.write("ZREM", keys.WORKERS, name)
                batch.write("HDEL", keys.MEMBERS, name)
                members.pop(name, None)
        remembered = _members(members.values())
        for unused in set(catalogs) - {member.catalog for member in remembered}:
            batch.write("HDEL", keys.CATALOGS, unused)
        merged = catalog(connection, remembered)
        queues = {name_of(pin): tool.spec.queue for pin, tool in merged.tools.items() if tool.spec.queue}
        if queues != json.loads(routed_before or "{}"):
            batch.write("SET", keys.ROUTED, encode(queues))
        wanted, subscribed = merged.webhooks, json.loads(before or "{}")
        if wanted != subscribed:
            batch.write("SET", keys.shared(WEBHOOKS), encode(wanted))
        for name in subscribed.keys() - wanted.keys():
            outbox.WebhookQueue(connection, name).write_deletion(batch)
        batch.write("ZREMRANGEBYSCORE", keys.TIMERS, *LEASED.between(0, now - _FORGET_AFTER))
        batch.write("ZREMRANGEBYSCORE", keys.OLD_LEASES, 0, millis(now - _FORGET_AFTER))
        if connection.execute_batch(batch):
            return


def living(connection: Connection) -> list[Member]:
    """In the order in which they started."""
    names = connection.execute("ZRANGE", keys.WORKERS, millis(connection.now()), "+inf", "BYSCORE")
    return _members(connection.execute("HMGET", keys.MEMBERS, *names) if names else [])


def any_living(connection: Connection) -> bool:
    return bool(connection.execute("ZCOUNT", keys.WORKERS, millis(connection.now()), "+inf"))


def remembered(connection: Connection) -> list[Member]:
    """The living workers and those that have just gone. When none is left, the last to go."""
    return _members(connection.execute("HVALS", keys.MEMBERS))


def catalog(connection: Connection, members: list[Member] | None = None) -> Catalog:
    """What these workers have between them, by default all that are remembered. The latest to start wins."""
    merged = Catalog()
    for member in remembered(connection) if members is None else members:
        with suppress(KeyError):  # it is not there until its worker's next beat
            one = _fetch_catalog(connection, member.catalog)
            merged.tools.update(one.tools)
            merged.webhooks.update(one.webhooks)
            merged.schedules.update(one.schedules)
    return merged


def webhooks(connection: Connection) -> dict[str, list[str]]:
    """The topics of each that any worker has."""
    return dict(json.loads(connection.execute("GET", keys.shared(WEBHOOKS)) or "{}"))


def routed(connection: Connection) -> dict[str, str]:
    """The named queue of each tool that has one. It is far smaller than the catalog, which a sender need not read."""
    return dict(json.loads(connection.execute("GET", keys.ROUTED) or "{}"))


def storage(connection: Connection) -> Storage:
    return _read_storage(connection.execute("GET", keys.STORAGE) or "{}")


@lru_cache(16)
def _read_storage(text: str) -> Storage:
    """Without the settings that a later version has added."""
    written = json.loads(text)
    written["limits"] = {name: most for name, most in written.get("limits", {}).items() if name in Limits.model_fields}
    return Storage.model_validate({name: written[name] for name in written.keys() & Storage.model_fields.keys()})


def publish_limits(connection: Connection, limits: Limits) -> None:
    """For a command that submits a plan before it starts the worker that has these limits."""
    while True:
        batch = Batch(urgent=True)
        batch.expect(before := connection.execute("GET", keys.STORAGE), "GET", keys.STORAGE)
        published = json.loads(before or "{}") | {"limits": limits.model_dump(mode="json")}
        batch.write("SET", keys.STORAGE, encode(published))
        if connection.execute_batch(batch):
            return


def lead(connection: Connection, duty: str, worker: str, seconds: float) -> bool:
    """Become or stay the leader for a duty. That only spares work: two workers may both think that they lead."""
    batch = Batch(urgent=True)
    batch.expect(holder := connection.execute("GET", keys.leader(duty)), "GET", keys.leader(duty))
    batch.write("SET", keys.leader(duty), worker, "PX", millis(seconds))
    return holder in (None, worker) and connection.execute_batch(batch)


def _members(texts: Iterable[str | None]) -> list[Member]:
    return sorted((_MEMBER.validate_json(text) for text in texts if text), key=lambda member: member.started_at)


@lru_cache(16)
def _fetch_catalog(connection: Connection, name: str) -> Catalog:
    if (text := connection.execute("HGET", keys.CATALOGS, name)) is None:
        raise KeyError(name)
    return _CATALOG.validate_json(text)
