"""`planward worker --processes`."""

import os
import signal
from pathlib import Path

import httpx2
import pytest

from planward.store.redis.workers import living
from support.deployment import send
from support.processes import free_port, until

TOOLS = """
import multiprocessing, os, planward

@planward.tool("cores.show", effect="read")
def show() -> dict:
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return {"own": sorted(os.sched_getaffinity(0)), "child": sorted(pool.apply(os.sched_getaffinity, [0]))}
"""


def children(parent):
    return [int(pid) for pid in Path(f"/proc/{parent.pid}/task/{parent.pid}/children").read_text().split()]


def cores_of(pid):
    return set().union(*(os.sched_getaffinity(int(thread.name)) for thread in Path(f"/proc/{pid}/task").iterdir()))


def calls(site):
    return (site.folder / "calls").read_text().split() if (site.folder / "calls").exists() else []


def start_two_calls(site, *options):
    site.start(workers=0)
    parent = site.add_worker("--processes", "2", "--concurrency", "1", *options)
    plans = [site.submit({"tool": "py.stubborn", "args": {"data": name}}) for name in "ab"]
    until(lambda: len(calls(site)) == 2)
    return parent, plans


@pytest.mark.slow
def test_each_process_has_a_pool_and_a_core_and_one_serves_the_metrics(site):
    site.env["PLANWARD_METRICS_PORT"] = str(port := free_port())
    parent, _ = start_two_calls(site)
    placed = [cores_of(pid) for pid in children(parent)]
    assert [len(cores) for cores in placed] == [1, 1]
    assert len(set().union(*placed)) == min(2, len(os.sched_getaffinity(0)))
    assert "planward_" in httpx2.get(f"http://127.0.0.1:{port}/metrics").text


@pytest.mark.slow
@pytest.mark.parametrize("how", ["SIGTERM", "Ctrl-C", "the parent is killed"])
def test_a_stop_lets_the_calls_of_every_process_finish(site, how):
    parent, plans = start_two_calls(site)
    if how == "Ctrl-C":
        parent.signal_all(signal.SIGINT)
    else:
        parent.send_signal(signal.SIGTERM if how == "SIGTERM" else signal.SIGKILL)
    until(lambda: parent.output().count("Warm shutdown") >= 2)
    (site.folder / "go").touch()
    assert [site.ended(plan_id).status for plan_id in plans] == ["success", "success"]
    assert parent.wait(30) == 0 or how != "SIGTERM"  # after Ctrl-C, Celery's status is 1
    until(lambda: not living(site.connection))
    assert sorted(calls(site)) == ["a", "b"]


@pytest.mark.slow
def test_a_process_that_is_killed_is_replaced_and_the_other_goes_on(site, bank):
    site.start(workers=0)
    parent = site.add_worker(env={"PLANWARD_PROCESSES": "2"})
    site.await_workers(2)
    killed, other = children(parent)
    os.kill(killed, signal.SIGKILL)
    until(lambda: len(now := children(parent)) == 2 and killed not in now)
    assert other in children(parent) and f"Worker process {killed} ended with status -9" in parent.output()
    assert site.run(send("a")).status == "success" and bank.refs() == ["a"]


def test_a_placed_worker_leaves_every_core_to_the_children_of_its_tools(site):
    site.start(workers=0, modules=[site.write("cores.py", TOOLS)])
    site.add_worker("--processes", "1")
    cores = site.run({"tool": "cores.show"}).steps["1"].output
    assert (len(cores["own"]), cores["child"]) == (1, sorted(os.sched_getaffinity(0)))


@pytest.mark.slow
def test_bad_settings_end_the_command_and_are_not_tried_again(site):
    refused = site.cli("worker", "--processes", "2", "--pool", "prefork")
    assert refused.returncode == 2 and "Leave out --processes" in refused.stderr
    refused = site.cli("worker", "--processes", "2", "--config", "missing.yaml")
    assert refused.returncode == 2 and "missing.yaml" in refused.stderr and "replaced" not in refused.stderr
