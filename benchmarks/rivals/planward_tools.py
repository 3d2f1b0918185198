"""Planward's step. It is a plain `write`, the effect that needs the most care."""

from typing import Any

from pydantic import BaseModel
from work import work

import planward


class Work(BaseModel):
    n: int
    seconds: float = 0
    data: Any = None


class Done(BaseModel):
    n: int


@planward.tool("bench.step", effect="write")
def step(args: Work) -> Done:
    work(args.seconds)
    return Done(n=args.n)
