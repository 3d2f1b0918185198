"""The `oidc` setting: the OpenID Connect provider that people sign in with, and the roles of its groups."""

import re
from collections.abc import Collection
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, SecretStr

from planward.contracts.options import ONE_OR_MORE, Label, Options

NAME_PREFIX = "oidc:"  # of every name that comes from the provider, and of no principal's

PersonsRole = Literal["reviewer", "operator", "auditor"]  # the console submits no plans

_ISSUER = re.compile(r"(https://[^\s/?#@]+|http://(localhost|127\.0\.0\.1|\[::1\])(:\d+)?)(/[^\s?#]*)?")


def _issuer(url: str) -> str:
    if "${env." not in url and (not _ISSUER.fullmatch(url) or "/.well-known/" in url):
        raise ValueError(
            "Give the provider's issuer, like https://id.example.com, with no /.well-known/ part. "
            "Only one on this machine may use http."
        )
    return url


_Roles = Annotated[list[PersonsRole], ONE_OR_MORE, Field(min_length=1)]


class Oidc(Options):
    issuer: Annotated[str, AfterValidator(_issuer)]
    client_id: Annotated[Label, Field(min_length=1)]
    client_secret: Annotated[SecretStr, Field(min_length=1)]
    roles: Annotated[dict[Label, _Roles], Field(min_length=1)]
    name_claim: str = "sub"
    groups_claim: str = "groups"

    def roles_of(self, groups: Collection[str]) -> list[PersonsRole]:
        return sorted({role for group, roles in self.roles.items() if group in groups for role in roles})
