"""An entry of `notify:`: where people are told of escalations, and of which."""

from fnmatch import fnmatchcase
from typing import Annotated

from pydantic import Field, SecretStr

from planward.contracts.durations import PositiveDuration
from planward.contracts.messages import Escalation
from planward.contracts.options import Label, Options

_Filter = Annotated[list[Label], Field(min_length=1)] | None


class Channel(Options):
    url: SecretStr
    reasons: _Filter = None
    tools: _Filter = None
    tenants: _Filter = None
    remind_after: PositiveDuration | None = None

    def wants(self, escalation: Escalation) -> bool:
        tool = [escalation.tool, f"{escalation.tool}@{escalation.version}"] if escalation.tool else []
        filters = ((self.reasons, [escalation.reason]), (self.tools, tool), (self.tenants, [escalation.tenant]))
        return all(
            not globs or any(name and fnmatchcase(name, glob) for name in names for glob in globs)
            for globs, names in filters
        )
