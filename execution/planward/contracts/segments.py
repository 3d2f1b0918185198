"""An id as one segment of a URL's path. An id is any text, slashes included."""

from urllib.parse import quote, unquote

# Clients take these out of a path, even when they are encoded. An id's own @ is encoded, so none is mistaken for them.
_DOTS = {".": "@.", "..": "@.."}


def segment(text: str) -> str:
    return _DOTS.get(text) or quote(text, safe="")


def id_in(text: str) -> str:
    return text[1:] if text in _DOTS.values() else unquote(text)


def escalation_url(escalation_id: str) -> str:
    """Its page in the console, from the root."""
    return f"/cases/{segment(escalation_id)}"
