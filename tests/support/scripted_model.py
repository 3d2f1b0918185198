"""A model that says what a test tells it to."""

import json
from typing import Any

import planward


def calling(*calls, **fields):
    """A reply with native calls, each a name and its arguments, or the text of those."""
    listed = [{"id": "x", "name": name, "arguments": a if isinstance(a, str) else json.dumps(a)} for name, a in calls]
    return planward.ModelReply(calls=listed, **{"tokens": 100, **fields})


def saying(text):
    return planward.ModelReply(text=text if isinstance(text, str) else json.dumps(text), tokens=100)


FINISH = calling(("finish", {}))


class Scripted(planward.ModelDriver):
    driver: str = "scripted"
    answer: Any

    def ask(self, request):
        return self.answer(request)
