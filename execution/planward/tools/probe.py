"""Checking a tool's declared key, idempotence, lookup, verification and undo by really calling it, in a sandbox."""

import asyncio
import re
import secrets
import time
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

from planward.contracts.durations import spell_duration
from planward.contracts.equality import with_private
from planward.contracts.errors import PlanwardError, quoted
from planward.contracts.references import BadReference
from planward.contracts.values import Json, digest
from planward.machine.events import Intent, Purpose
from planward.machine.ports import Arguments, Call, Outcome, Refusal
from planward.tools.gate import Gate
from planward.tools.procedures import ProcedureTool
from planward.tools.registry import Registered

_ID_FIELD = re.compile(r"(?!(?i:request|trace|correlation))(id|uuid|number|path|sha|\w+_id|\w+Id)")


@dataclass(frozen=True)
class ProbeResult:
    """The result of one check: `lookup`, `verify`, `keyed`, `idempotent` or `undo`."""

    check: str
    verdict: Literal["holds", "broken", "unclear"]
    seen: str


class Probe:
    def __init__(
        self, gate: Gate, entry: Registered, args: Json, progress: Callable[[str], None], tenant: str | None = None
    ) -> None:
        if isinstance(entry.tool, ProcedureTool):
            inner = ", ".join(dict.fromkeys(entry.tool.tools_called())) or "none"
            message = f"{entry.tool.name} is a procedure, and claims nothing itself. Probe the tools that it calls"
            raise PlanwardError("invalid_input", f"{message}: {inner}.")
        self._gate, self._entry, self._progress, self._tenant = gate, entry, progress, tenant
        self._companions, self._key = entry.companions(), secrets.token_hex(16)
        self._undos: dict[str | None, Json] = {}
        effect = entry.policy.effect
        self.checks = [
            check
            for check in ("verify", "lookup", effect, "undo")
            if check in ("keyed", "idempotent", *self._companions)
        ]
        if not self.checks:
            raise PlanwardError(
                "invalid_input", f"{entry.tool.name} claims no key, idempotence, lookup, verification or undo to probe."
            )
        try:
            self._args = gate.read(entry.pin, args)
        except Refusal as refusal:
            raise PlanwardError("invalid_input", str(refusal)) from None

    def run(self) -> Iterator[ProbeResult]:
        with asyncio.Runner() as self._runner:
            if "lookup" in self.checks and (before := self._look(settle=False)).kind != "absent":
                why = "finds these arguments' effect" if before.kind == "success" else f"says {_describe(before)}"
                raise PlanwardError("probe_failed", f"Before any call, the lookup {why}. Nothing was changed.")
            first = self._call(self._entry, self._args, self._key)
            if first.kind != "success":
                raise PlanwardError("probe_failed", f"The call itself gave {_describe(first)}.")
            made = [first.output]
            if "verify" in self.checks:
                yield self._judge_verification(first.output)
            if "lookup" in self.checks:
                yield self._judge_lookup(first.output)
            if self._entry.policy.effect in self.checks:
                result, again = self._judge_repeat(first.output)
                made += [again.output] if result.verdict == "broken" else []
                yield result
            if "undo" in self.checks:
                yield self._judge_undo(made)

    def _judge_verification(self, output: Json) -> ProbeResult:
        verify = self._entry.policy.verify
        assert verify
        read, within, began = self._gate.registry[verify.tool], verify.within.total_seconds(), time.monotonic()
        while (found := self._companion_call("verify", read, {"output": output, "key": self._key})).kind != "success":
            if found.kind == "refuted":
                seen = f"It read the change back as failed: {found.message} Try arguments that the service carries out."
                return ProbeResult("verify", "unclear", seen)
            if (waited := time.monotonic() - began) >= within:
                seen = f"After {spell_duration(within)} it gave {_describe(found)}, so each call would need a person."
                return ProbeResult("verify", "broken", seen)
            every = verify.every.total_seconds() if verify.every else max(0.2, waited / 4)
            time.sleep(max(min(every, within - waited), found.retry_after))
        return ProbeResult("verify", "holds", "It read the change back.")

    def _judge_lookup(self, discarded: Json) -> ProbeResult:
        found = self._look()
        if found.kind == "absent":
            return ProbeResult(
                "lookup", "broken", "It found nothing after `settle`, so a lost reply would repeat the call."
            )
        if found.kind != "success":
            return ProbeResult("lookup", "broken", f"It gave {_describe(found)}, so a lost reply would need a person.")
        if difference := _other_identity(discarded, found.output):
            return ProbeResult("lookup", "broken", f"It found something other than what the call made: {difference}.")
        return ProbeResult(
            "lookup", "holds", "It found nothing before the call, and the effect without the call's reply."
        )

    def _judge_repeat(self, first: Json) -> tuple[ProbeResult, Outcome]:
        check = self._entry.policy.effect
        same = self._gate.read(self._entry.pin, self._args.given, with_private(self._args.value))
        again = self._call(self._entry, same, self._key)
        if again.kind != "success":
            return ProbeResult(check, "unclear", f"The repeat gave {_describe(again)}, as a retry would."), again
        if difference := _other_identity(first, again.output):
            return ProbeResult(
                check, "broken", f"A repeat with the same key made a second effect: {difference}."
            ), again
        if "lookup" in self.checks and (found := self._look()).kind == "ambiguous":
            return ProbeResult(
                check, "broken", f"After a repeat with the same key the lookup gave {_describe(found)}."
            ), again
        # An empty reply, or one with no id, would be the same for a second effect.
        if first == again.output and _identity(first):
            return ProbeResult(check, "holds", "A repeat with the same key gave the same reply."), again
        seen = (
            "The replies differ, but in no id." if first != again.output else "The replies are equal, but have no id."
        )
        return ProbeResult(check, "unclear", f"{seen} Count the effects in the sandbox."), again

    def _judge_undo(self, made: list[Json]) -> ProbeResult:
        undo = self._gate.registry[self._companions["undo"].tool]
        keys = [secrets.token_hex(16) for _ in made]
        for output, key in reversed(list(zip(made, keys, strict=True))):
            if (undone := self._undo(undo, output, key)).kind != "success":
                return ProbeResult(
                    "undo", "broken", f"It gave {_describe(undone)}. The effect is still in the sandbox."
                )
        again = self._undo(undo, made[0], keys[0])
        if again.kind not in ("success", "not_found") and undo.policy.effect != "write":
            return ProbeResult(
                "undo", "broken", f"It is declared {undo.policy.effect}, but a repeat gave {_describe(again)}."
            )
        if again.kind == "success" and (difference := _other_identity(undone.output, again.output)):
            verdict: Literal["broken", "unclear"] = "unclear" if undo.policy.effect == "write" else "broken"
            return ProbeResult("undo", verdict, f"A repeat made a second effect: {difference}.")
        if "lookup" in self.checks and self._look().kind != "absent":
            return ProbeResult("undo", "unclear", "It succeeded, but the lookup still finds the effect.")
        return ProbeResult("undo", "holds", f"It succeeded, and a repeat gave {again.kind}.")

    def _undo(self, undo: Registered, output: Json, key: str) -> Outcome:
        return self._companion_call("undo", undo, {"output": output, "key": self._key}, key)

    def _look(self, settle: bool = True) -> Outcome:
        lookup = self._entry.policy.lookup
        assert lookup
        if settle:
            self._progress(f"Waiting {spell_duration(lookup.settle.total_seconds())} for it to settle.")
            time.sleep(lookup.settle.total_seconds())
        return self._companion_call("lookup", self._gate.registry[lookup.tool], {"key": self._key})

    def _companion_call(
        self,
        role: Literal["lookup", "verify", "undo"],
        tool: Registered,
        scope: dict[str, Json],
        key: str | None = None,
    ) -> Outcome:
        try:
            given, keeping = self._gate.follow_up(self._entry.pin, role, self._args, scope, legacy=False)
            # The repeat of an undo has the generated defaults of its first call.
            args = self._gate.read(tool.pin, given, self._undos.get(key) or keeping)
            self._undos |= {key: with_private(args.value)} if key else {}
        except (BadReference, Refusal) as error:
            return Outcome("invalid_args", message=str(error))
        if role == "undo":
            return self._call(tool, args, key)
        return self._call(tool, args, key, role, {**scope, "args": self._args.value})

    def _call(
        self,
        tool: Registered,
        args: Arguments,
        key: str | None,
        purpose: Purpose = "call",
        looking_for: dict[str, Json] | None = None,
    ) -> Outcome:
        timeout = tool.policy.timeout.total_seconds()
        intent = Intent("probe", tool.pin, digest(args.given), 1, purpose, tool.policy.effect, key)
        subject = self._entry.pin if looking_for else tool.pin
        call = Call(
            "probe",
            "probe",
            "probe",
            intent,
            args.given,
            timeout,
            timeout,
            subject,
            looking_for or {"args": args.value},
            tenant=self._tenant,
            approved=True,
            for_tool=args.for_tool,
        )
        outcome = self._gate.perform(call, time.monotonic() + timeout, self._wait_for)
        self._progress(f"{tool.tool.name}: {outcome.kind}")
        return outcome

    def _wait_for(self, reply: Awaitable[Any]) -> Any:
        async def settle() -> Any:
            return await reply

        return self._runner.run(settle())


def _describe(outcome: Outcome) -> str:
    return f"{outcome.kind} ({outcome.message.removesuffix('.')})" if outcome.message else outcome.kind


def _identity(reply: Json) -> dict[str, Json]:
    """The fields of a reply that look like ids, going by their names."""
    fields = reply.items() if isinstance(reply, dict) else ()
    return {name: value for name, value in fields if _ID_FIELD.fullmatch(name) and isinstance(value, str | int)}


def _other_identity(one: Json, other: Json) -> str | None:
    first, second = _identity(one), _identity(other)
    changed = [
        f"{name} {quoted(first[name])}, then {quoted(second[name])}"
        for name in first
        if second.get(name, first[name]) != first[name]
    ]
    return "; ".join(changed) or None
