"""A file as a response. A browser must save it, since a page that it rendered would have the console's origin."""

import re
from collections.abc import Iterator
from typing import BinaryIO
from urllib.parse import quote

from fastapi.responses import StreamingResponse

from planward.blobs.files import chunks_of
from planward.contracts.files import File


def attachment(file: File, stream: BinaryIO) -> StreamingResponse:
    def chunks() -> Iterator[bytes]:
        with stream:
            yield from chunks_of(stream)

    # What is not printable includes the marks that turn text round, and so disguise an extension.
    name = "".join(letter if letter.isprintable() and letter not in "/\\" else "_" for letter in file.name)
    plain = re.sub(r"[^A-Za-z0-9. _-]", "_", name)
    headers = {
        "Content-Disposition": f"attachment; filename=\"{plain}\"; filename*=UTF-8''{quote(name, safe='')}",
        "Content-Length": str(file.size),
        "Content-Security-Policy": "default-src 'none'; sandbox",
    }
    return StreamingResponse(chunks(), headers=headers, media_type="application/octet-stream")
