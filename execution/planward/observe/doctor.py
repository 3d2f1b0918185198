"""What `planward doctor` looks at. A thing is `broken` only if it breaks a guarantee, or hides whether one holds."""

import logging
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from planward.contracts.durations import spell_duration
from planward.contracts.errors import PlanwardError, did_you_mean, quoted
from planward.contracts.storage import Durability
from planward.contracts.values import Json
from planward.envelopes import PLANS_QUEUE
from planward.machine.events import FORMAT
from planward.machine.limits.switches import pattern_and_tenant
from planward.machine.tool_spec import Listing, name_of
from planward.messaging import broker
from planward.notify import sending, wording
from planward.store.archive.access import Archive
from planward.store.redis import archiving, health, notifications, outbox, queries, switches, timers, workers
from planward.store.redis.connection import Connection

if TYPE_CHECKING:
    from planward.settings import Settings

log = logging.getLogger(__name__)

_OLDEST_REDIS = (6, 2)
_MANY_UNREAD = 1000
_NAMED = 8
_FAILED_LATELY = 3600  # a channel that nobody has tried since has nothing to send, or is no longer configured
_ARCHIVE_LAGS = 60  # seconds
_SYNC_HIDDEN = "There is an AOF, but Redis does not say how often it is synced."
_AFTER_A_LOSS = (
    "Workers that outlive the loss put back their writes and open a store_rewound escalation, and lost plans must be "
    "submitted again. If none outlives it, a write can be repeated."
)


@dataclass(frozen=True)
class Diagnosis:
    level: Literal["ok", "warning", "broken"]
    subject: str
    found: str
    remedy: str | None = None


def examine(
    connection: Connection, tools: dict[str, Listing] | None, archive: Archive | None = None
) -> Iterator[Diagnosis]:
    """With no `tools`, it takes those that workers have published."""
    try:
        facts = health.info(connection, "server", "memory", "persistence", "replication")
        members, living = workers.remembered(connection), workers.living(connection)
        tools = workers.catalog(connection).tools if tools is None else tools
        yield from _version(connection, facts)
        yield from _forgetting(connection, facts, [member.durability for member in members])
        yield from _rewinds(connection)
        yield _eviction(health.eviction(connection))
        yield _memory(connection, facts)
        yield from _workers(connection, living, tools)
        yield from _outbox(connection, members)
        yield from _channels(connection)
        yield from _broker(connection, members)
        yield from _archive(connection, living, archive)
        yield from _writes(tools)
    except PlanwardError as error:
        if error.code != "store_unavailable":
            raise
        yield Diagnosis("broken", "redis", str(error), "Check PLANWARD_REDIS_URL, and that the server is up.")


def try_channel(settings: "Settings", name: str) -> Diagnosis:
    """Send a test notification, which needs no store."""
    if not (channel := settings.notify.get(name)):
        raise PlanwardError(
            "invalid_input", f"There is no channel {quoted(name)}.{did_you_mean(name, settings.notify)}"
        )
    if unset := re.search(r"\$\$\{env\.(\w+)", channel.url.get_secret_value()):
        raise PlanwardError("invalid_config", f"The environment variable {unset[1]} is not set.")
    if problems := list(sending.problems_of({name: channel}, urls=True)):
        raise PlanwardError.listing("invalid_config", problems)
    if failure := sending.send(channel, wording.trial(name, settings.public_url)):
        return Diagnosis("broken", "notify", f"The channel {name} failed: {failure}.", "Check its URL and its service.")
    return Diagnosis("ok", "notify", f"The channel {name} has taken a test notification.")


def warn_if_redis_can_forget(connection: Connection, durability: Durability) -> None:
    """For a worker that starts with these settings."""
    facts = health.info(connection, "persistence", "replication")
    for risk in list(_forgetting(connection, facts, [durability.published()])):  # all or none, if Redis goes away
        if risk.level != "ok" and not (risk.found == _SYNC_HIDDEN and health.is_confined(connection)):
            log.warning("Redis at %s: %s %s", connection.address, risk.found, risk.remedy)


def _forgetting(connection: Connection, facts: dict[str, Any], wanted: list[dict[str, Json]]) -> Iterator[Diagnosis]:
    """`wanted` has each worker's `durability`."""
    yield _persistence(connection, facts, wanted)
    yield from _failover(facts, wanted or [Durability().published()])


def _rewinds(connection: Connection) -> Iterator[Diagnosis]:
    if groups := [group for group in queries.groups(connection) if group.reason == "store_rewound"]:
        for name in queries.escalation_ids(connection, groups, _NAMED, None).items:
            found = f"The store has gone backwards, and escalation {name} (store_rewound) is still open."
            remedy = f"Read it and submit the lost plans again. Then: planward escalations resolve {name} dismiss"
            yield Diagnosis("broken", "rewind", found, remedy)


