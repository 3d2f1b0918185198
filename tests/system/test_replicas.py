"""What is waited for when `durability.replicas` is not set."""

import json
import signal

import pytest

from planward import PlanwardError
from planward.machine.limits.switches import SWITCHES
from planward.store.redis import connection, keys, switches
from support.deployment import send
from support.processes import RedisServer, until


def start(site, workers=0, **config):
    site.start(workers, RedisServer(site.folder / "primary", "--repl-diskless-sync-delay", "0"), **config)


def add_replica(site):
    replica = RedisServer(site.folder / "replica", "--replicaof", "127.0.0.1", str(site.redis.port))
    site.processes.append(replica.process)
    until(lambda: site.redis.client.set("probe", 1) and site.redis.client.wait(1, 100))
    return replica


def is_acknowledged(site):
    try:
        return bool(site.submit({"sleep": 0}))
    except PlanwardError as error:
        assert "not confirmed it as durable" in error.message
        return False


def test_with_no_replica_a_confirmation_sends_nothing(site):
    start(site)
    site.connection.execute_batch(connection.Batch(counts=1))
    site.redis.client.config_resetstat()
    assert site.connection.count_replicas() == 0
    assert set(site.redis.client.info("commandstats")) == {"cmdstat_config|resetstat"}
    assert is_acknowledged(site) and "cmdstat_wait" not in site.redis.client.info("commandstats")


@pytest.mark.parametrize("replicas", [{}, {"replicas": 0}], ids=["default", "off"])
def test_a_replica_that_has_just_come_online_is_waited_for_unless_that_is_off(site, bank, replicas):
    start(site, workers=1, durability={"timeout": "200ms", **replicas})
    assert site.run(send("a")).status == "success"
    replica = add_replica(site)
    replica.process.signal_all(signal.SIGSTOP)
    assert is_acknowledged(site) == bool(replicas)
    replica.process.signal_all(signal.SIGCONT)
    until(lambda: is_acknowledged(site))


def test_a_primary_whose_replica_was_promoted_acknowledges_nothing_for_a_while(site, monkeypatch):
    monkeypatch.setattr(connection, "REPLICA_MISSED_FOR", 4)
    start(site)
    replica = add_replica(site)
    assert is_acknowledged(site)
    replica.client.replicaof("NO", "ONE")
    until(lambda: not site.redis.client.info("replication")["connected_slaves"])
    assert connection.Connection(site.redis.url, 5).count_replicas() == 1  # one that never saw the replica
    assert connection.Connection(replica.url, 5).count_replicas() == 0
    assert not is_acknowledged(site)
    until(lambda: is_acknowledged(site))


def test_release_1_can_read_what_is_published(site):
    start(site, workers=1, durability={"timeout": "1s"})
    site.await_workers()
    [member] = site.redis.client.hvals(keys.MEMBERS)
    assert json.loads(member)["durability"]["replicas"] == 0
    assert json.loads(site.redis.client.get(keys.STORAGE))["durability"].keys() == {"fsync", "timeout"}


def test_a_stop_switch_takes_effect_and_is_not_acknowledged_until_the_replica_has_it(site):
    start(site)
    replica = add_replica(site)
    replica.process.signal_all(signal.SIGSTOP)
    with pytest.raises(PlanwardError, match="not confirmed it as durable"):
        site.client.hold_tools("bank.*", by="ida")
    assert list(switches.read(site.connection)) == ["bank.*"]
    replica.process.signal_all(signal.SIGCONT)
    site.client.hold_tools("bank.*", by="ida")
    assert "bank.*" in replica.client.get(keys.shared(SWITCHES))
