"""Files as the adapters stream them."""

import base64
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, BinaryIO

import planward

OCTETS = "application/octet-stream"
_CHUNK = 2**18
_LINE = 57  # bytes to a line of MIME's Base64, and a multiple of 3


class Unreadable(Exception):
    """A file failed after it was opened. Only the adapter knows what has been sent by then."""


def file_schema() -> dict[str, Any]:
    return planward.File.model_json_schema()


@contextmanager
def store_refusals() -> Iterator[None]:
    """For opening or saving a file while nothing has changed. Never `NotFound`, which a lookup takes for proof."""
    try:
        yield
    except planward.PlanwardError as error:
        kind = planward.Unavailable if error.code == "blob_store_unavailable" else planward.Rejected
        raise kind(str(error)) from None


def chunks_of(file: planward.File, ctx: planward.ToolContext, stack: ExitStack) -> Iterator[bytes]:
    """Opens the file now, for as long as the stack lasts."""
    with store_refusals():
        return _read(stack.enter_context(ctx.open(file)), file)


def base64_of(chunks: Iterable[bytes], *, lines: bool = False) -> Iterator[bytes]:
    def encode(data: bytes) -> bytes:
        return base64.encodebytes(data).replace(b"\n", b"\r\n") if lines else base64.b64encode(data)

    rest = b""
    for chunk in chunks:
        data = rest + chunk
        whole = len(data) - len(data) % _LINE
        yield encode(data[:whole])
        rest = data[whole:]
    yield encode(rest)


def safe_name(path: str) -> str:
    """The last part, with nothing that would hide the file or disguise its ending. It may be empty."""
    name = path.replace("\\", "/").rpartition("/")[2]
    name = "".join(letter for letter in name if unicodedata.category(letter) not in ("Cc", "Cf", "Cs", "Zl", "Zp"))
    return name.encode()[-255:].decode(errors="ignore").strip(". ")


def _read(source: BinaryIO, file: planward.File) -> Iterator[bytes]:
    left = file.size
    while left:
        try:
            chunk = source.read(min(left, _CHUNK))
        except OSError as error:
            raise Unreadable(f"{file.name!r} cannot be read: {error.strerror}.") from None
        if not chunk:
            raise Unreadable(f"{file.name!r} has lost its last {left:,} bytes.")
        left -= len(chunk)
        yield chunk
