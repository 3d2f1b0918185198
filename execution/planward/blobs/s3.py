"""A bucket of S3, or of a service like it. Its address and credentials come from the usual AWS_ variables."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from functools import cached_property
from typing import IO, BinaryIO

from obstore.exceptions import BaseError
from obstore.store import S3Store

from planward.blobs.stores import Stored

_PART = 8 * 2**20  # S3 takes 10,000 parts, so this allows 80 GB


class Bucket:
    def __init__(self, url: str) -> None:
        self._url = url

    @cached_property
    def _store(self) -> S3Store:
        return S3Store.from_url(
            self._url,
            client_options={
                "allow_http": os.environ.get("AWS_ALLOW_HTTP", "").lower() in ("true", "1"),  # given options hide it
                "timeout": timedelta(hours=1),
                "read_timeout": timedelta(seconds=60),
            },
            retry_config={"max_retries": 2, "retry_timeout": timedelta(seconds=10)},  # a step has retries of its own
        )

    def draft(self) -> IO[bytes]:
        return tempfile.TemporaryFile()

    def put(self, key: str, draft: IO[bytes]) -> None:
        draft.seek(0)
        with _as_os_errors():
            self._store.put(key, draft, chunk_size=_PART, max_concurrency=1)

    def get(self, key: str) -> BinaryIO:
        with ExitStack() as stack, _as_os_errors():
            local = stack.enter_context(tempfile.TemporaryFile())
            local.writelines(self._store.get(key).stream(min_chunk_size=2**20))
            local.seek(0)
            stack.pop_all()
            return local

    def list(self, prefix: str = "") -> Iterator[Stored]:
        with _as_os_errors():
            for page in self._store.list(prefix or None):
                yield from (Stored(one["path"], one["last_modified"].timestamp()) for one in page)

    def delete(self, key: str) -> None:
        with _as_os_errors():
            self._store.delete(key)


@contextmanager
def _as_os_errors() -> Iterator[None]:
    try:
        yield
    except BaseError as error:
        raise OSError(str(error).partition("\n")[0]) from None
