"""Who a token names, and what their roles let them do."""

import hmac
import secrets
from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

from planward.contracts.controls import Role, fingerprint
from planward.contracts.errors import PlanwardError, Problem
from planward.machine.events import Identified
from planward.settings import Configuration

Right = Literal["submit", "see", "review", "operate"]

# Whoever may submit may also see and steer their own plans.
RIGHTS: dict[Role, set[Right]] = {
    "submitter": {"submit"},
    "auditor": {"see"},
    "reviewer": {"see", "review"},
    "operator": {"submit", "see", "review", "operate"},
}
_IN_WORDS: dict[Right, str] = {
    "submit": "submit plans",
    "see": "see more than their own plans",
    "review": "resolve escalations",
    "operate": "steer other principals' plans, erase plans or turn stop switches",
}


@dataclass(frozen=True)
class Viewer:
    """`signer` is their token's fingerprint. With no principals configured, they are no `principal`."""

    name: str
    roles: Collection[Role]
    signer: str
    identity: Identified | None

    @property
    def principal(self) -> str | None:
        return self.identity.principal if self.identity else None

    def may(self, right: Right) -> bool:
        return any(right in RIGHTS[role] for role in self.roles)

    def require(self, right: Right) -> None:
        if not self.may(right):
            roles = " or ".join(role for role, rights in RIGHTS.items() if right in rights)
            raise PlanwardError("forbidden", f"{self.name} may not {_IN_WORDS[right]}. That takes the role {roles}.")


class Doorkeeper:
    """With no principals it makes one token, `made_token`, for an operator."""

    def __init__(self, configuration: Configuration) -> None:
        principals = configuration.settings.principals
        unset = [
            Problem(("principals", name, "token"), "Its environment variable is not set.")
            for name, principal in principals.items()
            if any("${env." in token.get_secret_value() for token in principal.token)
        ]
        if unset:
            raise PlanwardError.listing("invalid_config", unset, str(configuration.path))
        self._viewers = [
            Viewer(identity.principal, principals[identity.principal].roles, signer, identity)
            for signer, identity in configuration.gate.authorization.signers.items()
        ]
        self.made_token = None if principals else secrets.token_urlsafe(24)
        if self.made_token:
            self._viewers.append(Viewer("operator", ["operator"], fingerprint(self.made_token), None))

    def by_token(self, token: str) -> Viewer | None:
        return self.by_signer(fingerprint(token)) if token.isprintable() else None

    def by_signer(self, signer: str) -> Viewer | None:
        return next((viewer for viewer in self._viewers if hmac.compare_digest(viewer.signer, signer)), None)
