"""Run the nightly job now, kill its worker midway, and check the provider's books."""

import argparse
import os
import shutil
import subprocess
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from provider import REFUSALS, Provider

import planward

HERE = Path(__file__).resolve().parent
OUT = HERE / "out"
PLANWARD = [sys.executable, "-m", "planward.cli"]

# By whether each of an invoice's charges, entries and mails is void. Anything else is broken.
FATES = {
    ((False,), (False,), (False,)): "whole",
    ((), (), ()): "declined",
    ((True,), (), ()): "undone",
    ((True,), (True,), ()): "undone",
}


def main(invoices: int) -> None:
    provider = Provider(invoices)
    threading.Thread(target=provider.serve_forever, daemon=True).start()
    shutil.rmtree(OUT, ignore_errors=True)
    OUT.mkdir()
    os.environ.update(PROVIDER_URL=provider.url, PLANWARD_DATA_DIR=str(OUT / "store"))
    for name in ("PLANWARD_REDIS_URL", "PLANWARD_BROKER_URL", "PLANWARD_CONFIG"):  # never a real installation
        os.environ.pop(name, None)

    with planward.Client() as client:
        with worker() as first:
            wait_until(lambda: "nightly" in schedules(), first)
            schedules("pause", "nightly")  # in case it is nearly 02:00
            plan_id, began = schedules("run", "nightly"), time.monotonic()
            print(f"Running {plan_id}, with {invoices:,} invoices.", flush=True)
            wait_until(lambda: len(provider.books["charges"]) >= invoices * 0.45, first)
            first.kill()
            print(f"Killed the worker after {len(provider.books['charges']):,} charges.", flush=True)
        with worker():
            plan = client.wait(plan_id, timeout=1800)
        for case in client.escalations():
            print(f"A person is asked about {case.step_id}: {case.reason}.")
    print(f"After {time.monotonic() - began:.0f} s the plan's status is {plan.status}, and its output {plan.output}.")
    if not audit(provider, plan.output):
        sys.exit(f"The books are wrong. See {OUT / 'workers.log'}.")
    print("The books are right.")


def audit(provider: Provider, output: object) -> bool:
    fates = {
        invoice: FATES.get(tuple(tuple(row["void"] for row in provider.rows(book, invoice)) for book in REFUSALS))
        for invoice in provider.invoices
    }
    count = Counter(fate or "broken" for fate in fates.values())
    twice = sum(len(provider.rows("charges", invoice)) > 1 for invoice in fates)
    cents = sum(row["cents"] for row in provider.books["charges"] if not row["void"])
    tally = ", ".join(f"{count[fate]:,} {fate}" for fate in ("whole", "declined", "undone", "broken"))
    print(f"The provider has {tally}, {twice} charged twice, and {cents} cents.")
    payable = [name for n, name in enumerate(fates, 1) if all(n % every for every, *_ in REFUSALS.values())]
    return (
        not count["broken"]
        and [invoice for invoice, fate in fates.items() if fate == "whole"] == payable
        and cents == sum(provider.invoices[invoice] for invoice in payable)
        and output == {"invoices": len(payable), "cents": cents}
    )


def schedules(*words: str) -> str:
    done = subprocess.run([*PLANWARD, "schedules", *words], capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return done.stdout.strip()


@contextmanager
def worker() -> Iterator[subprocess.Popen[bytes]]:
    with (OUT / "workers.log").open("a") as log:
        process = subprocess.Popen([*PLANWARD, "worker"], cwd=HERE, stdout=log, stderr=log)
    try:
        yield process
    finally:
        process.terminate()
        process.wait()


def wait_until(condition: Callable[[], bool], process: subprocess.Popen[bytes]) -> None:
    give_up = time.monotonic() + 900
    while not condition():
        if process.poll() is not None or time.monotonic() > give_up:
            sys.exit(f"The worker has stopped or is stuck. See {OUT / 'workers.log'}.")
        time.sleep(0.01)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--invoices", type=int, default=2000)
    main(parser.parse_args().invoices)
