"""Tools that read, write and delete files under one folder, and take a change back."""

import base64
import hashlib
from collections.abc import Iterator
from contextlib import ExitStack
from datetime import timedelta
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BaseModel, Field, StrictBool, StrictInt, field_validator, model_validator

import planward
from planward_adapters.files.changes import Changes
from planward_adapters.files.tree import Tree, checked_path, refusals
from planward_adapters.streams import Unreadable, chunks_of, store_refusals

Encoding = Literal["utf-8", "base64", "file"]


class Named(BaseModel):
    path: Annotated[str, AfterValidator(checked_path)]


class Read(Named):
    encoding: Encoding = "utf-8"


class Write(Read):
    content: str | planward.File
    overwrite: bool = True

    @model_validator(mode="after")
    def _is_decodable(self) -> Self:
        if isinstance(self.content, planward.File):
            return self
        if self.encoding == "file":
            raise ValueError("The content is text, not a file.")
        try:
            _decoded(self.content, self.encoding)
        except ValueError:
            raise ValueError(f"The content is not valid {self.encoding}.") from None
        return self


class Undo(BaseModel):
    key: str


class Stored(Named):
    size: int
    sha256: str


class Contents(Stored):
    content: str | planward.File


class Folder(planward.Adapter):
    root: planward.ConfigPath
    read_only: StrictBool = False
    keep_days: Annotated[StrictInt, Field(ge=1, le=365)] = 30

    @field_validator("root", mode="before")
    @classmethod
    def _is_named(cls, root: object) -> object:
        if root == "":  # an empty variable would open the configuration's own folder to plans
            raise ValueError("Name a folder.")
        return root

    def tools(self, service: str) -> Iterator[planward.Tool]:
        if self.root.is_file():
            raise planward.PlanwardError("invalid_config", f"root: {self.root} is a file. Name a folder.")
        tree, keep = Tree(self.root), timedelta(days=self.keep_days)
        changes = Changes(tree, keep)

        def read(args: Read, ctx: planward.ToolContext) -> Contents:
            if args.encoding == "file":
                return _read_as_file(tree, args.path, ctx)
            largest = ctx.max_output_bytes * 7 // 10  # in base64, this still fits
            with refusals(args.path), tree.place(args.path) as place, place.open() as file:
                data = file.read(largest + 1)
            if len(data) > largest:
                raise planward.Rejected(
                    f"{args.path} has over {largest:,} bytes, too many for an output. Use encoding: file."
                )
            try:
                content = (base64.b64encode(data) if args.encoding == "base64" else data).decode()
            except UnicodeDecodeError:
                raise planward.InvalidArgs(f"{args.path} is not UTF-8. Read it with encoding: base64.") from None
            return Contents(content=content, **_stored(args.path, data).model_dump())

        def write(args: Write, ctx: planward.ToolContext) -> Stored:
            if isinstance(file := args.content, planward.File):
                changes.make(args.path, _opened_late(file, ctx), ctx, overwrite=args.overwrite)
                return _stored_file(args.path, file)
            changes.make(args.path, [data := _decoded(file, args.encoding)], ctx, overwrite=args.overwrite)
            return _stored(args.path, data)

        def delete(args: Named, ctx: planward.ToolContext) -> Named:
            changes.make(args.path, None, ctx)
            return args

        def undo(args: Undo, ctx: planward.ToolContext) -> Named:
            return Named(path=changes.undo(args.key, ctx))

        yield planward.Tool(
            f"{service}.read", read, input=Read, output=Contents, description="Read a file.", effect="read"
        )
        if self.read_only:
            return
        # Not `idempotent`: a blind repeat would wipe out whatever was written between the two attempts.
        for call, takes, gives, description in (
            (write, Write, Stored, "Create or replace a file."),
            (delete, Named, Named, "Delete a file."),
        ):
            yield planward.Tool(
                f"{service}.{call.__name__}",
                call,
                input=takes,
                output=gives,
                description=description,
                effect="keyed",
                key_ttl=keep,
                undo={"tool": f"{service}.undo", "args": {"key": "${key}"}},
            )
        description = "Take back a write or a delete, in a rollback."
        yield planward.Tool(
            f"{service}.undo", undo, input=Undo, output=Named, description=description, effect="idempotent"
        )


def _read_as_file(tree: Tree, path: str, ctx: planward.ToolContext) -> Contents:
    with refusals(path), tree.place(path) as place, place.open() as source, store_refusals():
        file = ctx.save(iter(lambda: source.read(2**18), b""), path)
    return Contents(content=file, **_stored_file(path, file).model_dump())


def _opened_late(file: planward.File, ctx: planward.ToolContext) -> Iterator[bytes]:
    """A retry that finds its change made does not need the file."""
    with ExitStack() as stack:
        try:
            yield from chunks_of(file, ctx, stack)
        except Unreadable as error:
            raise planward.Unavailable(f"Nothing was written. {error}") from None


def _decoded(content: str, encoding: Encoding) -> bytes:
    return base64.b64decode(content, validate=True) if encoding == "base64" else content.encode()


def _stored_file(path: str, file: planward.File) -> Stored:
    return Stored(path=path, size=file.size, sha256=file.digest.removeprefix("sha256:"))


def _stored(path: str, data: bytes) -> Stored:
    return Stored(path=path, size=len(data), sha256=hashlib.sha256(data).hexdigest())
