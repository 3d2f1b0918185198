"""What a single call over HTTP takes, and what it costs the server that many wait.

    python benchmarks/calls.py latency
    python benchmarks/calls.py idle-calls      # or idle-results, idle-plans, idle-streams

`latency` takes turns at a no-op call through `planward serve` and a plan of that one step through Redis. The figures
are medians, and it fails if the call takes more than twice as long.

In the others, many wait for as many different plans, and nothing happens. They fail if the server uses a tenth of a
core on average. In each period that is measured, every client continues its wait with a new request.
"""

import asyncio
import os
import statistics
import time
from pathlib import Path

import httpx2
import scenarios

import planward
from planward.client.api import LONGEST_WAIT
from support.processes import RedisServer
from support.web import PRINCIPALS, TOKENS, Server, bearer, client_of

WARM_UP = 30


def serving(site):
    site.start(redis=RedisServer(site.folder / "redis", "--appendfsync", "everysec"), principals=PRINCIPALS)
    site.await_workers()
    return Server(site)


def cpu_seconds(process):
    user, system = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def latency(site, options):
    server = serving(site)
    with client_of(site, "billing") as direct, planward.Client(server.url, TOKENS["billing"]) as remote:

        def plan(args):
            assert direct.wait(direct.submit({"steps": [{"tool": "py.echo", "args": args}]})).status == "success"

        def call(args):
            assert remote.call("py.echo", args).state == "done"

        def measure(way, number):
            time.sleep(0.01)  # so that neither is charged with what the other has left to do
            began, cpu = time.perf_counter(), time.process_time()
            way({"data": number})
            return (time.perf_counter() - began) * 1000, (time.process_time() - cpu) * 1000

        for number in range(WARM_UP):
            plan({"data": number})
            call({"data": number})
        before = cpu_seconds(server.process)
        rounds = [(*measure(plan, number), *measure(call, number)) for number in range(options.rounds)]
        server_cpu = (cpu_seconds(server.process) - before) / options.rounds * 1000
    names = ("plan_ms", "plan_client_cpu_ms", "call_ms", "call_client_cpu_ms")
    figures = dict(zip(names, map(statistics.median, zip(*rounds, strict=True)), strict=True))
    figures |= {"call_server_cpu_ms": server_cpu, "ratio": figures["call_ms"] / figures["plan_ms"]}
    return {name: round(figure, 2) for name, figure in figures.items()}, figures["ratio"] > 2


def idle(site, options, start, wait):
    """`start` makes a call or a plan that the stop switch holds up, and `wait` returns once that has succeeded."""
    server = serving(site)
    site.client.hold_tools("py.echo", by="the benchmark")

    async def measure():
        async with planward.AsyncClient(server.url, TOKENS["billing"]) as client:
            ids, waiters = [await start(client, number) for number in range(options.waiters)], []
            for number, plan_id in enumerate(ids):  # they come one by one, as they would
                waiters.append(asyncio.create_task(wait(client, server, number, plan_id)))
                await asyncio.sleep(0.01)
            await asyncio.sleep(3)
            percents = []
            for _ in range(options.periods):
                before = cpu_seconds(server.process)
                await asyncio.sleep(LONGEST_WAIT)
                percents.append(round((cpu_seconds(server.process) - before) / LONGEST_WAIT * 100, 1))
            assert not (early := [waiter.result() for waiter in waiters if waiter.done()]), early
            site.client.resume_tools("py.echo", by="the benchmark")
            assert all(await asyncio.wait_for(asyncio.gather(*waiters), 300))
            return percents

    mean = round(statistics.mean(percents := asyncio.run(measure())), 1)
    return {"waiters": options.waiters, "percent_of_a_core": mean, "by_period": percents}, mean >= 10


async def a_call(client, number):
    return (await client.call("py.echo", {"data": number}, wait=0)).plan_id


async def a_plan(client, number):
    return await client.submit({"steps": [{"tool": "py.echo", "args": {"data": number}}]})


def idle_calls(site, options):
    async def nothing(client, number):
        return None

    async def wait(client, server, number, plan_id):
        return (await client.call("py.echo", {"data": number}, wait=None)).state == "done"

    return idle(site, options, nothing, wait)


def idle_results(site, options):
    async def wait(client, server, number, plan_id):
        return (await client.call_result(plan_id, wait=None)).state == "done"

    return idle(site, options, a_call, wait)


def idle_plans(site, options):
    async def wait(client, server, number, plan_id):
        return (await client.wait(plan_id, None)).status == "success"

    return idle(site, options, a_plan, wait)


def idle_streams(site, options):
    async def wait(client, server, number, plan_id):
        async with httpx2.AsyncClient(headers=bearer("billing"), timeout=None, trust_env=False, verify=tls) as http:
            return '"status":"success"' in (await http.get(f"{server.url}/v1/plans/{plan_id}/changes/stream")).text

    tls = httpx2.create_ssl_context()  # once, since it is slow to make
    return idle(site, options, a_plan, wait)


if __name__ == "__main__":
    every = [latency, idle_calls, idle_results, idle_plans, idle_streams]
    raise SystemExit(scenarios.main(__doc__, every, rounds=300, waiters=1000, periods=2))
