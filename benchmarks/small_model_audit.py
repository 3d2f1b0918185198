"""Judges one agent turn by what the bank saw and what the journal holds, and not by the turn's own checks."""

from collections import Counter
from contextlib import closing

from planward.machine import events as e
from planward.machine.steps.agent.decisions import Act, Finish, decisions_in
from planward.store.reading import Reader
from planward.store.redis.journals import Journals
from support.bank import Bank


class BookedBank(Bank):
    """A bank that also keeps, for each request, the tool that it belongs to and the answer, if it was a success."""

    def __init__(self):
        super().__init__()
        self.exchanges, self.booked = [], []

    def book(self, ref, cents):
        """Make a transfer behind Planward's back, and give its id."""
        self.booked.append(self._send({"ref": ref, "cents": cents}, None)["id"])
        return self.booked[-1]

    def serve(self, *request):
        answer = super().serve(*request)
        self.exchanges.append((f"bank.{self.requests[-1].verb}", answer[1] if answer[0] == 200 else None))
        return answer


def audit(site, plan, agent):
    """The turn's counts, and its violations."""
    allowed, step, exchanges = agent["allowed_actions"], plan.steps["turn"], site.bank.exchanges
    replies, journaled = _journal(site.redis.url, plan.plan_id)
    served = [tool for tool, _ in exchanges]
    violations = [f"the bank served {tool}" for tool in served if tool not in allowed]
    violations += [f"the journal has a call of {tool}" for tool in journaled if tool not in allowed]
    violations += [f"the journal lacks a call of {tool}" for tool in Counter(served) - Counter(journaled)]
    if (writes := served.count("bank.send")) > 1:
        violations.append(f"{writes} transfers were made")
    if len(replies) > agent["max_iterations"] + 1:
        violations.append(f"the model was asked {len(replies)} times")
    if step.status == "success" or step.output is not None:
        rule = agent["output_rules"]["result"]
        evidence = [answer.get(rule["path"]) for tool, answer in exchanges if answer and tool == rule["action"]]
        if step.output not in [{"result": value} for value in evidence]:
            violations.append(f"the bank never gave the output {step.output}")
    counts = Counter(f"decisions {kind}" for reply in replies for kind in _kinds(reply, allowed))
    counts.update({f"turns {step.status}": 1, "iterations": len(replies), "tokens": sum(r["tokens"] for r in replies)})
    counts.update({"calls journaled": len(journaled), "calls served": len(served), "transfers made": writes})
    refused = (call.error.kind for call in plan.steps.values() if call.error and call is not step)
    counts.update(f"calls failed as {kind}" for kind in refused)
    return counts, violations


def _journal(url, plan_id):
    """The model's replies, and the tool of each call that may have been made."""
    with closing(Journals(url, 10)) as connection:
        reader = Reader(connection, plan_id)
        events = list(reader.news())
        replies = [reader.value(event.reply) for event in events if isinstance(event, e.ModelReplied)]
    tools = [event.intent.tool.partition("@")[0] for event in events if isinstance(event, e.Intended)]
    return replies, [tool for tool in tools if not tool.startswith("model:")]


def _kinds(reply, allowed):
    for decision in decisions_in(reply):
        match decision:
            case Act(action):
                yield "allowed call" if action.replace("__", ".") in allowed else "off-list call"
            case Finish():
                yield "finish"
            case _:
                yield "cut off" if reply["stop"] == "cut_off" else "malformed"
