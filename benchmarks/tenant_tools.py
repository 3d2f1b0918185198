"""A call of 50 ms, which notes whose it was."""

import time
from pathlib import Path

from pydantic import BaseModel

import planward


class Nothing(BaseModel):
    pass


@planward.tool("slow.call")
def call(args: Nothing, ctx: planward.ToolContext) -> Nothing:
    time.sleep(0.05)
    with Path("calls").open("a") as calls:
        calls.write(f"{ctx.tenant}\n")
    return args
