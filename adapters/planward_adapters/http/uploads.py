"""Bodies that are streamed from files: one file as it is, or a multipart form. A bad value is a ValueError."""

import hashlib
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import httpx2

import planward
from planward_adapters.http import wire
from planward_adapters.http.replies import HttpError
from planward_adapters.streams import Unreadable, base64_of, chunks_of, file_schema

MULTIPART = "multipart/form-data"
_ESCAPES = str.maketrans({'"': "%22", "\r": "%0D", "\n": "%0A", "\\": "%5C"})


class Part(NamedTuple):
    name: str
    value: str | planward.File
    media_type: str | None = None


class Upload(httpx2.SyncByteStream):
    """It can be sent again, since each sending opens its files anew."""

    def __init__(
        self, pieces: Sequence[bytes | planward.File], ctx: planward.ToolContext, *, base64: bool = False
    ) -> None:
        self._pieces, self._ctx, self._base64 = pieces, ctx, base64
        self._sources: list[Iterable[bytes]] = []

    def request(self, method: str, url: httpx2.URL, headers: httpx2.Headers) -> httpx2.Request:
        size = sum(len(piece) if isinstance(piece, bytes) else piece.size for piece in self._pieces)
        headers["Content-Length"] = str((size + 2) // 3 * 4 if self._base64 else size)
        request = httpx2.Request(method, url, headers=headers)  # given a stream, it would add no Host
        request.stream = self
        return request

    @contextmanager
    def opened(self) -> Iterator[None]:
        """Before the request starts, so that a file which cannot be opened means that nothing was sent."""
        with ExitStack() as stack:
            self._sources = [
                [piece] if isinstance(piece, bytes) else chunks_of(piece, self._ctx, stack) for piece in self._pieces
            ]
            yield

    def __iter__(self) -> Iterator[bytes]:
        chunks = (chunk for source in self._sources for chunk in source)
        try:
            for chunk in base64_of(chunks) if self._base64 else chunks:
                if time.monotonic() >= self._ctx.deadline:
                    raise TimeoutError("The upload did not end in time.")
                yield chunk
        except Unreadable as error:  # a service may keep the part that it got
            raise HttpError(f"The upload was broken off. {error}") from None


def multipart(parts: Iterable[Part], ctx: planward.ToolContext) -> tuple[str, Upload]:
    """The media type and the body. Files come last, as Box and S3 require."""
    ordered = sorted(parts, key=lambda part: isinstance(part.value, planward.File))
    # A hash of the content is the same in every repeat, and cannot occur in that content.
    content = [value if isinstance(value, str) else value.digest for _, value, _ in ordered]
    boundary = hashlib.sha256("\0".join(content).encode()).hexdigest()[:40]
    pieces: list[bytes | planward.File] = []
    for name, value, media_type in ordered:
        head = f'--{boundary}\r\nContent-Disposition: form-data; name="{name.translate(_ESCAPES)}"'
        if isinstance(value, planward.File):
            head += f'; filename="{value.name.translate(_ESCAPES)}"'
            media_type = media_type or value.type
        head += f"\r\nContent-Type: {media_type}\r\n\r\n" if media_type else "\r\n\r\n"
        pieces += [head.encode(), value.encode() if isinstance(value, str) else value, b"\r\n"]
    return f"{MULTIPART}; boundary={boundary}", Upload([*pieces, f"--{boundary}--\r\n".encode()], ctx)


def with_files(schema: Any) -> Any:
    """A declared `input`, in which `type: file` stands for a file's schema."""
    if not isinstance(schema, dict):
        return schema
    if schema.get("type") == "file":
        return file_schema() | {key: value for key, value in schema.items() if key != "type"}
    inner = {"items": with_files(schema["items"])} if "items" in schema else {}
    if isinstance(fields := schema.get("properties"), dict):
        inner["properties"] = {name: with_files(field) for name, field in fields.items()}
    return schema | inner


def parts_of(body: Mapping[str, Any], strict: bool) -> Iterator[Part]:
    """The parts of a declared form. A list repeats its name, and an object is JSON."""
    for name, value in body.items():
        if value is None:
            wire.leave_out(name, value, strict)
            continue
        for item in wire.items(name, value) if isinstance(value, list) else [value]:
            try:
                yield Part(name, file_in(name, item))
            except ValueError:
                yield Part(name, wire.text(item), wire.JSON if isinstance(item, dict) else None)


def file_in(name: str, value: Any) -> planward.File:
    try:
        return planward.File.model_validate(value)
    except ValueError:
        raise ValueError(f"{name} must be a file.") from None


def files_in(name: str, value: Any) -> list[planward.File]:
    return [file_in(name, item) for item in (value if isinstance(value, list) else [value])]
