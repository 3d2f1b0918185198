"""A mail is composed with a mark in each attachment's place, and the files are streamed in at the marks."""

import re
from collections.abc import Iterable, Iterator
from email.message import EmailMessage
from urllib.parse import quote

import planward
from planward_adapters.streams import OCTETS, base64_of

# No other line can be this: quoted-printable text escapes an equals sign, and a header's line has a name or an indent.
_MARK = "=file="


def attach(message: EmailMessage, files: Iterable[planward.File]) -> None:
    for file in files:
        if message.get_content_type() != "multipart/mixed":
            message.make_mixed()
        part = EmailMessage(message.policy)
        # MIME allows no Base64 for these, and without it their bytes would change.
        is_composite = file.type.lower().startswith(("message/", "multipart/"))
        part.set_raw("Content-Type", OCTETS if is_composite else file.type)
        part.set_raw("Content-Disposition", f"attachment;\n {_filename(file.name)}")
        part.set_raw("Content-Transfer-Encoding", "base64")
        part.set_payload(f"{_MARK}\n")
        message.attach(part)


def with_contents(message: bytes, contents: Iterable[Iterable[bytes]]) -> Iterator[bytes]:
    """The mail with its files streamed in, as pieces that each start a line."""
    first, *rest = re.split(f"(?m)^{_MARK}\r\n".encode(), message)
    yield first
    for content, after in zip(contents, rest, strict=True):
        yield from base64_of(content, lines=True)
        yield after


def _filename(name: str) -> str:
    """RFC 2231, written here because the library would decode a name that looks encoded, and leave it unfolded."""
    if re.fullmatch(r"[\w.,()+-][\w .,()+-]{0,60}", name, re.ASCII):
        return f'filename="{name}"'
    pieces = [quote(name[start : start + 20], safe="") for start in range(0, len(name), 20)]
    pieces[0] = f"utf-8''{pieces[0]}"
    if len(pieces) == 1:
        return f"filename*={pieces[0]}"
    return ";\n ".join(f"filename*{number}*={piece}" for number, piece in enumerate(pieces))