def _version(connection: Connection, facts: dict[str, Any]) -> Iterator[Diagnosis]:
    version = str(facts.get("redis_version", ""))
    numbers = tuple(map(int, re.findall(r"\d+", version)[:2]))
    if numbers and numbers < _OLDEST_REDIS:
        yield Diagnosis("broken", "redis", f"Redis {version} lacks the moves that keep plans safe.", "Upgrade to 7.")
    elif facts.get("redis_mode", facts.get("server_mode")) == "cluster" and not connection.address.is_cluster:
        yield Diagnosis("broken", "redis", "It is part of a Cluster.", "Begin the URL with redis+cluster://.")
    elif not numbers:
        yield Diagnosis("warning", "redis", "Redis does not show its version.", "Make sure that it is 6.2 or later.")
    else:
        yield Diagnosis("ok", "redis", f"Version {facts.get('valkey_version', version)} at {connection.address}.")
    try:
        health.check_format(connection, mark=False)
    except PlanwardError as error:
        yield Diagnosis("broken", "format", str(error), "Run the version of Planward that last wrote to it.")


def _persistence(connection: Connection, facts: dict[str, Any], wanted: list[dict[str, Json]]) -> Diagnosis:
    remedy = "Set appendonly yes, appendfsync always and no-appendfsync-on-rewrite no."
    if "aof_enabled" not in facts:
        return Diagnosis(
            "warning", "persistence", "Redis does not say if it has an AOF.", f"Ask your provider. {remedy}"
        )
    if not facts["aof_enabled"]:
        found = f"There is no AOF, so a restart forgets plans and calls. {_AFTER_A_LOSS}"
        return Diagnosis("broken", "persistence", found, remedy)
    if facts.get("aof_last_write_status", "ok") != "ok":
        return Diagnosis("broken", "persistence", "The AOF cannot be written.", "Free disk space; see Redis's log.")
    setting = health.settings(connection, "*appendfsync*")
    if not {"appendfsync", "no-appendfsync-on-rewrite"} <= setting.keys():
        ask = "Run doctor as a user that may CONFIG GET." if health.is_confined(connection) else "Ask your provider."
        return Diagnosis("warning", "persistence", _SYNC_HIDDEN, f"{ask} {remedy}")
    if setting["appendfsync"] == "always" and setting["no-appendfsync-on-rewrite"] == "no":
        return Diagnosis("ok", "persistence", "Every commit is on disk before it is acknowledged.")
    if wanted and all(one["fsync"] for one in wanted):
        found = "Writes wait for the disk, so none is repeated. A power cut can lose the plans of its last seconds."
        return Diagnosis("warning", "persistence", found, remedy)
    synced = ", ".join(f"{name} {setting[name]}" for name in ("appendfsync", "no-appendfsync-on-rewrite"))
    found = f"With {synced}, a power cut loses commits that were acknowledged. {_AFTER_A_LOSS}"
    return Diagnosis("broken", "persistence", found, f"{remedy} Or set durability.fsync in the configuration.")


def _failover(facts: dict[str, Any], wanted: list[dict[str, Json]]) -> Iterator[Diagnosis]:
    replicas = facts.get("connected_slaves", 0)
    online = sum(isinstance(fact, dict) and fact.get("state") == "online" for fact in facts.values())
    awaited = [online if one.get("online") else one["replicas"] for one in wanted]
    if facts.get("role", "master") != "master":
        yield Diagnosis("broken", "failover", "This server is a replica.", "Point PLANWARD_REDIS_URL at its primary.")
    elif "connected_slaves" not in facts:
        found = "Redis does not show its replicas. Promoting one that writes do not wait for can repeat a write."
        yield Diagnosis("warning", "failover", found, "Ask your provider, and set durability.replicas to their number.")
    elif max(awaited) > replicas:
        found = f"Writes wait for {max(awaited)} replicas and there are {replicas}, so none is sent."
        yield Diagnosis("warning", "failover", found, "Bring the replicas back, or lower durability.replicas.")
    elif min(awaited) < replicas and all(one.get("online") for one in wanted):
        found = f"Only {online} of {replicas} replicas are shown as online, and writes wait for no other."
        remedy = "If that lasts after their first sync, set durability.replicas to their number."
        yield Diagnosis("warning", "failover", found, remedy)
    elif min(awaited) < replicas:
        found = f"Writes wait for {min(awaited)} of {replicas} replicas, so a failover loses commits. {_AFTER_A_LOSS}"
        remedy = "Remove durability.replicas, or set it to the number of replicas that can be promoted."
        yield Diagnosis("broken", "failover", found, remedy)
    elif replicas:
        yield Diagnosis("ok", "failover", f"Writes wait for every replica: {replicas} now.")


