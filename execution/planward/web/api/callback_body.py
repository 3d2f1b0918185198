"""What a provider has posted, as a signal's data. It is taken whole or refused: nothing is dropped or replaced."""

import codecs
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from email.message import Message
from email.parser import BytesParser
from email.utils import collapse_rfc2231_value
from urllib.parse import parse_qsl

from planward.contracts.errors import PlanwardError, quoted
from planward.contracts.limits import Limits
from planward.contracts.values import Json, json_problems
from planward.payloads import parse_reply

_MARKS = {codecs.BOM_UTF8: "utf-8-sig", codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16"}
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS


def data_in(body: bytes, headers: Mapping[str, str], limits: Limits) -> Json:
    label = Message()
    label["Content-Type"] = headers.get("content-type", "")
    try:
        body = body and _unpacked(body, headers.get("content-encoding", ""), limits)
        data = _read(body, label) if body else None
        for problem in json_problems(data, depth=limits.depth):
            raise ValueError(problem)
    except (ValueError, LookupError, RecursionError, zlib.error) as error:
        raise PlanwardError("invalid_input", f"The body cannot be read: {str(error)[:300].rstrip('.')}.") from None
    return data


def _unpacked(body: bytes, encoding: str, limits: Limits) -> bytes:
    # Some senders put a charset in this header. What is packed in another way is not text, and is refused as such.
    if encoding.strip().lower() not in ("gzip", "x-gzip", "deflate"):
        return body
    stream = zlib.decompressobj(_GZIP_OR_ZLIB)
    if len(whole := stream.decompress(body, limits.output_size + 1)) > limits.output_size:
        raise PlanwardError("too_large", f"The body is too large once it is unpacked. {limits.stated('output_size')}")
    if not stream.eof or stream.unused_data:
        raise ValueError("It is not one whole compressed stream")
    return whole


def _read(body: bytes, label: Message) -> Json:
    kind, charset = label.get_content_type(), label.get_content_charset() or "utf-8"
    if kind == "multipart/form-data":
        return _fields(_parts(body, label, charset))
    text = _text(body, charset)
    if kind.endswith(("/json", "+json")):
        return parse_reply(text) if text.strip() else None
    if text.lstrip().startswith(("{", "[")):  # curl labels JSON as a form, and Amazon SNS as text
        with suppress(ValueError):
            return parse_reply(text)
        return text
    if kind == "application/x-www-form-urlencoded":
        return _fields(parse_qsl(text, keep_blank_values=True, encoding=charset, errors="strict"))
    return text


def _text(data: bytes, charset: str) -> str:
    return data.decode(next((name for mark, name in _MARKS.items() if data.startswith(mark)), charset))


def _parts(body: bytes, label: Message, charset: str) -> Iterator[tuple[str, str]]:
    form = BytesParser().parsebytes(f"Content-Type: {label['Content-Type']}\r\n\r\n".encode("latin-1") + body)
    if form.defects or not form.is_multipart():
        raise ValueError("The form is cut off, or lacks its boundary")
    for part in list(form.walk())[1:]:
        # Field names come as raw UTF-8, which the parser's own accessors would replace.
        heading = Message()
        for name, value in part.raw_items():
            heading[name] = value.encode("ascii", "surrogateescape").decode(charset)
        field, content = heading.get_param("name", header="content-disposition"), part.get_payload(decode=True)
        if field is None or not isinstance(content, bytes) or part.defects:
            raise ValueError(f"A part of the form is no field: {quoted(heading.get('content-disposition', ''))}")
        yield collapse_rfc2231_value(field), _text(content, part.get_content_charset() or charset)


def _fields(pairs: Iterable[tuple[str, str]]) -> dict[str, Json]:
    """A name that is repeated has the list of its values."""
    found: dict[str, list[str]] = {}
    for name, value in pairs:
        found.setdefault(name, []).append(value)
    return {name: values if values[1:] else values[0] for name, values in found.items()}
