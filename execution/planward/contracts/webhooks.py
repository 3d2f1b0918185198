"""A URL that StateChanges and Escalations are posted to."""

from typing import Literal

from pydantic import SecretStr

from planward.contracts.options import Options

Topic = Literal["plans", "steps", "escalations"]


class Webhook(Options):
    url: str
    secret: SecretStr
    topics: list[Topic] = ["plans", "steps", "escalations"]
