"""A browser's cookie, and the session in Redis that it names once somebody has signed in."""

import hashlib
import hmac
import secrets
from dataclasses import dataclass, field

from fastapi import Request, Response

from planward.contracts.errors import PlanwardError
from planward.web.origins import is_from_another_site
from planward.web.prefix import prefix_of

LIFETIME = 12 * 3600


@dataclass(frozen=True)
class Session:
    """`secret` is the cookie. The store and the pages get only HMACs of it, so neither can leak it."""

    secret: str = field(default_factory=lambda: secrets.token_urlsafe(32), repr=False)

    @classmethod
    def of(cls, request: Request) -> "Session":
        secret = read_cookie(request, "session")
        return cls(secret) if secret else cls()

    @property
    def csrf(self) -> str:
        return self.derived("csrf")

    @property
    def name(self) -> str:
        """What the store keeps it under."""
        return self.derived("name")

    def check_csrf(self, request: Request, csrf: str) -> None:
        """Refuse a form that does not come from one of this session's pages."""
        if is_from_another_site(request):
            raise PlanwardError("forbidden", "This form was sent from another site, so nothing was done.")
        if not hmac.compare_digest(csrf.encode(errors="replace"), self.csrf.encode()):
            raise PlanwardError("forbidden", "This form is out of date, so nothing was done. Reload it and try again.")

    def derived(self, purpose: str) -> str:
        """A value that only this browser and the servers can know."""
        return hmac.new(self.secret.encode(), purpose.encode(errors="replace"), hashlib.sha256).hexdigest()


def read_cookie(request: Request, name: str) -> str | None:
    return request.cookies.get(_cookie_name(request, name))


def write_cookie(request: Request, response: Response, name: str, value: str | None) -> None:
    """None removes it. Lax, so that a link in a chat or an email opens its escalation."""
    age, path = LIFETIME if value else 0, prefix_of(request) or "/"
    response.set_cookie(
        _cookie_name(request, name),
        value or "",
        age,
        path=path,
        secure=behind_tls(request),
        httponly=True,
        samesite="lax",
    )


def behind_tls(request: Request) -> bool:
    """Any proxy is trusted, since a forged X-Forwarded-Proto only costs its sender their own cookie."""
    return request.url.scheme == "https" or request.headers.get("x-forwarded-proto", "").startswith("https")


def _cookie_name(request: Request, name: str) -> str:
    """A host's ports and nested paths share their cookies, and two consoles must not sign each other out."""
    port, prefix = request.headers.get("host", "").rpartition(":")[2], prefix_of(request)
    guard = ("__Secure-" if prefix else "__Host-") if behind_tls(request) else ""  # __Host- allows no path
    place = prefix and "_" + hashlib.sha256(prefix.encode()).hexdigest()[:8]
    return f"{guard}planward_{name}{port if port.isascii() and port.isdigit() else ''}{place}"
