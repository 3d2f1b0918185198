"""Python tools for the workers that tests start, and their way to die at a fault point."""

import asyncio
import os
import re
import signal
import threading
import time
from pathlib import Path
from typing import Any

from pydantic import BaseModel

import planward
from planward import fault_points


class Data(BaseModel):
    data: Any = None


@planward.tool("py.echo", effect="read")
def echo(args: Data) -> Data:
    return args


@planward.tool("py.context", effect="read")
async def context(args: Data, ctx: planward.ToolContext) -> Data:
    await asyncio.sleep(0)
    ctx.note(args.data or "")
    return Data(data={"plan": ctx.plan_id, "step": ctx.step_id, "attempt": ctx.attempt, "pid": os.getpid()})


@planward.tool("py.ask", effect="read")
def ask(args: Data, ctx: planward.ToolContext) -> Data:
    if ctx.answer is None:
        raise planward.NeedsAnswer(args.data or "Which?")
    return Data(data=ctx.answer)


@planward.tool("py.stubborn")
def stubborn(args: Data) -> Data:
    """Notes its call in the file `calls`, then ignores its timeout until the file `go` exists."""
    with Path("calls").open("a") as calls:
        calls.write(f"{args.data}\n")
    while not Path("go").exists():
        time.sleep(0.02)
    return args


class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError


def _exception(name):
    from celery import exceptions

    known = {"SystemExit": SystemExit, "KeyboardInterrupt": KeyboardInterrupt, "MemoryError": MemoryError}
    known |= {"Unprintable": Unprintable, "CancelledError": asyncio.CancelledError}
    return (known.get(name) or getattr(exceptions, name))("\ud800 \x1b[2J")


@planward.tool("py.raise", effect="read")
def raise_(args: Data) -> Data:
    raise _exception(args.data)


@planward.tool("py.raise_async", effect="read")
async def raise_async(args: Data) -> Data:
    raise _exception(args.data)


def _fail_at(signal_name, point, job, crowd):
    """Send this process a signal once `crowd` threads stand at the point."""

    def strike():
        fault_points.listeners.clear()
        Path("faulted").touch()
        signal.pthread_kill(threading.get_ident(), signal.Signals[signal_name])

    everyone = threading.Barrier(int(crowd), strike)
    fault_points.listeners.append(lambda *here: here == (point, job) and everyone.wait())


if "FAULT" in os.environ:
    _fail_at(*re.fullmatch(r"(\w+):(\w+):(.*):(\d+)", os.environ["FAULT"]).groups())
