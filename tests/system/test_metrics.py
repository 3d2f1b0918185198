"""Counts in a real Redis, the series that workers export, and `planward slo`."""

import json
import re
import signal
import socket
from contextlib import suppress
from pathlib import Path

import pytest

from planward import envelopes
from planward.contracts.errors import PlanwardError
from planward.contracts.messages import Error
from planward.contracts.storage import Storage
from planward.observe import metrics, prometheus
from planward.settings import load_config
from planward.store.redis import counters, escalations, keys, outbox, workers
from planward.store.redis.bands import DUE, SENT, WAITING
from planward.store.redis.connection import Connection, millis
from support.bank import LOST_REPLY, refusal
from support.deployment import balance, send
from support.processes import free_port, until
from support.scraping import Scrape, fetch
from support.severing import severing

pytestmark = pytest.mark.slow

PAGE = Path(__file__).parents[2] / "docs/reference/metrics.md"
ONE = ("outcomes", "success", "a tool@1")


def test_counts_are_added_once_whatever_happens_to_redis(site):
    site.start(workers=0)
    counters.Writer(site.connection).add({ONE: 1})  # Redis has the script from here on
    with severing(site.redis.port, b"HINCRBY", delivered=True) as port:
        counters.Writer(Connection(f"redis://127.0.0.1:{port}", timeout=5)).add({ONE: 10})
    assert counters.ever(site.connection) == {ONE: 11}

    writer = counters.Writer(Connection(site.redis.url, timeout=0))
    site.redis.client.config_set("maxmemory", 1)
    with pytest.raises(PlanwardError):
        writer.add({ONE: 100})
    site.redis.crash()
    with pytest.raises(PlanwardError):
        writer.add({ONE: 1000})
    site.redis.start()
    writer.add({})
    assert counters.ever(site.connection) == {ONE: 1111}


def test_a_window_has_only_its_own_counts_and_every_period_expires(site):
    site.start(workers=0)
    connection = Connection(f"{site.redis.url}?prefix=acme:", timeout=5)
    writer = counters.Writer(connection)
    for ago, amount in ((40 * 86400, 10_000), (10 * 86400, 1000), (5 * 3600, 100), (1800, 10), (0, 1)):
        connection.skew = -ago
        writer.add({ONE: amount})
    assert [counters.recent(connection, window)[0][ONE] for window in (300, 3600, 86400, 30 * 86400)] == [
        1,
        11,
        111,
        1111,
    ]
    assert (counters.ever(connection)[ONE], counters.ever(site.connection)) == (11_111, {})
    assert [key for key in site.redis.client.scan_iter() if site.redis.client.ttl(key) < 0] == [
        "acme:planward:counts:ever"
    ]


def test_what_is_counted_just_before_an_exit_is_not_lost(site, monkeypatch):
    site.start(workers=0)
    monkeypatch.setattr(metrics, "_ADD_EVERY", 1000)
    counting = metrics.Counting(load_config(site.folder / site.write("empty.yaml", {})), site.redis.url)
    counting.noticed("dead_letter", {})
    counting.close()
    assert Scrape(prometheus.render(site.connection))("escalations_total", reason="dead_letter") == 1


