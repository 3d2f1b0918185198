"""One attempt of a tool: its request, the repeats of it that are safe, and its output."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import httpx2

import planward
from planward.payloads import Redactor, says_more
from planward_adapters.exchanges import longest_reply
from planward_adapters.http.addresses import same_origin, under
from planward_adapters.http.auth import Authorizer, base_url_of, headers_of
from planward_adapters.http.connection import Pool
from planward_adapters.http.downloads import download, file_of
from planward_adapters.http.pages import Counted, Paginate, link_after, paging_headers
from planward_adapters.http.replies import ErrorRule, HttpError, Reply, failure, is_evidence
from planward_adapters.http.returns import filled
from planward_adapters.http.route import Route
from planward_adapters.http.uploads import Upload
from planward_adapters.http.wire import JSON

MAX_REDIRECTS = 4
_DEFAULT_HEADERS = {"Accept": JSON, "Accept-Encoding": "gzip, deflate", "User-Agent": "planward"}


@dataclass(frozen=True, kw_only=True)
class Call:
    route: Route
    base_url: str | None = field(repr=False)
    headers: dict[str, str] = field(repr=False)
    quote_key: bool
    errors: Sequence[ErrorRule]
    pool: Pool
    authorizer: Authorizer

    def __call__(self, args: dict[str, Any], ctx: planward.ToolContext) -> Any:
        try:
            output = self._output(args, ctx)
        except Exception as error:
            error.args = (Redactor(self.authorizer.secrets(), shortest=1)(str(error)),)
            raise error from None
        return Redactor(self.authorizer.secrets(), mark=True)(output)

    def _output(self, args: dict[str, Any], ctx: planward.ToolContext) -> Any:
        paginate, returns = self.route.handling.paginate, self.route.handling.returns
        if paginate and paginate.counter:
            args = args | {paginate.counter: paginate.start or 0}
        reply = self._send(self._request(args, ctx), ctx)
        body = self._body(reply, args, ctx)
        return body if returns is None else filled(str(self.route), returns, reply, body, ctx)

    def _body(self, reply: Reply, args: dict[str, Any], ctx: planward.ToolContext) -> Any:
        if self.route.handling.download:
            return file_of(str(self.route), reply, ctx)
        if paginate := self.route.handling.paginate:
            return self._all_pages(paginate, reply, args, ctx)
        # The gate sees a body that says there is more, but it does not see the headers.
        if ctx.purpose == "lookup" and not says_more(reply.body):
            linked = link_after(reply)
            if linked and isinstance(reply.body, list):
                return self._all_pages(Paginate(), reply, args, ctx)
            if linked or says_more({**paging_headers(reply), "body": reply.body}):
                raise HttpError(f"{self.route} gave only a part of its list. Give it `paginate`, or ask for less.")
        return reply.body

    def _request(
        self, args: dict[str, Any], ctx: planward.ToolContext, link: httpx2.URL | None = None
    ) -> httpx2.Request:
        try:
            parts, base = self.route.parts(args, ctx), httpx2.URL(base_url_of(ctx.credentials, self.base_url))
            if self.route.follow and not link:
                root = base.copy_with(raw_path=base.raw_path.rstrip(b"/") + parts.target.partition("?")[0].encode())
                link = under(root, args[self.route.follow])
            # Only the path is replaced, so nothing in it can be read as a host.
            target = link.raw_path if link else base.raw_path.rstrip(b"/") + parts.target.encode()
            url = base.copy_with(userinfo=b"", raw_path=target)
        except (ValueError, httpx2.InvalidURL) as error:
            raise planward.InvalidArgs(str(error)) from None
        headers = httpx2.Headers(_DEFAULT_HEADERS)
        if self.route.handling.download:
            headers.update({"Accept": "*/*", "Accept-Encoding": "gzip"})
        if parts.media_type:
            headers["Content-Type"] = parts.media_type
        if ctx.traceparent:
            headers["traceparent"] = ctx.traceparent
        headers.update(self.headers)
        if ctx.effect == "keyed" or parts.needs_key:
            headers["Idempotency-Key"] = f'"{ctx.idempotency_key}"' if self.quote_key else ctx.idempotency_key
        headers.update(parts.headers)
        if ctx.credentials:  # last, so that no argument can name another tenant's account
            headers.update(headers_of(ctx.credentials))
        if isinstance(parts.content, Upload):
            return parts.content.request(self.route.method, url, headers)
        return httpx2.Request(self.route.method, url, headers=headers, content=parts.content)

    def _send(self, request: httpx2.Request, ctx: planward.ToolContext, renew: bool = True) -> Reply:
        """A successful reply. The request goes out again only after a 401 that proves it had no effect."""
        if authorization := self.authorizer.header(ctx.deadline):
            request.headers["Authorization"] = authorization
        reply = self._follow(request, ctx)
        error = failure(str(self.route), reply, self.errors, self.route.handling.not_applied, ctx)
        renewable = reply.status == 401 and self.authorizer.discard(authorization)
        if renew and renewable and isinstance(error, planward.Unauthorized):
            return self._send(request, ctx, renew=False)
        if error:
            raise error
        return reply

    def _follow(self, request: httpx2.Request, ctx: planward.ToolContext) -> Reply:
        what = str(self.route)
        save = partial(download, what, ctx) if self.route.handling.download else None
        for _ in range(1 + MAX_REDIRECTS):
            reply = self.pool.exchange(what, request, ctx.deadline, longest_reply(ctx.max_output_bytes), save)
            onward = reply.response.next_request
            if onward is None or ctx.effect != "read" or not same_origin(onward.url, request.url):
                break
            # A 301 or 302 would drop a POST's body, and a 302 is how a service sends a caller to its login page.
            if (onward.method != request.method and reply.status != 303) or (reply.status == 302 and is_evidence(ctx)):
                break
            request = onward
        return reply

    def _all_pages(self, paginate: Paginate, page: Reply, args: dict[str, Any], ctx: planward.ToolContext) -> list[Any]:
        items: list[Any] = []
        size, longest, link = 0, longest_reply(ctx.max_output_bytes), None
        counted = Counted(paginate) if paginate.counter else None
        onward: Any
        for number in range(1, paginate.max_pages + 1):
            try:
                if number > 1:
                    page = self._send(self._request(args, ctx, link), ctx)
                items += paginate.items_of(page)
                onward = counted.after(page) if counted else paginate.after(page, len(items), ctx.purpose == "lookup")
                if onward is None and counted and is_evidence(ctx):
                    counted.check_unmoved(lambda place: self._send(self._request(args | place, ctx), ctx))  # noqa: B023
            except (ValueError, planward.NotFound, planward.InvalidArgs) as error:
                # A lookup would take the not_found of a later page for proof that its write is absent.
                raise HttpError(f"Page {number} of {self.route}: {error}") from None
            if (size := size + len(page.content)) > longest:
                raise planward.Rejected(f"The pages of {self.route} are longer than {longest:,} bytes.")
            if onward is None:
                return items
            args, link = (args | {paginate.argument: onward}, None) if paginate.argument else (args, onward)
        raise planward.Rejected(f"{self.route} has over {paginate.max_pages} pages. Ask for less, or raise max_pages.")
