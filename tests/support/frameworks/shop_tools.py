"""The shop of docs/guides/frameworks.md, with some awkward tools. It books each write in books.jsonl."""

import json
from pathlib import Path

from pydantic import BaseModel, ConfigDict, Field

import planward


class Refund(BaseModel):
    order_id: int
    cents: int
    reason: str = ""


class Part(BaseModel):
    title: str
    parts: list["Part"] = []


class Odd(BaseModel):
    kit: Part | None = None
    include: list[str] = Field([], alias="include[]")
    labels: dict[str, int] = {}
    # Names that the frameworks use for parameters of their own.
    self: int = 0
    config: int = 0
    run_manager: int = 0
    runtime: int = 0
    context: int = 0
    args: int = 0


class Anything(BaseModel):
    model_config = ConfigDict(extra="allow")


def book(args):
    with Path("books.jsonl").open("a") as books:
        books.write(json.dumps([args.order_id, args.cents]) + "\n")


@planward.tool("shop.refund")
def refund(args: Refund) -> Anything:
    book(args)
    if args.reason == "lose the reply":
        raise TimeoutError
    return Anything(refunded=args.cents)


@planward.tool("shop.set_limit", effect="idempotent")
def set_limit(args: Refund) -> Anything:
    book(args)
    return Anything()


def echo(name):
    @planward.tool(name, effect="read")
    def echo(args: Odd) -> Anything:
        return Anything(by=name, args=args.model_dump(by_alias=True, exclude_unset=True))

    return echo


dotted, underscored, long, hidden = map(echo, ("shop.a.b", "shop.a__b", "shop." + "long-" * 18, "staff.echo"))
