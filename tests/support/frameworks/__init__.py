"""An agent of each real framework behind one interface, with a scripted model.

`python -m support.frameworks NAME BLOCK start|resume|none TURNS` runs a block of docs/guides/frameworks.md instead.
"""

import itertools
import json
import os
import signal

NAMES = ("langchain", "pydantic_ai", "openai_agents")
QUIET = {"LANGSMITH_TRACING": "false", "OPENAI_AGENTS_DISABLE_TRACING": "1", "PYDANTIC_AI_NO_BANNER": "1"}


class Script:
    """Each turn is a list of (tool, arguments), or "crash". After the last, the model answers in words."""

    def __init__(self, *turns):
        self.turns, self.told, self.errors, self.schemas = list(turns), [], [], {}
        self._numbers = itertools.count()

    def next_calls(self, results, schemas):
        """`results` has the text of each tool result that the model is shown, and whether it is marked as an error."""
        self.told, self.errors = [json.loads(text) for text, _ in results], [is_error for _, is_error in results]
        self.schemas = schemas
        if (turn := self.turns.pop(0) if self.turns else []) == "crash":
            os.kill(os.getpid(), signal.SIGKILL)
        return [(name, args, f"call_{os.getpid()}_{next(self._numbers)}") for name, args in turn]

    @property
    def states(self):
        return [result["state"] for result in self.told]
