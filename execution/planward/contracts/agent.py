"""An agent step: a goal for a language model, the bounds on its turn, and where the step's output comes from."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from planward.contracts.answers import Answer
from planward.contracts.errors import Location, Problem, did_you_mean, quoted
from planward.contracts.options import Count, Label, Options, Positive
from planward.contracts.references import Reference, references_in, require_roots, split
from planward.contracts.values import Json, digest

FINISH, DECLINE, ANSWER, CAPTURE = "finish", "decline", "answer", "capture"


def path_in(path: str) -> Reference:
    """A path such as `lines[0].total`, as a reference into `output`. An empty one is all of it."""
    path = path.strip()
    try:
        [reference] = split(f"${{output{'.' * (path[:1] not in '[')}{path}}}")
    except ValueError:
        raise ValueError(f"{quoted(path)} is not a path. Write it like lines[0].total.") from None
    assert isinstance(reference, Reference)
    return reference


def offered_as(action: str) -> str:
    """A tool's name as a model sees it, since providers allow only some characters."""
    return action.partition("@")[0].replace(".", "__")


def offered_names(tools: Iterable[str]) -> dict[str, str]:
    """Each tool's name for a model: unique, and within `[A-Za-z0-9_-]{1,64}`.

    One that is too long, or that tools would share, ends in a digest. Nobody keeps a shared name, so that a model which
    remembers it cannot reach the wrong tool.
    """
    names = {tool: offered_as(tool) for tool in tools}
    while True:
        uses = Counter(names.values())
        if not (unfit := [tool for tool, name in names.items() if len(name) > 64 or uses[name] > 1]):
            return names
        for tool in unfit:
            name = offered_as(tool)
            short = name if len(name) <= 55 else f"{name[:24]}-{name[-30:]}"  # the service, and the action
            names[tool] = f"{short}_{digest([tool, names[tool]])[:8]}"


def _template(text: str) -> str:
    require_roots(references_in(text), ("output", "slots"))
    return text


Path = Annotated[str, AfterValidator(lambda path: path_in(path) and path)]


class Capture(Options):
    """Fills a slot with a text field of an action's output, read as JSON."""

    action: str
    path: Path = ""


class OutputRule(Options):
    """A value from a `slot`, or from the last success of `action`. With both, the action must have filled the slot."""

    action: str | None = None
    slot: str | None = None
    path: Path | None = None
    candidates: list[Path] | None = Field(default=None, min_length=1, description="Paths; the first with a value wins.")
    template: Annotated[str, AfterValidator(_template)] | None = Field(
        default=None, description="With ${output…} or ${slots…}."
    )


class Agent(Options):
    goal: str = Field(min_length=1)
    allowed_actions: list[str] = Field(default=[], max_length=128)
    inputs: dict[str, Json] = {}
    skills: list[str] = Field(default=[], description="Instructions for the model.")
    output_keys: list[str] = []
    output_rules: dict[str, OutputRule] = {}
    capture: dict[str, Capture] = {}
    answer: Answer | None = None
    session: Annotated[Label, Field(min_length=1)] | None = Field(
        default=None, description="A key. The model is told of the earlier turns that had the same."
    )
    model: str = "default"
    mode: Literal["explore", "leaf"] = "explore"
    max_iterations: Positive = 5
    max_writes: Count = 1
    max_tokens: Positive | None = None

    @property
    def keys(self) -> list[str]:
        """Those of the outputs that come from evidence."""
        return self.output_keys or list(self.output_rules)

    @property
    def outputs(self) -> list[str]:
        return [*self.keys, ANSWER] if self.answer else self.keys

    @property
    def prompt(self) -> dict[str, Json]:
        return {"goal": self.goal, "inputs": self.inputs, "skills": self.skills}

    @property
    def templates(self) -> dict[str, Json]:
        """The parts that may hold references."""
        return self.prompt | {"session": self.session}

    def action_named(self, name: object) -> str | None:
        """The allowed action, as the plan writes it, that goes by this name."""
        return next(
            (a for a in self.allowed_actions if isinstance(name, str) and offered_as(a) == offered_as(name)), None
        )

    def problems(self) -> Iterator[Problem]:
        if not self.outputs:
            why = "With none and no answer, nothing would show that the goal was met."
            yield Problem(("output_keys",), f"Name at least one. {why}")
        if not self.allowed_actions and (self.keys or not self.answer):
            yield Problem(("allowed_actions",), "Name at least one. Only a step that just answers needs none.")
        if self.answer and ANSWER in self.keys:
            yield Problem(("answer",), "The output key answer is for the model's words. Give the other a new name.")
        if self.answer and (action := self.action_named(DECLINE)):
            location = ("allowed_actions", self.allowed_actions.index(action))
            yield Problem(location, "With an answer, decline is how the model refuses, and cannot be a tool.")
        for position, action in enumerate(self.allowed_actions):
            if self.action_named(action) != action or offered_as(action) == FINISH or len(offered_as(action)) > 64:
                why = "it repeats another's name, is `finish`, or has more than 64 characters with . written __"
                yield Problem(("allowed_actions", position), f"{quoted(action)} cannot be offered to a model: {why}.")
        for key, rule in self.output_rules.items():
            if key not in self.keys:
                yield Problem(("output_rules", key), f"It is not among output_keys.{did_you_mean(key, self.keys)}")
            if sum(way is not None for way in (rule.path, rule.candidates, rule.template)) > 1:
                yield Problem(("output_rules", key), "Give only one of path, candidates and template.")
            yield from self._unless_allowed(("output_rules", key, "action"), rule.action)
        for slot, capture in self.capture.items():
            yield from self._unless_allowed(("capture", slot, "action"), capture.action)

    def _unless_allowed(self, location: Location, action: str | None) -> Iterator[Problem]:
        if action is not None and not self.action_named(action):
            yield Problem(location, f"It is not among allowed_actions.{did_you_mean(action, self.allowed_actions)}")
