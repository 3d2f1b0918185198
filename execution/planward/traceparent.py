"""The W3C trace context that a plan is submitted in."""


def current() -> str | None:
    return None