def _eviction(eviction: health.Eviction) -> Diagnosis:
    if eviction.policy == "noeviction":
        return Diagnosis("ok", "eviction", "Redis evicts nothing.")
    if eviction.policy is None:
        found = "Redis does not show its maxmemory-policy. If it evicts keys, it forgets plans and calls."
        return Diagnosis("warning", "eviction", found, "Make sure with your provider that it is noeviction.")
    found = f"With maxmemory-policy {eviction.policy}, a Redis that reaches maxmemory forgets plans and calls."
    return Diagnosis("broken" if eviction.forgets else "warning", "eviction", found, "Set it to noeviction.")


def _memory(connection: Connection, facts: dict[str, Any]) -> Diagnosis:
    if "used_memory" not in facts:
        found = "Redis does not show how much memory it uses, so no plan is refused before it is full."
        return Diagnosis("warning", "memory", found, "Set an alert on its memory with your provider.")
    memory, kept = health.memory(connection), spell_duration(workers.storage(connection).retention.total_seconds())
    used = f"{memory.used / 1e6:,.0f} MB are used"
    if not memory.watermark and "maxmemory" not in facts:
        found = f"{used}. Redis does not show its maxmemory, so no plan is refused before it is full."
        return Diagnosis("warning", "memory", found, "Set memory_watermark to a size.")
    if not memory.watermark:
        remedy = "Set maxmemory in Redis, or memory_watermark to a size."
        return Diagnosis("warning", "memory", f"{used}, and nothing keeps Redis from filling its machine.", remedy)
    used += f", and the watermark is {memory.watermark / 1e6:,.0f} MB."
    if memory.takes_plans:
        return Diagnosis("ok", "memory", used)
    refused = "New plans are refused" + ("." if memory.takes_calls else ", and no call starts.")
    remedy = f"Raise maxmemory, read the results queues, shorten retention (now {kept}) or erase plans."
    return Diagnosis("warning", "memory", f"{used} {refused}", remedy)


def _workers(connection: Connection, workers: list[workers.Member], tools: dict[str, Listing]) -> Iterator[Diagnosis]:
    if not workers:
        yield Diagnosis("warning", "workers", "None is listening, so plans wait.", "Start one: planward worker")
        return
    versions = ", ".join(sorted({worker.version for worker in workers}))
    yield Diagnosis("ok", "workers", f"{len(workers)} listening, at version {versions}.")
    old = [worker.name for worker in workers if worker.format < FORMAT]
    if old and health.check_format(connection, mark=False) == FORMAT:
        found = f"These run 0.1, so they take wake-ups and can make no call: {', '.join(old)}."
        yield Diagnosis("broken", "workers", found, "Kill them.")
    if len({worker.catalog for worker in workers}) > 1:
        remedy = "That is fine during a deploy. Afterwards, give them one configuration."
        yield Diagnosis("warning", "workers", "They differ in their tools, webhooks or schedules.", remedy)
    if len({worker.blobs for worker in workers}) > 1:
        remedy = "Set PLANWARD_BLOB_URL to one bucket, or to a folder that they all mount."
        yield Diagnosis("warning", "files", "The workers do not share one blob store.", remedy)
    needed = {None, *(tool.spec.queue for tool in tools.values()), *timers.routes(connection)}
    for queue in sorted(needed.difference(*(worker.queues for worker in workers)), key=str):
        name, (waiting, _) = queue or "default", timers.waiting(connection, queue)
        found = f"No worker reads the queue {name}, on which {waiting:,} steps wait."
        yield Diagnosis("warning", "queues", found, f"Start one: planward worker --queues {name}")
    for name, switch in switches.read(connection).items():
        pattern, tenant = pattern_and_tenant(name)
        remedy = f"Lift it: planward resume --tool {shlex.quote(pattern)}" + (f" --tenant {tenant}" if tenant else "")
        yield Diagnosis("warning", "switches", f"{switch['by']} has stopped {name}.", remedy)


def _outbox(connection: Connection, members: list[workers.Member]) -> Iterator[Diagnosis]:
    relayed = any(member.broker for member in members)
    for queue in outbox.broker_queues(connection):
        if (unread := queue.depth()) >= min(_MANY_UNREAD, workers.storage(connection).max_unread):
            remedy = "Check the broker." if relayed else "Start its consumer. If it has none, lower max_unread."
            yield Diagnosis("warning", "queues", f"{queue.name} has {unread:,} unread messages.", remedy)
    for name in outbox.stopped_webhooks(connection):
        webhook = outbox.WebhookQueue(connection, name)
        waiting = webhook.depth() + webhook.failed()[0]
        found = f"The webhook {name} is stopped, because it answered 410 Gone. {waiting:,} messages wait."
        yield Diagnosis(
            "warning", "webhooks", found, "Mend its receiver or its url and restart a worker, or remove it."
        )
    for name, count in outbox.dropped(connection).items():
        found = f"{count:,} messages of {name} were dropped unread."
        remedy = "Have its receiver catch up from the API." if "webhook:" in name else "planward replay sends a plan's."
        yield Diagnosis("warning", "queues", found, remedy)


