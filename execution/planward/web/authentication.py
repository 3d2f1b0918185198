"""Who a token or a session stands for."""

import hmac
import secrets
from collections.abc import Iterator
from typing import TYPE_CHECKING

from planward.contracts.controls import fingerprint
from planward.contracts.errors import PlanwardError, Problem
from planward.contracts.oidc import NAME_PREFIX, Oidc
from planward.extras import how_to_add
from planward.machine.events import Identified
from planward.settings import Configuration, Settings
from planward.web.people import Person, provider_id
from planward.web.permissions import Viewer

if TYPE_CHECKING:
    from planward.web.oidc import Provider

_UNSET = "Its environment variable is not set."


class Authenticator:
    """With neither principals nor `oidc` configured, it generates one token, for an operator."""

    def __init__(self, configuration: Configuration) -> None:
        principals, self.oidc = configuration.settings.principals, configuration.settings.oidc
        if problems := list(_problems(configuration.settings)):
            raise PlanwardError.listing("invalid_config", problems, str(configuration.path))
        self.provider = _provider(self.oidc) if self.oidc else None
        self._viewers = [
            Viewer(identity.principal, principal.roles, signer, identity, principal.answer_own)
            for signer, identity in configuration.gate.authorization.signers.items()
            for principal in [principals[identity.principal]]
        ]
        self.generated_token = None if principals or self.oidc else secrets.token_urlsafe(24)
        if self.generated_token:
            self._viewers.append(Viewer("operator", ["operator"], fingerprint(self.generated_token), None))
        self.takes_tokens = bool(self._viewers)

    def by_token(self, token: str) -> Viewer | None:
        return self._by_signer(fingerprint(token)) if token.isprintable() else None

    def by_session(self, kept: str) -> Viewer | None:
        """A session keeps a token's fingerprint, or a person as JSON. Either has the roles that it has today."""
        if not kept.startswith("{"):
            return self._by_signer(kept)
        person = Person.model_validate_json(kept)
        if not self.oidc or person.provider != provider_id(self.oidc):
            return None
        roles = self.oidc.roles_of(person.groups)
        return Viewer(person.name, roles, "", Identified(person.name), label=person.label) if roles else None

    def _by_signer(self, signer: str) -> Viewer | None:
        return next((viewer for viewer in self._viewers if hmac.compare_digest(viewer.signer, signer)), None)


def _problems(settings: Settings) -> Iterator[Problem]:
    for name, principal in settings.principals.items():
        if any("${env." in token.get_secret_value() for token in principal.token):
            yield Problem(("principals", name, "token"), _UNSET)
        if settings.oidc and name.casefold().startswith(NAME_PREFIX):
            yield Problem(("principals", name), f"Names that start with {NAME_PREFIX} are the provider's. Rename it.")
    if oidc := settings.oidc:
        given = dict(oidc) | {"client_secret": oidc.client_secret.get_secret_value()}
        yield from (Problem(("oidc", name), _UNSET) for name, value in given.items() if "${env." in str(value))


def _provider(settings: Oidc) -> "Provider":
    try:
        from planward.web.oidc import Provider
    except ModuleNotFoundError as error:
        raise PlanwardError("missing_extra", f"oidc needs the package {error.name}. {how_to_add(error.name)}") from None
    return Provider(settings)
