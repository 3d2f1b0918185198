"""A job's arguments, as the plan gave them and as their tool's model reads them.

The first reading is journaled. Each later one, on any worker, is held to it, so a generated default is made once.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from planward.contracts import callbacks
from planward.contracts.equality import canonical, with_private, without_generated, without_private
from planward.contracts.errors import Location, PlanwardError, Problem
from planward.contracts.plan import all_steps
from planward.contracts.references import BadReference, references_in, resolve, texts_in
from planward.contracts.soundness import templates_of
from planward.contracts.values import Digest, Json, digest, encode
from planward.machine.job import Job, Prepared
from planward.machine.plan.scope import plan_scope
from planward.machine.ports import Arguments, Gate, Refusal
from planward.machine.transaction import Transaction
from planward.payloads import REDACTED

GROUP = "(group)"  # in place of a tool, for what a group was to do

_REFERENCE = re.compile(r"(\$?)\$\{(?=(?:steps|inputs|item|plan_id|callbacks|args|output|key)[.\[}])")


def read(
    tx: Transaction, gate: Gate, job: Job, tool: str, given: Json, name: Digest, keeping: Json = None
) -> Arguments:
    """For a call that has had no effect so far. `name` is the digest of what is `given`."""
    if tx.state.redacted and not job.request.amendment:
        require_unredacted(given)
    read = partial(gate.read, tool, given, legacy=tx.state.is_legacy, pinned=tx.state.specs[tool].procedure_input)
    if (tool, name) == (job.tool, job.args) and job.prepared.value is not None:
        with suppress(Refusal):
            return read(tx.value(job.prepared.value or name))
        # A deploy has changed the model too much, so this becomes another call. But if the new values cannot be kept
        # either, each wake-up would make yet another, and void its approval.
        return read(with_private(read(keeping).value))
    return read(keeping)


def read_again(tx: Transaction, gate: Gate, call: Prepared) -> Arguments:
    """For the repeat of a call in doubt. It is a Refusal if the tool could not be given just what it was then."""
    given = tx.value(call.args)
    if call.value is not None:
        return gate.read(call.tool, given, tx.value(call.value or call.args), legacy=tx.state.is_legacy)
    arguments = gate.read(call.tool, given, legacy=True)
    if without_generated(arguments.value) != with_private(arguments.value):
        raise Refusal("error", "Planward 0.1 made this call with a generated default, and did not record its value.")
    return arguments


def outdated(tx: Transaction, gate: Gate, job: Job, args: Arguments) -> Prepared | None:
    """The refused call that `args` are a fresh reading of, if they differ in more than their generated defaults."""
    refused = job.request.discarded
    if not refused or job.request.prepared != refused._replace(value=None):
        return None
    with suppress(Refusal):
        held = read_again(tx, gate, refused).value  # with the old defaults, and any field that is new
        before, now = (digest(with_private(without_generated(value))) for value in (held, args.value))
        if before == now and digest(with_private(held)) == (refused.value or refused.args):
            return None
    return refused


def recall(tx: Transaction, gate: Gate, call: Prepared) -> Arguments:
    """What is known of an earlier call's arguments, even if its tool would refuse them now."""
    given = tx.value(call.args)
    try:
        if call.value is not None:
            return read_again(tx, gate, call)
        arguments = gate.read(call.tool, given, legacy=tx.state.is_legacy)
        return replace(arguments, value=without_generated(arguments.value))
    except Refusal:
        return Arguments(given, without_private(tx.value(call.value or call.args)), is_read=call.value is not None)


def as_asked(tx: Transaction, gate: Gate, job: Job) -> Arguments | None:
    """The valid arguments that a reviewer has replaced, if there are any."""
    if job.request.amendment and job.tool:
        with suppress(BadReference, Refusal):
            asked = tx.value(job.given) if job.given else resolve(job.wanted.args, plan_scope(tx, job))
            return gate.read(job.tool, asked, legacy=tx.state.is_legacy)
    return None


def is_amended(tx: Transaction, job: Job) -> bool:
    """The job, or a call of a procedure that it is part of."""
    return bool(job.request.amendment or (job.led_by and is_amended(tx, tx.state.leader_of(job))))


