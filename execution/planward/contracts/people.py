"""People's names. The commands and the clients take a name on trust, so a slip in spelling must not make two of one."""

import unicodedata
from collections.abc import Collection
from fnmatch import fnmatchcase

from planward.contracts.oidc import NAME_PREFIX


def same_person(name: str, other: str | None) -> bool:
    """Case, accents, spaces and punctuation make no difference, and `rita` is `rita@example.com` and `oidc:rita`."""
    if other is None:
        return False
    (user, _, domain), (other_user, _, other_domain) = (_folded(one).partition("@") for one in (name, other))
    return user == other_user and (domain == other_domain or not (domain and other_domain))


def is_among(name: str, reviewers: Collection[str]) -> bool:
    """With no globs, anybody is. This grants a right, so only case is forgiven."""
    return not reviewers or any(fnmatchcase(name.strip().lower(), glob.lower()) for glob in reviewers)


def _folded(name: str) -> str:
    letters = unicodedata.normalize("NFKD", name).casefold().removeprefix(NAME_PREFIX)
    return "".join(letter for letter in letters if letter.isalnum() or letter == "@") or name.strip()
