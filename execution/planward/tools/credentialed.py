"""A call with a resolver's credentials: where it may go, its repeat with fresh ones, and hiding them."""

import inspect
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

from planward.blobs.files import Files
from planward.contracts.errors import InvalidArgs, NotFound, Rejected, Unauthorized, Unavailable
from planward.contracts.values import Digest, digest
from planward.machine.ports import Call
from planward.payloads import Redactor
from planward.tools.credentials import Credentials, redact_in_call, secrets_in
from planward.tools.declaration import Tool, ToolContext
from planward.tools.resolvers import Isolate, Resolvers, WaitFor


class _Moved(Rejected):
    def __init__(self) -> None:
        super().__init__(
            "The write in doubt is not known to have gone to the tenant's present base_url, where a repeat or a "
            "lookup could miss it. Nothing was sent."
        )


@dataclass(frozen=True)
class Host:
    """What a worker does for a call. A probe needs none of it."""

    isolate: Isolate = lambda run: run()
    record_address: Callable[[Call, Digest | None], bool] = lambda call, address: True
    files: Callable[[Call], Files | None] = lambda call: None


class Credentialed:
    """It knows the secrets of this one call, so redacting costs the same with any number of tenants."""

    def __init__(self, resolvers: Resolvers, call: Call, wait_for: WaitFor, host: Host) -> None:
        self._resolvers, self._call, self._wait_for, self._host = resolvers, call, wait_for, host
        self._secrets: list[str] = []
        self._address = call.address
        self.redact_output = self.redact_message = Redactor()

    def reply(self, tool: Tool, subject: Tool, args: Any, ctx: ToolContext) -> Any:
        """`subject` is the tool whose effect the call is about."""
        name, refused = tool.credentials, None
        assert name
        refusal: Exception | None = None
        while True:
            given = self._resolvers.get(name, ctx, self._wait_for, self._host.isolate)
            if refusal and given == refused:
                raise refusal
            try:
                if subject.credentials == name:
                    self._check_address(given)
                return self._send(tool, deepcopy(args), ctx, given)
            except Exception as error:
                may_be_stale = isinstance(error, Unauthorized | _Moved)
                # An `errors` rule can give a 401 another kind, so only a refusal of the request itself keeps them.
                if may_be_stale or not isinstance(error, InvalidArgs | NotFound | Rejected):
                    self._resolvers.discard(name, ctx, given)
                if refusal or not may_be_stale:
                    raise
                refusal, refused = error, given  # it had no effect, so one repeat is safe

    def require_unmoved(self, tool: Tool, subject: Tool, ctx: ToolContext) -> None:
        """For a lookup with other credentials than its write, or none. Its own address may differ for good reason.

        So the write's resolver is asked, and neither answer may be a cached one from before a move.
        """
        assert subject.credentials
        if tool.credentials:
            self._resolvers.forget(tool.credentials, ctx)
            self._resolvers.get(tool.credentials, ctx, self._wait_for, self._host.isolate)
        self._resolvers.forget(subject.credentials, ctx)
        self._check_address(self._resolvers.get(subject.credentials, ctx, self._wait_for, self._host.isolate))

    def _send(self, tool: Tool, args: Any, ctx: ToolContext, given: Credentials) -> Any:
        self._secrets += secrets_in(given)
        self.redact_output = Redactor(self._secrets, mark=True)
        self.redact_message = Redactor(self._secrets, shortest=1)
        token = redact_in_call.set(self.redact_output)
        try:
            reply = tool.call(args, replace(ctx, credentials=given))
            return self.redact_output(self._wait_for(reply) if inspect.isawaitable(reply) else reply)
        finally:
            redact_in_call.reset(token)

    def _check_address(self, given: Credentials) -> None:
        """Another server knows neither a write in doubt nor its key, so a write's address is journaled first."""
        address = digest(given.base_url.rstrip("/")) if given.base_url else None
        if address == self._address:
            return
        if self._call.settles_a_doubt:
            raise _Moved
        if self._call.intent.effect != "read":
            if not self._host.record_address(self._call, address):
                raise Unavailable("The call was not sent, because its base_url could not be recorded in time.")
            self._address = address