def asked_for(tx: Transaction, job: Job) -> Iterator[tuple[str, Json]]:
    """The tools and arguments that the plan itself gives a job, where they are not those that it has prepared."""
    if job.step.steps:
        yield GROUP, _of_group(tx, job)
    for wanted in () if job.undoes else (job.step, *([job.wanted] if job.request.primary else ())):
        with suppress(BadReference):
            scope = plan_scope(tx, job, as_asked=is_amended(tx, job))
            args = tx.value(job.given) if job.given else resolve(wanted.args, scope)
            if wanted.tool and (tool := tx.state.pins[wanted.tool], digest(args)) != (job.tool, job.args):
                yield tool, args


def call_of_group(tx: Transaction, job: Job) -> tuple[str, Digest]:
    """In place of a tool and its arguments' digest: what the write of a group's fallback is found by."""
    return GROUP, digest(_of_group(tx, job))


def _of_group(tx: Transaction, job: Job) -> Digest:
    """What stands for a group's arguments: its steps, and the values that they and its fallback read from outside."""
    inner = [step for _, step in all_steps(job.step.steps or [])]
    templates = [job.step.fallback.args if job.step.fallback else None, *map(templates_of, inner)]
    scope, values = plan_scope(tx, job, as_asked=is_amended(tx, job)), {}
    for reference in references_in(templates):
        with suppress(BadReference):  # to one of its own steps
            values[str(reference)] = reference.read(scope)
    place = job.id if any(step.wait_for for step in inner) else None  # which its signals go by
    return digest([job.step.model_dump(mode="json", include={"steps"}, exclude_defaults=True), values, place])


def but_for_callbacks(args: Json) -> Digest | None:
    """Shared by arguments that differ in their callbacks' URLs alone. None if they have none."""
    text = encode(canonical(args))
    return digest(blanked) if (blanked := callbacks.blanked_in(text)) != text else None


def amend(tx: Transaction, gate: Gate, tool: str, given: Json, keeping: Json, amended: Json) -> tuple[Json, Json]:
    """A reviewer's arguments for a follow-up, and the values to hold them to: those of the ones that are unchanged."""
    if keeping:
        with suppress(Refusal):  # which their reading will report
            value = gate.read(tool, amended, legacy=tx.state.is_legacy).value
            unchanged = (value.names.get(name, name) for name in amended if amended[name] == given.get(name))
            return amended, with_private(value) | {name: keeping[name] for name in unchanged if name in keeping}
    return amended, None


def require_unredacted(args: Json) -> None:
    if REDACTED in encode(args):
        message = f"The arguments have {REDACTED}, where a credential was taken out of an earlier output."
        raise Refusal("invalid_args", f"{message} Give the credential to the tool in the configuration.")


def without_references(tx: Transaction, job: Job, amended: Json) -> Json:
    """An amendment is data, so a reference in it must not reach the tool as text.

    Those that the plan itself wrote are filled in: a reviewer is shown them when one had no value. Any other is
    refused, since it could fetch a value that the reviewer may not see.
    """
    current = tx.value(job.args)
    is_unresolved = current == job.wanted.args and not (job.request.amendment or job.given)
    written = set(texts_in(current)) if is_unresolved else set()
    data = {text for place, text in texts_in(current) if (place, text) not in written}

    def fill(value: Json, at: Location) -> Json:
        if isinstance(value, dict):
            return {key: fill(item, (*at, key)) for key, item in value.items()}
        if isinstance(value, list):
            return [fill(item, (*at, index)) for index, item in enumerate(value)]
        if not isinstance(value, str) or value in data:
            return value
        try:
            if (at, value) in written:
                return resolve(value, plan_scope(tx, job))
            if not all(_REFERENCE.findall(value)):
                raise BadReference("An amendment takes no reference. Write the value out, or $${ for a literal ${.")
        except BadReference as error:
            raise PlanwardError.listing("invalid_action", [Problem(("args", *at), str(error))]) from None
        return _REFERENCE.sub("${", value)

    return fill(amended, ())
