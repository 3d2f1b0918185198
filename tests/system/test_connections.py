"""How many connections a process has, and what happens when they are all in use. The manual has the numbers."""

import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager

import pytest

from planward import PlanwardError
from planward.contracts.storage import Durability
from planward.observe.observer import Observer
from planward.settings import load_config
from planward.store.redis import health, keys, pools
from planward.store.redis.bands import LEASED
from planward.store.redis.connection import Connection
from planward.worker.executor import Executor
from support.deployment import send
from support.processes import RedisServer, until

pytestmark = pytest.mark.slow


def connected(site):
    """Without the test's own look."""
    return len(site.redis.client.client_list(_type="normal") + site.redis.client.client_list(_type="pubsub")) - 1


@contextmanager
def all_in_use(connection):
    """Other threads hold every socket that is for ordinary commands."""
    size = connection.address.max_connections
    held, done = threading.Barrier(size + 1), threading.Event()
    with ThreadPoolExecutor(size) as threads, ExitStack() as cleanup:
        cleanup.callback(done.set)
        for _ in range(size):
            threads.submit(connection._sockets.exchange, lambda socket: (held.wait(), done.wait()))
        held.wait(30)
        yield


def test_a_client_has_4_however_many_threads_use_it_and_a_busy_worker_13(site, bank):
    bank.delay = 0.02
    site.start(workers=0).hold_tools("bank.*", by="ida")
    with ThreadPoolExecutor(32) as threads:
        list(threads.map(lambda plan: site.submit(*(send(f"{plan}-{step}") for step in range(5))), range(64)))
    assert connected(site) <= 4
    site.client.close()
    site.connection.close()
    until(lambda: not connected(site))

    site.add_worker()
    ping = f"import celery; assert celery.Celery(broker='{site.redis.url}').control.ping(timeout=5, limit=1)"
    until(lambda: not subprocess.run([sys.executable, "-c", ping], env=site.env).returncode)  # its reply takes one
    site.client.resume_tools("bank.*", by="ida")
    site.client.close()
    counts = []
    until(lambda: counts.append(connected(site)) or len(bank.transfers) == 64 * 5, timeout=60)
    assert max(counts) <= 13


def test_a_full_pool_is_waited_for_and_then_is_an_outage(site, monkeypatch):
    site.start(workers=0)
    monkeypatch.setattr(pools, "SOCKET_TIMEOUT", 0.1)
    with ThreadPoolExecutor(1) as thread, closing(Connection(site.redis.url, timeout=0)) as impatient:
        with all_in_use(site.connection):
            waiting = thread.submit(site.connection.now)
            with pytest.raises(PlanwardError, match="Every connection is still waiting"):
                impatient.now()
            assert not waiting.done()
        assert waiting.result(30) <= impatient.now()
    with all_in_use(site.connection):  # none was lost to those that gave up
        assert connected(site) == 4


def test_leases_are_renewed_and_the_witness_looks_while_the_pool_is_full(site, monkeypatch):
    site.start(workers=0)
    for name in ("BANK_URL", "BANK_TOKEN"):
        monkeypatch.setenv(name, site.env[name])
    store = site.redis.client
    executor = Executor(load_config(site.folder / "planward.yaml"), site.redis.url, Observer())
    with closing(executor), all_in_use(executor.connection):
        store.zadd(keys.TIMERS, {"token": LEASED.score(1)})
        store.delete(keys.WITNESSES)
        executor.leases.hold("token")
        until(lambda: site.timers(LEASED)["token"] > 1 and store.zcard(keys.WITNESSES), timeout=4)


def test_threads_share_their_waits_for_a_replica_and_each_gets_its_own_answer(site):
    site.start(workers=0, redis=RedisServer(site.folder / "primary", "--repl-diskless-sync-delay", "0"))
    replica = RedisServer(site.folder / "replica", "--replicaof", "127.0.0.1", str(site.redis.port))
    site.processes.append(replica.process)
    store = site.redis.client
    until(
        lambda: store.zadd(keys.TIMERS, {str(n): LEASED.score(1) for n in range(0, 16, 2)}) >= 0 and store.wait(1, 100)
    )
    store.config_resetstat()
    store.config_set("maxmemory", 1)  # a stop must be confirmed by a full Redis too
    replica.process.signal_all(signal.SIGSTOP)
    with ThreadPoolExecutor(16) as threads:
        wanted = Durability(replicas=1, timeout="4s")
        answers = [threads.submit(health.is_intent_durable, site.connection, wanted, str(n)) for n in range(16)]
        until(lambda: store.info("clients")["blocked_clients"] == 2)
        assert site.connection.now() and not any(answer.done() for answer in answers)
        replica.process.signal_all(signal.SIGCONT)
        assert [answer.result() for answer in answers] == [True, False] * 8
    assert store.info("commandstats")["cmdstat_wait"]["calls"] < 16


def test_a_forked_child_opens_its_own(site):
    site.start(workers=0)
    parents = site.connection.execute("CLIENT ID")
    if not (child := os.fork()):
        try:
            os._exit(site.connection.execute("CLIENT ID") == parents)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    assert site.connection.execute("CLIENT ID") == parents
