"""A Temporal worker: `python temporal_workflow.py ATTEMPTS`. With 0, Temporal's default, attempts have no limit."""

import asyncio
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.common import RetryPolicy
from temporalio.worker import Worker
from work import work


@activity.defn
def step(seconds: float):
    work(seconds)


@workflow.defn(name="plan", sandboxed=False)
class Plan:
    @workflow.run
    async def run(self, steps: int, seconds: float):
        retry = RetryPolicy(maximum_attempts=int(sys.argv[1]))
        for _ in range(steps):
            await workflow.execute_activity(
                step, seconds, start_to_close_timeout=timedelta(seconds=5), retry_policy=retry
            )


async def serve():
    client, threads = await Client.connect(os.environ["BENCH_URL"]), ThreadPoolExecutor(100)
    worker = Worker(client, task_queue="plans", workflows=[Plan], activities=[step], activity_executor=threads)
    print("ready", flush=True)
    await worker.run()


asyncio.run(serve())
