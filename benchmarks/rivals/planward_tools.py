"""Planward's step. It is a plain `write`, the effect that needs the most care."""

import time

from pydantic import BaseModel

import planward


class Work(BaseModel):
    n: int
    seconds: float = 0


class Done(BaseModel):
    n: int


@planward.tool("bench.step", effect="write")
def step(args: Work) -> Done:
    if args.seconds:
        time.sleep(args.seconds)
    return Done(n=args.n)
