import subprocess

import pytest

import planward
from planward.store.redis import keys
from support.bank import HANG, LOST_REPLY, refusal
from support.deployment import send
from support.processes import RedisServer, required_program, until

pytestmark = pytest.mark.slow

CARD = "card-4000-1234"
BUDGET = {"name": "spend", "tool": "bank.send*", "sum": "${args.cents}", "max": 1000, "per": "plan"}


def keys_of_plans(site):
    kinds = ("journal", "values", "cursors", "escalation", "tombstone", "shared:record", "shared:budget")
    return sorted(key for kind in kinds for key in site.redis.client.keys(f"planward:{kind}:*"))


def refused(action, *args, **options):
    with pytest.raises(planward.PlanwardError) as caught:
        action(*args, **options)
    return caught.value


def test_an_ended_plan_expires_and_its_keys_follow_but_nothing_open_or_in_doubt_does(site, bank):
    client = site.start(retention="1s", key_retention="1h", budgets=[BUDGET])
    for ref in ("open", "skipped"):
        bank.plan("send", ref, LOST_REPLY)
        site.run(send(ref, idempotency_key=ref), plan_id=ref)
    client.resolve(site.case("skipped").escalation_id, "skip", by="ida")
    site.submit({"wait_for": "go"}, plan_id="waiting")
    until(lambda: client.status("waiting").status == "running")
    lasting = keys_of_plans(site)

    bank.plan("send", "a", refusal(401))
    plan = {"plan_id": "done", "steps": [send("a", idempotency_key="a")]}
    client.submit(plan)
    client.resolve(site.case("done").escalation_id, "retry", by="ida")
    until(lambda: site.redis.client.exists(keys.tombstone("done")))

    assert "ended as success" in (error := refused(client.status, "done")).message and error.code == "not_found"
    left = sorted(set(keys_of_plans(site)) - set(lasting))
    assert [key.split(":")[-2] for key in left] == ["record", "tombstone"]
    assert all(3500 < site.redis.client.ttl(key) <= 3600 for key in left)
    assert {site.redis.client.ttl(key) for key in lasting} == {-1}
    assert sorted(site.redis.client.hkeys(keys.STATUSES)) == ["open", "skipped", "waiting"]

    assert client.submit(plan) == "done"
    assert refused(client.submit, plan | {"goal": "another"}).code == "plan_conflict"
    again = site.run(send("a", idempotency_key="a")).steps["a"]
    assert again.deduplicated and again.output["ref"] == "a"
    assert all(site.redis.client.ttl(key) > 0 for key in left)  # a reliance does not make the record last for ever
    assert bank.refs() == ["open", "skipped", "a"]

    client.erase("done", by="ida")
    assert site.run(send("a", idempotency_key="a")).steps["a"].output is None
    assert all(site.redis.client.ttl(key) > 0 for key in left)


def test_erase_leaves_no_data_and_still_nothing_happens_twice(site, bank):
    client = site.start()
    step = {"step_id": "a", "tool": "bank.send", "args": {"ref": "a", "cents": 1, "card": CARD}, "idempotency_key": "k"}
    site.run(step, plan_id="p")
    assert [change.status for change in client.consume_results(follow=False)] == ["success", "success"]

    assert site.cli("erase", "p", stdin="n\n").returncode == 1
    assert client.status("p").status == "success"
    assert site.cli("erase", "p", "--yes").returncode == 0
    client.erase("p", by="ida")

    redis = site.redis.client
    readers = {"string": redis.get, "hash": redis.hgetall, "list": lambda key: redis.lrange(key, 0, -1)}
    assert [key for key in redis.scan_iter() if CARD in str(readers.get(redis.type(key), str)(key))] == []
    assert "was erased" in refused(client.changes, "p").message
    assert site.submit(step, plan_id="p") == "p" and not redis.exists(keys.journal("p"))
    again = site.run(step).steps["a"]
    assert (again.deduplicated, again.output, bank.refs()) == (True, None, ["a"])
    assert refused(client.erase, "nobody", by="ida").code == "not_found"

    site.run({"tool": "py.stubborn", "timeout": "100ms"}, plan_id="hung")
    assert "is escalated" in refused(client.erase, "hung", by="ida").message
    client.resolve(site.case("hung").escalation_id, "fail", by="ida")
    assert "still running" in refused(client.erase, "hung", by="ida").message
    site.write("go", "")
    assert site.case("hung").reason == "late_effect"
    assert "open escalation" in refused(client.erase, "hung", by="ida").message


