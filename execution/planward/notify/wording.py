"""What a notification says. Users' and models' text is always `_quoted`, and a title has only a plain name."""

import json
import re
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from planward.contracts.messages import Escalation
from planward.contracts.segments import escalation_url
from planward.contracts.values import Json
from planward.text import counted, from_a_model, headline

_LISTED = 5  # the escalations that a digest names, and the kinds that it counts
_MOST_ARGS = 12
# Where chat services see a mention or a link even in plain text. A mail address is left whole, to be copied.
_ACTIVE = re.compile(r"(?<!\w)@|@(?=everyone|here|\d)|:(?=//)|\](?=\()|\bwww(?=\.)", re.IGNORECASE)


class Notification(NamedTuple):
    title: str
    body: str


@dataclass
class Digest:
    """The escalations of one notification. It keeps only the first few whole, since there may be very many."""

    ids: list[str] = field(default_factory=list)
    reminders: int = 0
    _first: list[Escalation] = field(default_factory=list)
    _kinds: Counter[str] = field(default_factory=Counter)

    def add(self, escalation: Escalation, *, is_reminder: bool) -> None:
        self.ids.append(escalation.escalation_id)
        self.reminders += is_reminder
        self._kinds[_headline(escalation)] += 1
        if len(self._first) < _LISTED:
            self._first.append(escalation)

    def notification(self, public_url: str | None) -> Notification:
        """The link comes first, since some services take only a few lines."""
        count = len(self.ids)
        prefix = "Planward reminder" if self.reminders == count else "Planward"
        if count == 1:
            [one] = self._first
            return Notification(f"{prefix}: {_headline(one)}", "\n".join([_link(one, public_url), "", *_details(one)]))
        lines = [f"{public_url}/" if public_url else "planward escalations list", ""]
        kinds = self._kinds.most_common(_LISTED)
        lines += (f"{many:,} of: {kind}" for kind, many in kinds)
        if others := count - sum(many for _, many in kinds):
            lines.append(f"{others:,} of other kinds")
        if 0 < self.reminders < count:
            lines.append(f"Told before, and still open: {self.reminders:,}")
        for one in self._first:
            lines += ["", _headline(one), _link(one, public_url)]
            lines += [f"Arguments: {_quoted(one.args, 120)}"] if one.args else []
        if count > _LISTED:
            lines += ["", f"And {count - _LISTED:,} more."]
        return Notification(f"{prefix}: {counted(count, 'escalation')} need a person", "\n".join(lines))


def trial(name: str, public_url: str | None) -> Notification:
    where = (
        f"Escalations are at {public_url}/" if public_url else "Set public_url, and each escalation comes with a link."
    )
    return Notification("Planward: a test", f"The channel {name} works. {where}")


def _headline(escalation: Escalation) -> str:
    """It names a step or a tool, and others have chosen those names."""
    names = {"tool": escalation.tool, "step_id": escalation.step_id}
    plain = {key: re.sub(r"[^\w.\[\]-]", "_", name[:80]) for key, name in names.items() if name}
    return headline(escalation.model_copy(update=plain))


def _link(escalation: Escalation, public_url: str | None) -> str:
    name = escalation.escalation_id
    return public_url + escalation_url(name) if public_url else f"planward escalations show {name}"


def _details(escalation: Escalation) -> list[str]:
    """An escalation's fields are masked already, except a dead letter's `body`, which is left out."""
    facts = {
        "Question": escalation.question,
        "Error": escalation.error and escalation.error.message,
        "Approved so far by": ", ".join(escalation.approved_by),
        "Amended by": ", ".join(escalation.amended_by),
        "Plan": escalation.plan_id,
        "Step": escalation.step_id,
        "Sent by": escalation.principal,
        "Tenant": escalation.tenant,
    }
    lines = [f"{label}: {_quoted(value, 300)}" for label, value in facts.items() if value]
    if escalation.expires_at:
        lines.append(f"Expires: {escalation.expires_at:%Y-%m-%d %H:%M} UTC")
    if isinstance(args := escalation.args, dict) and args:
        lines += ["", "Arguments:"]
        lines += (f"{_quoted(name, 40)}: {_quoted(value, 120)}" for name, value in list(args.items())[:_MOST_ARGS])
        if len(args) > _MOST_ARGS:
            lines.append(f"And {len(args) - _MOST_ARGS:,} more.")
    if escalation.model_words:
        lines.append(from_a_model([_quoted(name, 40) for name in escalation.model_words[:_MOST_ARGS]]))
    return lines


def _quoted(value: Json, longest: int) -> str:
    """One line in backticks, which it cannot close: Discord and Mattermost read even plain text as Markdown."""
    text = value if isinstance(value, str) and value else json.dumps(value, ensure_ascii=False)
    text = text if len(text) <= longest else f"{text[:longest]}…"
    text = "".join(one if one.isprintable() or one in "\u200c\u200d" else ascii(one)[1:-1] for one in text)
    text = _ACTIVE.sub("\\g<0>\u200b", text).replace("`", r"\x60")
    return f"`{text}`"
