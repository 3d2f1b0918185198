"""How a worker's threads fetch their wake-ups."""

import re
import signal

import celery
import pytest

from planward.store.redis import keys
from support.deployment import send
from support.flower import Flower
from support.processes import RedisServer, until

ECHO = {"tool": "py.echo", "args": {}}


def calls_begun(site):
    return len(path.read_text().splitlines()) if (path := site.folder / "calls").exists() else 0


def is_fetching(site):
    return any(client["cmd"] == "blmpop" and "b" in client["flags"] for client in site.redis.client.client_list())


def test_one_command_fetches_for_all_idle_threads_and_no_more(site):
    site.start(workers=0)
    site.add_worker("--concurrency", "3")
    site.run(ECHO)
    stubborn = {"tool": "py.stubborn", "args": {"data": "${item}"}, "for_each": [1, 2, 3, 4, 5], "parallel": 5}
    with site.redis.client.monitor() as monitor:
        commands = (line["command"].split() for line in monitor.listen())
        assert next(words for words in commands if words[0] == "BLMPOP" and words[-1] == "3")
        plan_id = site.submit(stubborn)
        until(lambda: calls_begun(site) == 3)
    assert (site.redis.client.llen(keys.STEPS_QUEUE), is_fetching(site)) == (2, False)
    (site.folder / "go").touch()
    assert site.ended(plan_id).status == "success"


def test_a_stopping_worker_leaves_what_it_has_not_begun_on_the_queue(site):
    site.start(lease="60s")
    running = site.submit({"tool": "py.stubborn"})
    until(lambda: calls_begun(site))
    site.workers[0].send_signal(signal.SIGTERM)
    until(lambda: "worker_stopping" in site.workers[0].output())
    late = site.submit(ECHO)  # most likely into a fetch that is still waiting
    (site.folder / "go").touch()

    assert site.workers[0].wait(30) == 0
    assert (site.client.status(running).status, site.client.status(late).status) == ("success", "queued")
    assert site.redis.client.llen(keys.STEPS_QUEUE) == 1


def test_a_chain_on_a_quiet_queue_stays_with_one_process(site):
    site.start(workers=2)
    until(lambda: sum(client["cmd"] == "blmpop" for client in site.redis.client.client_list()) >= 2)
    plan = site.run(*[{"tool": "py.context"}] * 20)
    assert len({step.output["data"]["pid"] for step in plan.steps.values()}) == 1


def test_a_commit_fetches_the_oldest_message_whatever_it_is(site):
    site.start(workers=0, lease="60s")
    site.add_worker("--concurrency", "1")
    first = site.submit({"tool": "py.stubborn"}, {"tool": "py.stubborn", "args": {"data": "later"}})
    until(lambda: calls_begun(site))
    site.redis.client.lpush(keys.STEPS_QUEUE, b"\xff is no text")
    second = site.submit({"tool": "py.stubborn", "args": {"data": "between"}})
    (site.folder / "go").touch()

    assert [site.ended(plan_id, timeout=20).status for plan_id in (first, second)] == ["success"] * 2
    assert (site.folder / "calls").read_text().split() == [
        "None",
        "later",
        "between",
    ]  # its dispatcher's turn was first
    assert site.case().reason == "dead_letter"


def test_a_redis_without_blmpop_is_asked_for_one_at_a_time(site, bank):
    site.start(redis=RedisServer(site.folder / "redis", "--rename-command", "BLMPOP", ""))
    assert site.run(send("a"), send("b")).status == "success"
    assert "No steps can be fetched" not in site.workers[0].output()


def test_remote_control_stops_and_resumes_the_fetching(site):
    site.start()
    site.run(ECHO)
    with celery.Celery(broker=site.redis.url, set_as_current=False) as app:
        assert app.control.cancel_consumer(keys.STEPS_QUEUE, reply=True, limit=1, timeout=30)
        until(lambda: not is_fetching(site))
        plan_id = site.submit(ECHO)
        assert site.redis.client.llen(keys.STEPS_QUEUE) == 1
        app.control.add_consumer(keys.STEPS_QUEUE)
    assert site.ended(plan_id).status == "success"


@pytest.mark.slow
def test_a_due_timer_takes_one_task_which_is_the_steps_own(site):
    site.start()
    flower = Flower(site)
    site.run({"id": "nap", "sleep": "0.3s"}, ECHO | {"id": "say"}, plan_id="p")

    until(lambda: ("p / say / py.echo", "SUCCESS") in flower.steps())
    assert [state for name, state in flower.steps() if name.startswith("p / nap")][-1] == "SUCCESS"
    assert [task["name"] for task in flower.api("tasks").values()].count("planward.dispatch") == 1


def test_a_queue_that_is_cancelled_during_a_call_gives_its_thread_nothing_more(site):
    site.start(workers=0, lease="60s")
    site.add_worker("--concurrency", "1")
    plan_id = site.submit({"tool": "py.stubborn"}, {"tool": "py.stubborn"})
    until(lambda: calls_begun(site))
    with celery.Celery(broker=site.redis.url, set_as_current=False) as app, site.redis.client.monitor() as monitor:
        assert app.control.cancel_consumer(keys.STEPS_QUEUE, reply=True, limit=1, timeout=30)
        (site.folder / "go").touch()
        commands = (line["command"] for line in monitor.listen())
        given_back = f"RPUSH {keys.STEPS_QUEUE} "
        next(command for command in commands if command.startswith(given_back) or calls_begun(site) > 1)
        assert (calls_begun(site), site.redis.client.llen(keys.STEPS_QUEUE)) == (1, 1)
        app.control.add_consumer(keys.STEPS_QUEUE)
    assert site.ended(plan_id, timeout=20).status == "success"


@pytest.mark.parametrize(("trouble", "pool"), [("full", "threads"), ("refusing", "threads"), ("full", "solo")])
def test_a_plan_on_the_steps_queue_is_not_lost_while_redis_cannot_take_it_back(site, bank, trouble, pool):
    site.start(workers=0)
    site.add_worker("--pool", pool)
    site.run(ECHO)
    store = site.redis.client
    with celery.Celery(broker=site.redis.url, set_as_current=False) as app:
        app.send_task("planward.dispatch", [{"plan_id": "p", "steps": [send("a")]}], queue="aside")
    begin, end = {
        "full": ("CONFIG SET maxmemory 1", "CONFIG SET maxmemory 0"),
        "refusing": ("ACL SETUSER default -lpush", "ACL SETUSER default +lpush"),
    }[trouble]
    store.execute_command(begin)
    store.rename("aside", keys.STEPS_QUEUE)
    until(lambda: store.llen(keys.INTAKE) or re.search("could not be run|can be fetched", site.workers[0].output()))
    store.execute_command(end)
    until(lambda: bank.refs() == ["a"], 15)


@pytest.mark.parametrize("pool", ["threads", pytest.param("solo", marks=pytest.mark.slow)])
def test_a_second_ctrl_c_ends_a_worker_at_once_and_says_what_it_leaves(site, pool):
    site.start(workers=0, lease="1h")
    worker = site.add_worker("--pool", pool)
    site.submit({"tool": "py.stubborn"})
    until(lambda: calls_begun(site))
    worker.send_signal(signal.SIGINT)
    until(lambda: "Warm shutdown" in worker.output())
    worker.send_signal(signal.SIGINT)
    until(lambda: worker.poll() is not None or "NotImplementedError" in worker.output())
    assert "NotImplementedError" not in worker.output()
    assert worker.returncode == 1 and "Their outcomes are unknown" in worker.output()