def test_an_unread_queue_is_capped_loudly_and_its_consumer_still_misses_nothing(site):
    client = site.start(max_unread=3)
    site.run(*({"tool": "py.echo"} for _ in range(6)))
    until(lambda: site.redis.client.hgetall(keys.DROPPED) == {"planward.results": "4"})
    until(lambda: "planward.results is not being read" in site.workers[0].output())

    assert site.redis.client.llen(keys.RESULTS_QUEUE) == 3
    assert [change.sequence for change in client.consume_results(follow=False)] == [1, 2, 3, 4, 5, 6, 7]


def test_a_filling_store_refuses_plans_then_calls_and_still_records_outcomes(site, bank):
    client = site.start(redis=RedisServer(site.folder / "redis", "--maxmemory", "100000000"), memory_watermark="50%")
    redis = site.redis.client
    bank.plan("send", "a", HANG)
    site.submit({"wait_for": "go"}, send("between"), plan_id="started")
    site.submit(send("a"), send("b"), plan_id="calling")
    until(lambda: bank.asked("send", "a"))

    redis.setrange("ballast", 30_000_000, "x")
    redis.setrange("more ballast", 22_000_000, "x")
    with planward.Client(site.redis.url) as late:
        assert refused(late.submit, {"steps": [send("new")]}).code == "store_full"
    client.signal("started", "go")
    assert site.ended("started").status == "success"

    redis.setrange("yet more ballast", 25_000_000, "x")
    assert "no call starts" in site.cli("doctor").stdout
    redis.config_set("maxmemory", 70_000_000)  # past it altogether
    bank.wake.set()
    until(lambda: client.status("calling").steps["a"].status == "success")
    client.erase("started", by="ida")
    redis.config_set("maxmemory", 100_000_000)
    until(lambda: client.status("calling").steps["b"].waiting_on == "room in the store")

    redis.delete("ballast", "more ballast")
    assert site.ended("calling").status == "success"
    assert sorted(bank.refs()) == ["a", "b", "between"]


def test_a_restored_backup_makes_no_call_until_a_person_has_looked(site, bank):
    """The steps of the manual."""
    client = site.start()
    site.submit({"wait_for": "go"}, send("since"), plan_id="went-on")
    site.submit({"wait_for": "go"}, send("still-due"), plan_id="stood-still")
    client.hold_tools("bank.*", by="ida")
    client.signal("went-on", "go")
    until(lambda: client.status("went-on").steps["since"].waiting_on)
    (site.folder / "restored").mkdir()
    backup = [required_program("redis-cli"), "-u", site.redis.url, "--rdb", site.folder / "restored" / "planward.rdb"]
    subprocess.run(backup, check=True, capture_output=True)
    client.resume_tools("bank.*", by="ida")
    site.ended("went-on")
    site.close()

    restored = RedisServer(site.folder / "restored", "--dbfilename", "planward.rdb", "--appendonly", "no")
    restored.client.config_set("appendonly", "yes")
    client = site.start(workers=0, redis=restored)
    assert site.cli("hold", "--all").returncode == 0
    assert client.status("went-on").status == "running"  # though its write is made
    client.resume_tools("bank.*", by="ida")
    client.cancel("went-on", by="ida")
    site.add_worker()
    client.signal("stood-still", "go")
    assert site.cli("resume", "--all").returncode == 0

    assert site.ended("stood-still").status == "success"
    assert bank.refs() == ["since", "still-due"]


def test_a_call_outlives_its_plan_until_it_is_erased(site, bank):
    site.start(retention="1s", key_retention="1h")
    service, args = site.client._service, {"ref": "a", "cents": 1}
    first = service.call("bank.send", args, scope="chat")
    until(lambda: service.tombstone(first.plan_id))
    again = service.call("bank.send", args, scope="chat")
    assert (again.repeated, again.output, again.args, len(bank.made("a"))) == (True, first.output, args, 1)
    assert {site.redis.client.ttl(name) > 3000 for name in site.redis.client.keys("*shared:call:*")} == {True}
    service.record.erase(first.plan_id, by="ida")
    assert service.call("bank.send", args, scope="chat").output is None
