"""A form's fields, kept in the store for an hour, so that a GET with `?draft=` shows a page as if they had been sent.

That takes a form through a sign-in of any kind, and gives a preview an address that Back can return to. Opening a draft
decides nothing. It opens only in the browser that made it, so nobody can send a reviewer a form that is filled in.
"""

import hashlib
import json
import secrets
from collections.abc import Iterable
from dataclasses import dataclass
from urllib.parse import parse_qsl, urlencode

from fastapi import Request, Response
from starlette.datastructures import FormData

from planward.service import Service
from planward.web.console.sessions import read_cookie, write_cookie

LIFETIME = 3600
_NOT_KEPT = ("csrf", "confirmed")


@dataclass(frozen=True)
class Draft:
    request: Request
    secret: str
    token: str

    def url(self, path: str) -> str:
        """With the request's other parameters, such as its filters."""
        query = dict(parse_qsl(self.request.url.query)) | {"draft": self.token}
        return f"{path}?{urlencode(query)}"

    def bound_to(self, response: Response) -> Response:
        write_cookie(self.request, response, "drafts", self.secret)
        return response


def keep(
    request: Request, service: Service, fields: Iterable[tuple[str, object]], *, is_signed_in: bool
) -> Draft | None:
    """None if there is no room for those of people who are not signed in."""
    draft = Draft(request, read_cookie(request, "drafts") or secrets.token_urlsafe(32), secrets.token_hex(8))
    text = json.dumps([(name, value) for name, value in fields if name not in _NOT_KEPT])
    return draft if service.keep_draft(_name(draft.secret, draft.token), text, LIFETIME, is_signed_in) else None


def opened(request: Request, service: Service) -> FormData:
    """Empty if the address names none, or it has expired."""
    secret, token = read_cookie(request, "drafts"), request.query_params.get("draft")
    text = service.draft(_name(secret, token)) if secret and token else None
    return FormData([(name, value) for name, value in json.loads(text or "[]")])


def _name(secret: str, token: str) -> str:
    return hashlib.sha256(f"{secret} {token}".encode()).hexdigest()
