"""Tools that are noisy or broken, and listeners of every temper, for a worker that a test watches."""

import asyncio
import json
import logging
import sys
import threading
import warnings
from pathlib import Path

import structlog
from opentelemetry import trace
from pydantic import BaseModel

import planward
from planward import fault_points


class Text(BaseModel):
    text: str = ""


@planward.tool("seen.noisy", effect="read")
async def noisy(args: Text) -> Text:
    with trace.get_tracer("mine").start_as_current_span("inner"):
        print("printed\nover two lines")
        warnings.warn("warned", stacklevel=1)
        logging.getLogger("mine").warning("logged")
        structlog.get_logger("mine").warning("structured", rows=3)
    return args


@planward.tool("seen.broken", effect="read")
def broken(args: Text) -> Text:
    try:
        return Text(text=str(int(args.text)))
    except ValueError as error:
        raise LookupError(args.text) from error


@planward.listener
async def record(event):
    await asyncio.sleep(0)
    with Path("heard").open("a") as heard:
        heard.write(json.dumps([type(event).__name__, event.model_dump(mode="json")]) + "\n")


@planward.listener
def leave(event):
    sys.exit(repr(event))


@planward.listener
def hang(event):
    threading.Event().wait()


def _bug(point, job):
    if (point, job) == ("before_intent", "bug") and not Path("bitten").exists():
        Path("bitten").touch()
        raise ZeroDivisionError("private-bug")


fault_points.listeners.append(_bug)