def test_each_queue_shows_its_depth_and_lag_at_a_cost_that_does_not_grow(site):
    site.start(workers=0)
    connection, hooks = site.connection, workers.Catalog(webhooks={"crm": ["escalations"]})
    member = workers.Member("gone", "0", 0, (None,), None, {})
    workers.Membership(member, hooks, {}, Storage(memory_watermark="1GB")).join(connection)

    def fill(names):
        for name in names:
            site.submit(balance(f"secret-{name}"), plan_id=f"secret-{name}")
            escalations.dead_letter(connection, name.encode(), b"", Error(kind="invalid_plan", message="No."), None)

    def scrape():
        site.redis.client.config_resetstat()
        series = Scrape(prometheus.render(connection))
        return series, {name: stats["calls"] for name, stats in site.redis.client.info("commandstats").items()}

    fill("ab")
    now = connection.now()
    connection.execute("DEL", keys.STEPS_QUEUE, keys.PLANS_QUEUE)
    connection.execute("LPUSH", keys.PLANS_QUEUE, "a producer's message")
    connection.execute("SADD", keys.ROUTES, "payments", "mail")
    connection.execute("ZADD", keys.timers("mail"), WAITING.score(now - 4000), "e p")
    connection.execute("LPUSH", keys.steps_queue("payments"), envelopes.dispatch("p", "a", now - 1000))
    connection.execute("LPUSH", keys.STEPS_QUEUE, envelopes.dispatch("p", "b", 0))
    connection.execute("ZADD", keys.TIMERS, SENT.score(now - 2000), "b p")
    connection.execute("ZADD", keys.TIMERS, DUE.score(now - 3000), "c p", DUE.score(now + 9000), "d p")
    connection.execute("DEL", keys.RESULTS_QUEUE)
    connection.execute("LPUSH", keys.RESULTS_QUEUE, b"\xff not a message")
    connection.execute(
        "ZADD", keys.webhook_retries("crm"), millis(now), connection.execute("LINDEX", keys.webhook("crm"), 0)
    )
    outbox.WebhookQueue(connection, "crm").cap(1)
    connection.skew = 500

    series, _ = scrape()
    waiting = {
        sample.labels["queue"]: (sample.value, (lag := series("queue_lag_seconds", **sample.labels)) and lag // 100)
        for sample in series.samples
        if sample.name == "planward_queue_depth"
    }
    assert waiting == {
        "planward": (1, None),
        "backlog": (2, 5),
        "planward.steps": (1, 25),
        "planward.steps.mail": (1, 45),
        "planward.steps.payments": (1, 15),
        "planward.results": (1, None),
        "planward.escalations": (2, 5),
        "crm": (2, 5),
    }
    assert (series("open_escalations"), series("oldest_escalation_age_seconds") // 100) == (2, 5)
    assert (series("overdue_timers"), series("timer_lag_seconds") // 100) == (1, 35)
    assert (series("dropped_messages_total", queue="crm"), series("workers")) == (1, 0)
    assert 0 < series("store_memory_bytes") < series("store_watermark_bytes") == 10**9

    before, cost_before = scrape()
    fill(map(str, range(100)))
    after, cost_after = scrape()
    assert (cost_after, len(after.samples)) == (cost_before, len(before.samples))
    assert "secret" not in after.text


def test_workers_of_both_pools_export_what_all_have_counted(site, bank):
    tools = {
        "bank.balance": {"slo": {"latency": "1m", "error_rate": "10%"}},
        "bank.send": {"slo": {"latency": "0.001ms", "percentile": 95}, "breaker": {"failures": 1, "cooldown": "1h"}},
        "bank.list": {"slo": {"error_rate": "1%"}},
        "py.echo": {"queue": "far"},
    }
    site.start(workers=0, tools=tools)
    ports = free_port(), free_port()
    site.add_worker("--metrics-port", str(ports[0]), "--queues", "default")
    site.add_worker("--metrics-port", str(ports[1]), "--queues", "far", "--pool", "prefork", "--concurrency", "2")
    site.await_workers(2)
    bank.plan("balance", "a", refusal(503))
    bank.plan("balance", "b", refusal(404))
    bank.plan("send", "c", LOST_REPLY)
    assert site.run(balance("a"), *({"step_id": f"e{n}", "tool": "py.echo"} for n in range(3))).status == "success"
    assert site.run(balance("b")).status == "failed"
    assert site.run(send("c")).status == "escalated"

    expected = [
        (3, "tool_calls_total", {"tool": "py.echo", "outcome": "success"}),
        (1, "tool_calls_total", {"tool": "bank.balance", "outcome": "not_found"}),
        (1, "tool_errors_total", {"tool": "bank.balance"}),
        (1, "tool_retries_total", {"tool": "bank.balance"}),
        (3, "tool_duration_seconds_bucket", {"tool": "bank.balance", "le": "60.0"}),
        (1, "tool_doubts_total", {"tool": "bank.send"}),
        (1, "breaker_state", {"tool": "bank.send"}),
        (0, "breaker_state", {"tool": "bank.balance"}),
        (3, "slo_calls_total", {"tool": "bank.balance", "objective": "latency"}),
        (0, "slo_bad_calls_total", {"tool": "bank.balance", "objective": "latency"}),
        (1, "slo_bad_calls_total", {"tool": "bank.send"}),
        (0, "slo_bad_calls_total", {"tool": "bank.list"}),
        (0.05, "slo_budget_ratio", {"tool": "bank.send"}),
        (60, "slo_threshold_seconds", {"tool": "bank.balance"}),
        (1, "plans_ended_total", {"status": "success"}),
        (1, "plans_ended_total", {"status": "failed"}),
        (1, "escalations_total", {"reason": "in_doubt"}),
        (1, "open_escalations", {}),
        (2, "workers", {}),
    ]

    def exported(port):
        series = Scrape(fetch(port))
        return [(series(name, **labels), name, labels) for _, name, labels in expected]

    with suppress(AssertionError):  # the next lines say what differs
        until(lambda: exported(ports[0]) == expected)
    assert exported(ports[0]) == expected
    assert exported(ports[1]) == expected
    series = Scrape(fetch(ports[0]))
    assert series("queue_lag_seconds", queue="planward.results") > 0
    documented = set(re.findall(r"`(planward_\w+)`", PAGE.read_text()))
    assert documented == set(re.findall(r"# TYPE (\w+)", series.text))
    assert [s.name for s in Scrape(fetch(ports[0], "/metrics?name[]=planward_workers")).samples] == ["planward_workers"]

    (site.folder / "planward.yaml").unlink()
    shown = site.cli("slo")
    assert shown.returncode == 1
    assert re.search(r"bank.balance@1 +3 +33.3% .* closed +errors <= 10% MISSED \(333% .*p99 <= 60s met", shown.stdout)
    assert re.search(
        r"bank.list@1 +0 .* errors <= 1% no calls\nbank.send@1 .* open +p95 <= 0.001ms MISSED", shown.stdout
    )
    shown = site.cli("slo", "py.echo", "--json", "--window", "10m")
    assert (shown.returncode, json.loads(shown.stdout)["outcomes"]) == (0, {"success": 3})
    for words, complaint in {("py.eko",): '"py.echo"?', ("--window", "31d"): "30d", ("--window", "x"): "like"}.items():
        refused = site.cli("slo", *words)
        assert (refused.returncode, complaint in refused.stderr) == (2, True)

    site.connection.skew = 3600
    assert Scrape(prometheus.render(site.connection))("breaker_state", tool="bank.send") == 2

    site.workers[1].kill()  # its children outlive it, and must not keep its port
    site.workers[1].wait()
    try:
        socket.create_server(("127.0.0.1", ports[1])).close()
    finally:
        site.workers[1].signal_all(signal.SIGKILL)

    site.redis.crash()
    assert [(s.name, s.value) for s in Scrape(fetch(ports[0])).samples] == [("planward_store_up", 0)]
    site.redis.start()
    assert until(lambda: Scrape(fetch(ports[0]))("tool_errors_total", tool="bank.balance")) == 1


def test_a_taken_port_is_a_clear_error():
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(PlanwardError, match=r"in use.*--metrics-port"):
        metrics.serve(f"redis://127.0.0.1:{free_port()}", *taken.getsockname())
