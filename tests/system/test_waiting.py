"""A wait is woken by the plan's change. With no worker, only the test's own commands change a plan."""

import asyncio
import gc
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from planward.service import Service
from planward.store.redis import pools, watching
from support.deployment import balance
from support.processes import until

FOREVER = float("inf")


@pytest.fixture
def service(site, monkeypatch):
    """One that looks only when it is woken, once it has waited for the first time."""
    for name in ("LOOK_EVERY", "_LONGEST_PAUSE"):
        monkeypatch.setattr(watching, name, 1000)
    site.start(workers=0)
    with Service(f"{site.redis.url}?prefix=acme:") as service:
        yield service


@pytest.fixture
def threads(service):
    with ThreadPoolExecutor(4) as pool:
        yield pool
        service.stop_waiting()


def held(service, plan_id, looks=None):
    def look():
        status = service.known_status(plan_id)
        if looks is not None:
            looks.append(status)
        return status if status == "held" else None

    return look


def new_plan(service):
    return service.submit({"steps": [balance("b")]})


def subscribers(site):
    return [client["id"] for client in site.redis.client.client_list(_type="pubsub")]


def test_a_plan_that_is_ready_costs_one_look_and_no_subscription(site, service):
    assert service.until("any", lambda: 0, FOREVER) == 0
    assert "cmdstat_subscribe" not in site.redis.client.info("commandstats")


def test_a_change_between_the_first_look_and_the_subscription_is_seen(service, monkeypatch):
    monkeypatch.setattr(watching, "_SHORTEST_PAUSE", 1000)
    plan_id = new_plan(service)
    looks = iter([lambda: service.steer(plan_id, "hold", by="ida"), held(service, plan_id)])
    assert service.until(plan_id, lambda: next(looks)(), FOREVER) == "held"


def test_the_last_look_is_at_the_timeout(service, monkeypatch):
    monkeypatch.setattr(watching, "_SHORTEST_PAUSE", 1000)
    looks = []
    assert service.until("any", lambda: looks.append(1), 0.3) is None
    assert len(looks) == 3  # at once, when subscribed, and at the end


def test_waiters_share_one_connection_hold_no_thread_and_can_be_cancelled(site, service, monkeypatch):
    monkeypatch.setattr(watching, "_SHORTEST_PAUSE", 1000)
    plans, looks = [new_plan(service) for _ in range(60)], []

    async def main():
        tasks = [asyncio.create_task(service.until_async(id, held(service, id, looks), FOREVER)) for id in plans]
        await asyncio.to_thread(until, lambda: len(looks) == 120)
        assert len(subscribers(site)) == 1
        tasks[0].cancel()
        for plan_id in plans[1:]:
            service.steer(plan_id, "hold", by="ida")
        assert await asyncio.gather(*tasks[1:]) == ["held"] * 59

    asyncio.run(main())
    assert len(looks) == 120 + 59
    until(lambda: not site.redis.client.pubsub_channels("acme:*"))


def test_a_change_during_a_lost_connection_is_seen(site, service, threads, monkeypatch):
    plan_id = new_plan(service)
    waiting = threads.submit(service.until, plan_id, held(service, plan_id), FOREVER)
    until(lambda: subscribers(site))
    site.redis.client.client_kill_filter(_type="pubsub")
    service.steer(plan_id, "hold", by="ida")
    assert waiting.result(30) == "held"


def test_a_silent_connection_is_replaced(site, service, threads, monkeypatch):
    monkeypatch.setattr(watching, "_PING_AFTER", 0.1)
    monkeypatch.setattr(pools, "SOCKET_TIMEOUT", 0.1)
    looks = []
    threads.submit(service.until, "any", lambda: looks.append(1), FOREVER)
    first = until(lambda: "cmdstat_ping" in site.redis.client.info("commandstats") and subscribers(site))
    site.redis.process.signal_all(signal.SIGSTOP)
    before = len(looks)
    until(lambda: len(looks) > before)
    site.redis.process.signal_all(signal.SIGCONT)
    until(lambda: subscribers(site) not in ([], first))


def test_with_no_right_to_channels_commits_and_waits_still_work(site, service, threads):
    site.redis.client.execute_command("ACL SETUSER default resetchannels")
    plan_id, looks = new_plan(service), []
    waiting = threads.submit(service.until, plan_id, held(service, plan_id, looks), FOREVER)
    until(lambda: len(looks) > 3)
    service.steer(plan_id, "hold", by="ida")
    assert waiting.result(30) == "held"


def test_stopping_ends_every_wait(site, service, threads):
    waiting = threads.submit(service.until, "any", lambda: None, FOREVER)
    until(lambda: subscribers(site))
    service.stop_waiting()
    assert waiting.result(30) is None
    assert asyncio.run(service.until_async("any", lambda: None, FOREVER)) is None


def test_a_service_that_is_dropped_leaves_no_thread(site):
    site.start(workers=0)
    before, service = set(threading.enumerate()), Service(site.redis.url)
    [thread] = service.until("any", lambda: set(threading.enumerate()) - before or None, FOREVER)
    del service
    gc.collect()
    until(lambda: not thread.is_alive())


def test_a_change_that_is_not_published_is_found_and_idle_waiters_are_left_alone(site, service, threads, monkeypatch):
    monkeypatch.setattr(watching, "LOOK_EVERY", 0)
    monkeypatch.setattr(watching, "_TICK", 0.01)
    plan_id, looks = new_plan(service), []
    waiting = threads.submit(service.until, plan_id, held(service, plan_id, looks), FOREVER)
    until(lambda: site.redis.client.info("commandstats").get("cmdstat_llen", {}).get("calls", 0) > 30)
    assert len(looks) < 10
    site.redis.client.execute_command("ACL SETUSER mute on >secret ~* +@all resetchannels")
    with Service(site.redis.url.replace("//", "//mute:secret@") + "?prefix=acme:") as mute:
        mute.steer(plan_id, "hold", by="ida")
    assert waiting.result(30) == "held"
