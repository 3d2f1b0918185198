import json

import pytest

from planward import PlanwardError
from planward.contracts.storage import Durability
from planward.observe.doctor import examine, warn_if_redis_can_forget
from planward.store import witness
from planward.store.journal import Journal
from planward.store.redis import health, keys
from support.processes import RedisServer, free_port, until

pytestmark = pytest.mark.slow


def levels(site):
    return {finding.subject: finding.level for finding in examine(site.connection, None)}


@pytest.mark.parametrize(
    ("settings", "subject", "level"),
    [
        ({}, "persistence", "ok"),
        ({"appendonly": "no"}, "persistence", "broken"),
        ({"appendfsync": "everysec"}, "persistence", "broken"),
        ({"no-appendfsync-on-rewrite": "yes"}, "persistence", "broken"),
        ({"maxmemory-policy": "allkeys-lru"}, "eviction", "warning"),
        ({"maxmemory-policy": "volatile-lru", "maxmemory": "1gb"}, "eviction", "broken"),
        ({}, "memory", "warning"),
        ({"maxmemory": "1gb"}, "memory", "ok"),
    ],
)
def test_it_judges_the_server(site, settings, subject, level):
    site.start(workers=0)
    for name, value in settings.items():
        site.redis.client.config_set(name, value)
    assert levels(site)[subject] == level


def test_a_server_that_hides_its_settings_is_a_warning(site, caplog):
    site.start(workers=0, redis=RedisServer(site.folder / "redis", "--rename-command", "CONFIG", ""))
    assert levels(site)["persistence"] == "warning"
    warn_if_redis_can_forget(site.connection, Durability())
    assert "how often it is synced" in caplog.text


def test_only_doctor_mentions_the_settings_that_an_acl_hides(site, caplog):
    site.start(workers=0)
    site.redis.client.execute_command("ACL SETUSER default -config")
    warn_if_redis_can_forget(site.connection, Durability())
    assert caplog.messages == [] and levels(site)["persistence"] == "warning"


def hide(monkeypatch, is_hidden):
    whole = health.info
    monkeypatch.setattr(health, "info", lambda *asked: {k: v for k, v in whole(*asked).items() if not is_hidden(k)})


@pytest.mark.parametrize(
    ("hidden", "flags"),
    [(["maxmemory"], ["--rename-command", "CONFIG", ""]), (["maxmemory", "maxmemory_policy"], [])],
)
def test_a_server_that_evicts_is_refused_though_info_hides_its_limit(site, monkeypatch, hidden, flags):
    evicting = ["--maxmemory", "1gb", "--maxmemory-policy", "allkeys-lru"]
    site.start(workers=0, redis=RedisServer(site.folder / "redis", *evicting, *flags))
    hide(monkeypatch, hidden.__contains__)
    assert levels(site)["eviction"] == "broken"
    with pytest.raises(PlanwardError, match="evicts keys"):
        health.check(site.connection, fsync=False)


def test_a_server_that_shows_nothing_is_used_with_warnings(site, monkeypatch, caplog):
    site.start(workers=0, redis=RedisServer(site.folder / "redis", "--rename-command", "CONFIG", ""))
    hide(monkeypatch, lambda name: True)
    found = levels(site)
    assert {found[subject] for subject in ("redis", "persistence", "failover", "eviction", "memory")} == {"warning"}
    health.check(site.connection, fsync=False)
    assert "does not show its maxmemory-policy" in caplog.text
    assert health.memory(site.connection) == (0, 0, 0)
    assert site.client.status(site.submit({"sleep": 0})).status == "queued"


def test_each_finding_says_what_to_do_and_only_a_broken_guarantee_fails(site):
    site.start(workers=0, durability={"replicas": 0}).hold_tools("bank.*", by="ida\x1b[2J")
    alone = site.cli("doctor")
    assert alone.returncode == 0
    assert "None is listening" in alone.stdout
    assert "goes to a person: bank.send, py.stubborn." in alone.stdout

    site.add_worker()
    site.await_workers()
    site.redis.client.lpush(keys.RESULTS_QUEUE, *["{}"] * 1000)
    assert "ida\\x1b[2J has stopped bank.*" in site.cli("doctor").stdout
    replica = RedisServer(site.folder / "replica", "--replicaof", "127.0.0.1", str(site.redis.port))
    site.processes.append(replica.process)
    until(lambda: site.redis.client.info("replication")["connected_slaves"])
    checked = site.cli("doctor", "--json")
    findings = [json.loads(line) for line in checked.stdout.splitlines()]

    assert checked.returncode == 1
    assert [finding["subject"] for finding in findings if finding["level"] == "broken"] == ["failover"]
    assert "planward.results has 1,000 unread messages." in [finding["found"] for finding in findings]
    assert "Lift it: planward resume --tool 'bank.*'" in [finding["remedy"] for finding in findings]
    assert all(finding["remedy"] for finding in findings if finding["level"] != "ok")


def test_a_server_that_is_down_is_a_finding(site):
    site.env["PLANWARD_REDIS_URL"] = f"redis://:hunter2-secret@127.0.0.1:{free_port()}"
    checked = site.cli("doctor")
    assert (checked.returncode, "is unavailable" in checked.stdout, "hunter2" in checked.stdout) == (1, True, False)


@pytest.mark.parametrize(
    ("flags", "warning"),
    [((), None), (("--appendonly", "no"), "There is no AOF"), (("--appendfsync", "everysec"), "appendfsync everysec")],
)
def test_a_worker_warns_once_of_a_redis_that_can_forget(site, flags, warning):
    site.start(redis=RedisServer(site.folder / "redis", *flags))
    assert site.run({"sleep": 0}).status == "success"
    warned = [line for line in site.workers[0].output().splitlines() if "store_rewound" in line]
    assert [warning in line and "Set appendonly yes" in line for line in warned] == ([True] if warning else [])


def test_a_worker_warns_of_a_replica_that_it_does_not_wait_for(site, caplog):
    site.start(workers=0, redis=RedisServer(site.folder / "redis", "--repl-diskless-sync-delay", "0"))
    replica = RedisServer(site.folder / "replica", "--replicaof", "127.0.0.1", str(site.redis.port))
    site.processes.append(replica.process)
    until(site.connection.count_replicas)
    warn_if_redis_can_forget(site.connection, Durability())
    assert caplog.messages == [] and levels(site)["failover"] == "ok"
    warn_if_redis_can_forget(site.connection, Durability(replicas=0))
    assert "wait for 0 of 1 replicas" in caplog.text and "Remove durability.replicas" in caplog.text


def test_a_rewind_is_broken_until_it_is_dismissed(site):
    site.start(workers=0)
    name = witness.recover(site.connection, Journal(site.connection), "ida")
    checked = site.cli("doctor")
    assert checked.returncode == 1 and f"planward escalations resolve {name} dismiss" in checked.stdout
    assert site.cli("escalations", "resolve", name, "dismiss").returncode == 0
    assert "rewind" not in levels(site)
