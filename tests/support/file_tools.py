"""Python tools that take and return files."""

import hashlib
import os

from pydantic import BaseModel

import planward


class Wanted(BaseModel):
    text: str = "x"
    times: int = 1
    name: str = "made.txt"


class Made(BaseModel):
    file: planward.File


class Bundle(BaseModel):
    parts: list[Made]
    scan: planward.File | None = None


class Sums(BaseModel):
    digests: list[str]


@planward.tool("doc.make", effect="read")
def make(args: Wanted, ctx: planward.ToolContext) -> Made:
    return Made(file=ctx.save((args.text.encode() for _ in range(args.times)), args.name))


@planward.tool("doc.issue", effect="write")
def issue(args: Wanted, ctx: planward.ToolContext) -> Made:
    """No two calls give the same bytes."""
    return Made(file=ctx.save(os.urandom(16), args.name))


@planward.tool("doc.send", effect="write", sensitive=["scan"])
def send(args: Bundle, ctx: planward.ToolContext) -> Sums:
    digests = []
    for part in args.parts:
        with ctx.open(part.file) as stream:
            digests.append(f"sha256:{hashlib.file_digest(stream, 'sha256').hexdigest()}")
    return Sums(digests=digests)


@planward.tool("doc.lose", effect="read")
def lose(args: Wanted, ctx: planward.ToolContext) -> Made:
    ctx.save(b"never returned", args.name)
    raise planward.Rejected("It has saved a file that no outcome names.")


def sending(*files, **fields):
    """A step."""
    parts = [{"file": file if isinstance(file, str | dict) else file.model_dump()} for file in files]
    return {"step_id": "send", "tool": "doc.send", "args": {"parts": parts}, **fields}
