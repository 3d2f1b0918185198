"""Somebody whom the OpenID Connect provider has vouched for, and the name that their decisions are recorded under."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel

from planward.contracts.errors import PlanwardError, quoted
from planward.contracts.oidc import NAME_PREFIX, Oidc
from planward.contracts.values import digest
from planward.service import Service

_LONGEST_NAME = 255  # as the standard has it for `sub`


class Person(BaseModel):
    """What a session keeps. It has groups and not roles, so that a changed mapping applies to it."""

    name: str
    label: str  # what they call themselves, which is only ever shown
    groups: list[str]
    provider: str


def provider_id(settings: Oidc) -> str:
    """Names and groups mean nothing under another one."""
    return digest([settings.issuer.rstrip("/"), settings.client_id, settings.name_claim, settings.groups_claim])


def person_in(claims: Mapping[str, Any], settings: Oidc, service: Service) -> Person:
    """Raises `forbidden` for somebody who may not sign in."""
    subject, name = _name_in(claims, "sub"), _name_in(claims, settings.name_claim)
    label = str(claims.get("preferred_username") or claims.get("email") or claims.get("name") or name)[:100]
    given = claims.get(settings.groups_claim)
    groups = [str(group) for group in (given if isinstance(given, list) else [given]) if isinstance(group, str | int)]
    if not settings.roles_of(groups):
        why = f"None of your groups has a role here: {quoted(', '.join(groups), 300)}."
        why = why if groups else "The provider names no group of yours."
        raise PlanwardError("forbidden", f"You are {label}, but may not use Planward. {why} Ask for a role.")
    if settings.name_claim != "sub":
        if settings.name_claim == "email" and claims.get("email_verified") in (False, "false"):
            raise PlanwardError("forbidden", f"The provider has not verified your address {name}. Verify it there.")
        # Or a person who is renamed could approve twice, and another who takes the old name could decide as them.
        account = digest([settings.issuer.rstrip("/"), settings.name_claim, subject])
        if not (kept := service.keep_name(account, name)):
            raise PlanwardError("forbidden", f"Another account has signed in as {name}. Ask whoever runs Planward.")
        name = kept
    return Person(name=NAME_PREFIX + name, label=label, groups=groups, provider=provider_id(settings))


def _name_in(claims: Mapping[str, Any], claim: str) -> str:
    name = str(value) if isinstance(value := claims.get(claim), str | int) else ""
    if not (0 < len(name) <= _LONGEST_NAME and name.isprintable() and name == name.strip()):
        raise PlanwardError("forbidden", f"The provider gave no {claim} that your decisions could be recorded under.")
    return name
