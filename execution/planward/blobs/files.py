"""Saving and opening the files of one principal and tenant."""

import hashlib
import logging
import mimetypes
import re
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from contextvars import copy_context
from functools import cache, partial
from threading import TIMEOUT_MAX
from typing import IO, BinaryIO, TypeAlias

from pydantic import ValidationError

from planward.blobs.stores import VARIABLE, BlobStore, TemporaryFolder
from planward.contracts.errors import PlanwardError, quoted
from planward.contracts.files import File
from planward.contracts.limits import DEFAULT_LIMITS, Limits
from planward.contracts.values import digest
from planward.ids import unique

Content: TypeAlias = bytes | IO[bytes] | Iterable[bytes]

CHUNK = 2**18
_MOST_KEPT_OPEN = 64
_NOT_IN_A_NAME = re.compile("[\x00-\x1f\x7f\ud800-\udfff]")

log = logging.getLogger(__name__)


def owner_of(principal: str | None, tenant: str | None) -> str:
    return digest([principal, tenant])


def chunks_of(content: Content) -> Iterator[bytes]:
    if isinstance(content, bytes | bytearray | str):
        content = [content]
    elif hasattr(content, "read"):
        content = iter(partial(content.read, CHUNK), b"")
    for chunk in content:
        if not isinstance(chunk, bytes | bytearray | memoryview):
            raise PlanwardError("invalid_input", 'A file is made of bytes. Encode the text, or open it with "rb".')
        yield bytes(chunk)


class Files:
    """`hold` is told the digest of each file before that is stored."""

    def __init__(
        self,
        store: BlobStore | None,
        principal: str | None = None,
        tenant: str | None = None,
        limits: Limits = DEFAULT_LIMITS,
        hold: Callable[[str], None] = lambda digest: None,
    ) -> None:
        self._given, self._principal, self._tenant, self._limits, self._hold = store, principal, tenant, limits, hold
        self._fetched: dict[File, BinaryIO] = {}

    def save(self, content: Content, name: str, type: str | None = None) -> File:
        """The bytes are durable when this returns. What `content` raises is passed on as it is."""
        named, hashed, size = described(name, type), hashlib.sha256(), 0
        with ExitStack() as stack:
            with _reaching_the_store():
                draft = stack.enter_context(self._store.draft())
            for chunk in chunks_of(content):
                if (size := size + len(chunk)) > self._limits.blob_size:
                    raise PlanwardError("too_large", f"The file has too many bytes. {self._limits.stated('blob_size')}")
                hashed.update(chunk)
                with _reaching_the_store():
                    draft.write(chunk)
            file = named.model_copy(update={"size": size, "digest": f"sha256:{hashed.hexdigest()}"})
            self._hold(file.digest)
            with _reaching_the_store():
                self._store.put(f"{self._folder(file)}/{time.time_ns()}-{unique(8)}", draft)
        return file

    def open(self, file: File) -> BinaryIO:
        """All the bytes are checked before any is given out."""
        if fetched := self._fetched.pop(file, None):
            return fetched
        name, is_damaged = quoted(file.name), False
        with _reaching_the_store():
            for copy in sorted(self._store.list(self._folder(file)), reverse=True):
                with suppress(FileNotFoundError), ExitStack() as stack:
                    stream = stack.enter_context(self._store.get(copy.key))
                    hashed = hashlib.file_digest(stream, "sha256")  # type: ignore[call-overload]
                    if f"sha256:{hashed.hexdigest()}" != file.digest:
                        is_damaged = True
                        continue
                    if stream.tell() != file.size:
                        raise PlanwardError("invalid_input", f"The file {name} has {stream.tell():,} bytes.")
                    stream.seek(0)
                    stack.pop_all()
                    return stream
        if is_damaged:
            raise PlanwardError("file_damaged", f"The stored bytes of {name} do not match its digest. Upload it again.")
        raise PlanwardError(
            "not_found",
            f"There is no file {name} for this principal and tenant. It was not given to them, has expired, or is in "
            f"a store that this process does not share ({VARIABLE}).",
        )

    def fetch(self, files: Iterable[File], seconds: float) -> None:
        """Check these now, and have them ready for `open`. A thread does it, since a store may hang."""
        thread = ThreadPoolExecutor(1, "planward-files")
        try:
            thread.submit(copy_context().run, self._fetch, files).result(min(seconds, TIMEOUT_MAX))
        except TimeoutError:
            message = "The call was not sent, because its files could not be fetched within its timeout."
            raise PlanwardError("blob_store_unavailable", message) from None
        finally:
            thread.shutdown(wait=False)

    def _fetch(self, files: Iterable[File]) -> None:
        for file in dict.fromkeys(files):
            stream = self.open(file)
            if len(self._fetched) < _MOST_KEPT_OPEN:
                self._fetched[file] = stream
            else:
                stream.close()

    def close(self) -> None:
        while self._fetched:
            self._fetched.popitem()[1].close()

    @property
    def _store(self) -> BlobStore:
        if not self._given:
            message = f"Files need a store. Set {VARIABLE} to a folder or a bucket that all workers and servers share."
            raise PlanwardError("blob_store_unavailable", message)
        return self._given

    def _folder(self, file: File) -> str:
        checked = File.model_validate(dict(file))  # `model_copy` checks nothing, and this becomes a path
        return f"{owner_of(self._principal, self._tenant)}/{checked.digest.removeprefix('sha256:')}"


@cache
def temporary_files() -> Files:
    """For a tool that is called outside a worker, as by its own tests."""
    return Files(TemporaryFolder())


def described(name: str, type: str | None) -> File:
    """A name or a type often comes from a service, so a bad one is mended. Refusing it would lose the bytes."""
    name = _NOT_IN_A_NAME.sub("_", re.split(r"[/\\]", name)[-1])[-255:]
    name = name if name.strip(". ") else "file"
    guessed, compression = mimetypes.guess_type(f"/{name}")
    named = partial(File, name=name, size=0, digest=f"sha256:{'0' * 64}")
    with suppress(ValidationError):
        return named(type=type or ("" if compression else guessed or ""))
    return named(type="application/octet-stream")


@contextmanager
def _reaching_the_store() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        log.warning("The blob store has failed: %s", error)  # its paths and addresses are not for a plan's sender
        message = f"The blob store cannot be used: {error.strerror or 'the log says why'}."
        raise PlanwardError("blob_store_unavailable", message) from None
