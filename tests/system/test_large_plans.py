"""A large plan is read once, and a worker that takes one in keeps its leases."""

import json
import os
from contextlib import closing
from functools import partial
from operator import sub
from pathlib import Path

import celery
import pytest
from click.testing import CliRunner

from planward.cli import main
from planward.contracts import soundness
from planward.store.interface import Record
from planward.store.journal import Journal
from planward.store.redis import keys, queries
from planward.store.redis.journals import Journals
from support.processes import until


def large_plan(steps):
    """Of 1.4 kB a step, in small values."""
    rows = [{"id": n, "name": f"customer {n:07}", "tags": ["a", "b"], "price": n + 0.5} for n in range(21)]
    return {"plan_id": "large", "steps": [{"tool": "py.echo", "args": {"data": [n, rows]}} for n in range(steps)]}


def cpu_seconds(process):
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def test_submit_checks_a_large_plan_once_and_sends_it_once(site, monkeypatch):
    site.start(workers=0)
    monkeypatch.setenv("PLANWARD_REDIS_URL", site.redis.url)
    checks, commits, check, commit = [], [], soundness._require_within, Journals.commit
    monkeypatch.setattr(soundness, "_require_within", lambda *args: checks.append(1) or check(*args))
    monkeypatch.setattr(Journals, "commit", lambda *args: commits.append(args[1].estimated_now) or commit(*args))

    done = CliRunner().invoke(main, ["submit", str(site.folder / site.write("plan.json", large_plan(500)))])
    assert (done.exit_code, done.stdout, checks, commits) == (0, "large\n", [1], [None])


@pytest.mark.slow
def test_a_new_worker_goes_on_from_a_snapshot_which_is_erased_with_the_plan(site):
    client, redis = site.start(workers=0), site.redis.client
    first = site.add_worker("--processes", "1")
    steps = [{"tool": "py.echo", "args": {"data": n}} for n in range(400)]
    steps[60:62] = {"wait_for": "go"}, {"tool": "py.echo", "args": {"data": "${steps.8.output.data}"}}
    site.submit(*steps[:62], {"wait_for": "never"}, *steps[62:], plan_id="p")
    until(lambda: redis.exists(keys.snapshots("p")) and client.status("p").steps["61"].waiting_on)
    first.crash()
    client.signal("p", "go")
    original = redis.lindex(keys.journal("p"), 1)
    redis.lset(keys.journal("p"), 1, "No replay gets past this.")
    site.add_worker("--processes", "1")
    until(lambda: '"63"' in redis.lindex(keys.journal("p"), -1))
    redis.lset(keys.journal("p"), 1, original)
    assert client.status("p").steps["62"].output == {"data": 7}

    client.cancel("p", by="ida")
    assert site.ended("p").status == "cancelled"
    client.erase("p", by="ida")
    assert not redis.exists(keys.snapshots("p"))


def test_a_snapshot_does_not_wait_for_room_in_a_full_redis(site):
    """The plan's next commit waits behind it, and that may be an outcome, which a full Redis takes."""
    site.start(workers=0)
    site.submit({"wait_for": "go"}, plan_id="p")
    redis, label = site.redis.client, Record("label", 1, "text")
    with closing(Journals(site.redis.url, timeout=float("inf"))) as store:
        add = partial(store.add_records, "p", redis.lindex(keys.journal("p"), 0), [label], None, afresh=False)
        redis.config_set("maxmemory", 1)
        assert not add()
        redis.config_set("maxmemory", 0)
        assert add() and store.records_under("p", "") == [label]


@pytest.mark.slow
def test_a_worker_renews_its_leases_while_it_takes_in_a_huge_plan(site):
    site.start(workers=0, lease="1s")
    worker = site.add_worker("--processes", "1")
    plan_id = site.submit({"step_id": "long", "tool": "py.stubborn", "args": {"data": "once"}, "timeout": "5m"})
    until((site.folder / "calls").exists)
    with Journal(site.connection).reading(plan_id) as reader:
        token = reader.state.jobs["long"].running.token
    huge, renewals = large_plan(9999), {}
    huge["steps"].insert(0, {"wait_for": "nothing"})
    assert len(json.dumps(huge)) > 14_000_000
    with celery.Celery(broker=site.redis.url, set_as_current=False) as app:
        app.send_task("planward.dispatch", [huge], queue="planward")

    def is_accepted():
        renewals.setdefault(site.connection.lease_end_and_recovery(token)[0], cpu_seconds(worker))
        return queries.status(site.connection, "large") == "running"

    until(is_accepted, 100)
    (site.folder / "go").touch()
    # By the worker's own CPU time, since a busy machine can keep any process waiting for longer than a lease.
    moments = [*renewals.values(), cpu_seconds(worker)]
    assert max(map(sub, moments[1:], moments)) < 1
    assert site.ended(plan_id).status == "success" and (site.folder / "calls").read_text() == "once\n"
