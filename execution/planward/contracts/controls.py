"""The operator's controls on what plans may do: principals, rules, budgets and limits."""

import hashlib
import hmac
import re
from datetime import timedelta
from decimal import Decimal
from fnmatch import fnmatchcase
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, SecretStr, model_validator

from planward.contracts.durations import PositiveDuration, parse_duration
from planward.contracts.errors import quoted
from planward.contracts.limits import DEFAULT_LIMITS, Limits
from planward.contracts.options import ONE_OR_MORE, Label, Options, Positive
from planward.contracts.policy import condition_on

SHORTEST_TOKEN = 16

Role = Literal["submitter", "reviewer", "operator", "auditor"]

_OF_A_CALL = condition_on("args", "principal", "tenant", "tool", "plan_id")


def signature(token: str, text: str) -> str:
    return hmac.new(token.encode(), text.encode(errors="replace"), hashlib.sha256).hexdigest()


def fingerprint(token: str) -> str:
    """A hash to store in place of a token. It signs text that is not JSON, so it can't pass as a plan's signature."""
    return signature(token.strip(), "planward principal")[:32]


def _long_enough(token: SecretStr) -> SecretStr:
    text = token.get_secret_value().strip()
    if len(text) < SHORTEST_TOKEN and "${env." not in text:
        raise ValueError(f"A token has at least {SHORTEST_TOKEN} characters. Make one with: openssl rand -hex 32")
    return SecretStr(text)


def results_queue(queue: str) -> str:
    if not queue or queue in ("planward", "planward.escalations") or queue.startswith("planward.steps") or ":" in queue:
        raise ValueError("That name is Planward's own, or has a colon as its keys do, and cannot be a results queue.")
    return queue


def _web_address(url: str) -> str:
    if not re.fullmatch(r"https?://[^\s/?#]+[^\s?#]*", url) and "${env." not in url:
        raise ValueError("Give the address at which others reach planward serve, like https://planward.example.com.")
    return url.rstrip("/")


def _plan_or_duration(value: object) -> object:
    return value if value == "plan" else parse_duration(value)


def _tenant_glob(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_.*?!\[\]-]+", text):
        raise ValueError(f"{quoted(text)} can match no tenant. Write a name like acme, or a glob like eu-*.")
    return text


class Principal(Options):
    token: Annotated[
        list[Annotated[SecretStr, AfterValidator(_long_enough)]],
        ONE_OR_MORE,
        Field(min_length=1, max_length=2),  # two while a token is being rotated
    ]
    roles: Annotated[list[Role], ONE_OR_MORE, Field(min_length=1)] = ["submitter"]
    allow: Annotated[list[str], ONE_OR_MORE] = []
    results: Annotated[list[Annotated[str, AfterValidator(results_queue)]], ONE_OR_MORE] = []
    tenants: Annotated[list[Annotated[Label, AfterValidator(_tenant_glob)]], ONE_OR_MORE] = []
    strict: bool = False
    answer_own: bool = False

    @property
    def submits(self) -> bool:
        return "submitter" in self.roles or "operator" in self.roles

    def may_name(self, tenant: str | None) -> bool:
        return any(fnmatchcase(tenant, glob) for glob in self.tenants) if tenant else not self.tenants

    @model_validator(mode="after")
    def _allows_what_it_can_use(self) -> Self:
        if "submitter" in self.roles and "allow" not in self.model_fields_set:
            raise ValueError("A submitter needs allow: the tools that its plans may call.")
        for name in ("allow", "tenants", "answer_own"):
            if getattr(self, name) and not self.submits:
                raise ValueError(f"{name} is for a principal that submits plans. Add the role submitter.")
        return self


class Rule(Options):
    name: Label
    tool: str
    when: Annotated[str, _OF_A_CALL] = "true"
    then: Literal["deny", "require_approval"]
    message: Annotated[str, Field(max_length=500), AfterValidator(str.strip)] = ""
    approvers: Positive = 1
    reviewers: Annotated[list[Annotated[str, Field(min_length=1)]], ONE_OR_MORE, Field(min_length=1)] = []

    @model_validator(mode="after")
    def _can_be_met(self) -> Self:
        for name in ("approvers", "reviewers"):
            if self.then == "deny" and name in self.model_fields_set:
                raise ValueError(f"Nobody can approve what a rule denies. Remove {name}, or write require_approval.")
        named = {name.lower() for name in self.reviewers}
        if 0 < len(named) < self.approvers and not re.search(r"[*?\[]", "".join(named)):
            raise ValueError(f"It asks for {self.approvers} approvers, and reviewers names only {len(named)}.")
        return self


class Budget(Options):
    name: Label
    tool: str
    sum: Annotated[str, _OF_A_CALL] = "1"
    max: Annotated[Decimal, Field(ge=0)]
    per: Annotated[Literal["plan"] | PositiveDuration, BeforeValidator(_plan_or_duration)]
    by: Literal["principal", "tenant"] = "principal"

    @model_validator(mode="after")
    def _counts_over_a_window(self) -> Self:
        if self.per == "plan" and "by" in self.model_fields_set:
            raise ValueError(
                f"per: plan counts each plan alone. Remove by: {self.by}, or give per a duration like 24h."
            )
        return self


class Controls(Options):
    principals: dict[str, Principal] = {}
    rules: list[Rule] = []
    budgets: list[Budget] = []
    limits: Limits = DEFAULT_LIMITS
    repeat_window: PositiveDuration = timedelta(hours=1)
    public_url: Annotated[str, AfterValidator(_web_address)] | None = None
