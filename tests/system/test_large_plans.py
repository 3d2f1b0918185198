"""A large plan is read once, and in calls that leave a worker time to renew its leases."""

from contextlib import closing
from functools import partial

import msgspec
import pytest
from click.testing import CliRunner

from planward.cli import main
from planward.contracts import soundness, values
from planward.store.interface import Record
from planward.store.reading import Reader
from planward.store.redis import keys
from planward.store.redis.journals import Journals
from support.processes import until
from support.rig import Rig, step


def large_plan(steps):
    """Of 1.4 kB a step, in small values."""
    rows = [{"id": n, "name": f"customer {n:07}", "tags": ["a", "b"], "price": n + 0.5} for n in range(21)]
    return {"plan_id": "large", "steps": [{"tool": "py.echo", "args": {"data": [n, rows]}} for n in range(steps)]}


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


def test_a_worker_takes_in_a_large_plan_in_short_calls(monkeypatch):
    """One long call into C holds the GIL, and no lease is renewed meanwhile."""
    monkeypatch.setattr(values, "_PIECE", 20_000)
    written, read, decode = [], [], msgspec.json.decode

    def noting(write):
        return lambda *args: [written.append(len(text := "".join(write(*args)))) or text]

    for name in ("_AS_WRITTEN", "_SORTED"):
        monkeypatch.setattr(values, name, noting(getattr(values, name)))
    monkeypatch.setattr(msgspec.json, "decode", lambda text: read.append(len(text)) or decode(text))
    (rig := Rig()).submit(*(step(f"s{n}", args=one["args"]) for n, one in enumerate(large_plan(200)["steps"])))
    assert len(Reader(rig.store, "p").state_or_tombstone().plan.steps) == 200
    assert min(sum(written), sum(read)) > 200_000 and max(written + read) <= 20_000