def _channels(connection: Connection) -> Iterator[Diagnosis]:
    now = connection.now()
    for name, progress in sorted(notifications.progress_of_all(connection).items()):
        if progress.failing_since and now < progress.tried_at + _FAILED_LATELY:
            since = spell_duration(now - progress.failing_since)
            found = f"The channel {name} has been failing for {since}: {progress.failure}. Its escalations wait."
            remedy = f"Check its URL, and try it: planward doctor --notify {shlex.quote(name)}"
            yield Diagnosis("warning", "notify", found, remedy)


def _broker(connection: Connection, members: list[workers.Member]) -> Iterator[Diagnosis]:
    theirs = {member.broker for member in members}
    if len(theirs) > 1:
        remedy = "Give every worker the same PLANWARD_BROKER_URL."
        yield Diagnosis("warning", "broker", "The workers disagree about the broker.", remedy)
    survey = broker.survey(
        [PLANS_QUEUE, *(queue.name for queue in outbox.broker_queues(connection))], connection.address
    )
    if survey is None and any(theirs):
        found = f"The workers use {max(filter(None, theirs))}, which was not checked."
        yield Diagnosis("warning", "broker", found, "Set PLANWARD_BROKER_URL here too.")
    elif survey is None:
        yield Diagnosis("ok", "broker", "It is the store.")
    elif survey.problem:
        yield Diagnosis("warning", "broker", survey.problem, "Reports wait in the store until it is back.")
    else:
        yield Diagnosis("ok", "broker", f"{survey.address} answers.")
        for name, queue in survey.queues.items():
            if queue and queue.depth and not queue.consumers:
                found = f"Nobody reads {name} on the broker, where {queue.depth:,} messages wait."
                reader = "a worker with PLANWARD_BROKER_URL" if name == PLANS_QUEUE else "its consumer"
                yield Diagnosis("warning", "queues", found, f"Start {reader}.")


def _archive(connection: Connection, living: list[workers.Member], own: Archive | None) -> Iterator[Diagnosis]:
    if not (link := archiving.link(connection)):
        if own and not own.location.is_embedded:
            remedy = "Give the workers PLANWARD_ARCHIVE_URL too."
            yield Diagnosis("warning", "archive", "No worker feeds it, so plans expire without a copy.", remedy)
        return
    backlog, problems = archiving.backlog(connection), {}
    if living and not any(worker.has_archive for worker in living):
        remedy = "Give them PLANWARD_ARCHIVE_URL, or give the archive up: planward detach-archive"
        problems["The store has an archive and no worker has its URL, so no plan expires."] = remedy
    if backlog.problem:
        problems[backlog.problem] = "See the workers' logs. Redis keeps each plan until it is archived."
    lag = connection.now() - backlog.since if backlog.plans else 0
    if lag > _ARCHIVE_LAGS and (living or not (own and own.location.is_embedded)):
        found = f"{backlog.plans:,} plans wait to be archived, the oldest for {spell_duration(round(lag))}."
        problems[found] = "If that number does not fall, check the archive. Redis keeps them meanwhile."
    if backlog.erasures:
        problems["Some erasures have not reached the archive yet."] = "They do once a worker or a client reaches it."
    if not own:
        problems["The store has an archive, which was not checked."] = "Set PLANWARD_ARCHIVE_URL here too."
    elif link.id or not own.location.is_embedded:
        try:
            own.open()
        except PlanwardError as error:
            problems.setdefault(str(error), "Until then, plans that have left Redis cannot be read here.")
    yield from (Diagnosis("warning", "archive", found, remedy) for found, remedy in problems.items())
    if not problems:
        where = f"It is at {link.address}" if link.address else "No worker has opened it yet"
        yield Diagnosis("ok", "archive", f"{where}, and {backlog.plans:,} plans wait for it.")


def _writes(tools: dict[str, Listing]) -> Iterator[Diagnosis]:
    blind = sorted({name_of(pin) for pin, t in tools.items() if t.spec.effect == "write" and not t.spec.lookup})
    if blind:
        named = ", ".join(blind[:_NAMED]) + (f" and {len(blind) - _NAMED} more" if len(blind) > _NAMED else "")
        found = f"These writes have no lookup and no key, so each lost reply goes to a person: {named}."
        yield Diagnosis("warning", "tools", found, "Give each a lookup, or effect: keyed if its provider takes a key.")
    elif tools:
        yield Diagnosis("ok", "tools", "Every write can be retried or looked up.")
