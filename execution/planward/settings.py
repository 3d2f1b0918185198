"""The operator's configuration: `planward.yaml`, the environment that it reads, and the tools that it declares."""

import importlib
import importlib.util
import os
import re
import sys
import traceback
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from datetime import date, timedelta
from importlib.metadata import EntryPoint, entry_points
from itertools import islice
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any, Literal

from pydantic import Field, PlainValidator, ValidationError, ValidationInfo, create_model

from planward.contracts.channels import Channel
from planward.contracts.controls import Controls
from planward.contracts.durations import PositiveDuration
from planward.contracts.errors import Location, PlanwardError, Problem, did_you_mean, quoted
from planward.contracts.limits import Limits
from planward.contracts.oidc import Oidc
from planward.contracts.options import Options, problems_in
from planward.contracts.policy import ToolPolicy, queue_named
from planward.contracts.references import map_texts, texts_in
from planward.contracts.storage import Storage
from planward.contracts.values import Json, digest, json_problems
from planward.contracts.webhooks import Webhook
from planward.extras import how_to_add
from planward.loader import read_documents
from planward.notify.sending import problems_of
from planward.payloads import Redactor
from planward.tools.declaration import Tool, declared_in
from planward.tools.gate import Gate
from planward.tools.hooks import Hook
from planward.tools.models.drivers import ModelDriver
from planward.tools.models.tool import model_tool
from planward.tools.preflight import preflight
from planward.tools.procedures import ProcedureFile, ProcedureTool
from planward.tools.registry import Registry
from planward.tools.resolvers import Resolver, Resolvers
from planward.tools.schedules import Schedule, ScheduleEntry

DEFAULT_FILE = "planward.yaml"

_ENV = re.compile(r"(?<!\$)\$\{env\.(\w+)\}")
# A variable in another program's syntax, such as a shell's. Unnoticed, that text would be sent as the credential.
_NOT_ENV = re.compile(r"(?<!\$)\$\{(?!env\.\w+\})(?:\s*(?i:env)\b[^}]*|[A-Z][A-Z0-9_]*(?::?-[^}]*)?)\}")
_SECRET_NAME = re.compile(
    r"token|secret|passw|credential|bearer|auth(?!or(?!i[sz]))|cookie|api.?key|(?<![a-z])(?<!idempotency_)key$",
    re.IGNORECASE,
)


def _driver(written: Json, info: ValidationInfo) -> ModelDriver:
    drivers = {driver.name: driver for driver in entry_points(group="planward.models")}
    name = written.get("driver") if isinstance(written, dict) else None
    if not isinstance(name, str) or name not in drivers:
        raise ValueError(f"Give it a driver: {', '.join(sorted(drivers))}.")
    driver: ModelDriver = _load(drivers[name]).model_validate(written, context=info.context)
    return driver


class Settings(Controls, Storage):
    modules: list[str] = []
    lease: Annotated[PositiveDuration, Field(ge=timedelta(seconds=1))] = timedelta(seconds=10)
    executor: Literal["celery", "inline"] = "celery"
    tools: dict[str, ToolPolicy] = {}
    procedures: dict[str, ProcedureFile] = {}
    schedules: dict[str, ScheduleEntry] = {}
    webhooks: dict[str, Webhook] = {}
    notify: dict[str, Channel] = {}
    oidc: Oidc | None = None
    models: dict[str, Annotated[ModelDriver, PlainValidator(_driver)]] = {}


@dataclass(frozen=True)
class Configuration:
    path: Path | None
    settings: Settings
    gate: Gate
    services: dict[Location, list[Tool]]  # the tools of each adapter's entry
    schedules: dict[str, Schedule] = field(default_factory=dict)


def find_config(given: str | Path | None = None) -> Path | None:
    """The file that was named, else `planward.yaml` here if there is one."""
    if named := given or os.environ.get("PLANWARD_CONFIG"):
        return Path(named)
    return Path(DEFAULT_FILE) if Path(DEFAULT_FILE).exists() else None


def load_config(
    given: str | Path | None = None,
    *,
    secrets: bool = True,
    queues: Collection[str] = (),
    stand_in: Callable[[Tool], Tool] = lambda tool: tool,
) -> Configuration:
    """Read and check the whole configuration. Without `secrets`, an unset variable becomes `$${env.NAME}`.

    A worker for some `queues` needs no secrets for the services whose tools are all routed to others.
    """
    path = find_config(given)
    written = _written_in(path)
    secret_names = [name for location, name in _variables(written) if _is_secret(location, name)]
    # Stripped, because a value read from a file often ends in a newline that is not sent.
    redact = Redactor(os.environ.get(name, "").strip() for name in secret_names)
    try:
        if secrets and not queues:
            _require_variables(written)
        configuration = _configure(path, _with_environment(written), redact, _queues_named(queues), stand_in)
        if secrets and queues:
            _require_variables(written, except_in=_services_for_others(configuration))
        if problems := list(problems_of(configuration.settings.notify, urls=secrets)):
            raise PlanwardError.listing("invalid_config", problems)
        return configuration
    except ValidationError as error:
        problems = problems_in(error)
    except PlanwardError as error:
        problems = error.problems or [Problem((), str(error))]
    raise PlanwardError.listing("invalid_config", [Problem(p.location, redact(p.message)) for p in problems], str(path))


def load_limits(given: str | Path | None = None) -> Limits:
    """Just the limits, with no tool imported."""
    path = find_config(given)
    written = _written_in(path)
    section = {"limits": written.get("limits")} if isinstance(written, dict) else {}
    try:
        _require_variables(section)
        return Controls.model_validate(_with_environment(section)).limits
    except ValidationError as error:
        problems = problems_in(error)
    except PlanwardError as error:
        problems = error.problems
    raise PlanwardError.listing("invalid_config", problems, str(path))


def _written_in(path: Path | None) -> Json:
    documents = read_documents(path, "invalid_config") if path else []
    if len(documents) > 1:
        raise PlanwardError("invalid_config", f"{path}: A configuration is one document, and this file has several.")
    written = documents[0].data if documents else {}
    if problems := list(islice(json_problems(written), 10)):
        raise PlanwardError.listing("invalid_config", problems, str(path))
    return written


def _variables(written: Json) -> list[tuple[Location, str]]:
    return [(location, name) for location, text in texts_in(written) for name in _ENV.findall(text)]


def _require_variables(written: Json, except_in: Collection[Location] = ()) -> None:
    problems = [
        Problem(location, f"The environment variable {name} is not set.")
        for location, name in _variables(written)
        if name not in os.environ and location[:2] not in except_in
        if location[:1] != ("oidc",)  # only the web server needs those, and it checks them
    ]
    if problems:
        raise PlanwardError.listing("invalid_config", problems)


def _queues_named(names: Collection[str]) -> list[str | None]:
    try:
        return list(map(queue_named, names))
    except ValueError as error:
        raise PlanwardError("invalid_config", str(error)) from None


def _services_for_others(configuration: Configuration) -> list[Location]:
    gate = configuration.gate
    known = {"default", *(entry.policy.queue or "default" for entry in gate.registry)}
    for queue in (queue for queue in gate.queues if queue and queue not in known):
        raise PlanwardError("invalid_config", f"No tool has the queue {quoted(queue)}.{did_you_mean(queue, known)}")
    served = {entry.tool.name for entry in gate.registry if gate.serves(entry.policy.queue)}
    services = [place for place, tools in configuration.services.items() if not served & {t.name for t in tools}]
    return services + [("models", name) for name in configuration.settings.models if not gate.serves(None)]


def _with_environment(written: Json) -> Json:
    problems = [
        Problem(location, "A variable is written ${env.NAME}, with no default.")
        for location, text in texts_in(written)
        if _NOT_ENV.search(text)
    ]
    if problems:
        raise PlanwardError.listing("invalid_config", problems)
    # One that is not set is escaped, so that a template which holds it is still well formed.
    return map_texts(written, lambda text: _ENV.sub(lambda found: os.environ.get(found[1], f"${found[0]}"), text))


def _configure(
    path: Path | None, data: Json, redact: Redactor, queues: list[str | None], stand_in: Callable[[Tool], Tool]
) -> Configuration:
    folder = path.resolve().parent if path else Path.cwd()
    adapters = {adapter.name: adapter for adapter in entry_points(group="planward.adapters")}
    sections: dict[str, Json] = {
        # Only the adapters in use are imported.
        name: (dict[str, _load(adapter) if isinstance(data, dict) and name in data else Options], {})  # type: ignore[misc]
        for name, adapter in adapters.items()
    }
    if isinstance(data, dict) and (executor := os.environ.get("PLANWARD_EXECUTOR")):
        if executor not in ("celery", "inline"):
            raise PlanwardError("invalid_config", f"PLANWARD_EXECUTOR is {quoted(executor)}. Make it celery or inline.")
        data = data | {"executor": executor}
    settings = create_model("Settings", __base__=Settings, **sections).model_validate(data, context={"folder": folder})
    declared = list(dict.fromkeys(_declarations(settings.modules, folder)))
    resolvers = Resolvers(resolver for resolver in declared if isinstance(resolver, Resolver))
    tools = [resolvers.require(tool) for tool in declared if isinstance(tool, Tool)]
    hooks = [hook for hook in declared if isinstance(hook, Hook)]
    services: dict[Location, list[Tool]] = {}
    for section in adapters:
        for service, adapter in getattr(settings, section).items():
            try:
                services[section, service] = list(map(resolvers.require, adapter.tools(service)))
            except PlanwardError as error:
                raise PlanwardError.listing("invalid_config", [Problem((section, service), str(error))]) from None
    tools += (tool for made in services.values() for tool in made)
    models = [
        model_tool(name, driver, hooks, lambda pin: registry[pin].tool) for name, driver in settings.models.items()
    ]
    procedures = [_procedure(name, entry) for name, entry in settings.procedures.items()]
    registry: Registry = Registry([*map(stand_in, tools), *procedures], settings.tools, map(stand_in, models))
    for procedure in procedures:
        if problems := preflight(procedure.body, registry, date.min, settings.limits).problems:
            where = settings.procedures[procedure.name].file
            raise PlanwardError.listing(
                "invalid_config", [Problem(("procedures", procedure.name), f"{where}: {one}") for one in problems]
            )
    gate = Gate(registry, redact, settings, hooks, queues, resolvers)
    schedules = {name: _schedule(name, entry, gate) for name, entry in settings.schedules.items()}
    return Configuration(path, settings, gate, services, schedules)


def _schedule(name: str, entry: ScheduleEntry, gate: Gate) -> Schedule:
    if not (problems := list(entry.problems(name, gate.authorization.controls))):
        try:
            documents = read_documents(entry.plan, "invalid_config", gate.limits())
            return entry.schedule([document.data for document in documents], gate)
        except PlanwardError as error:
            problems = [Problem(("plan",), line) for line in str(error).splitlines()]
    raise PlanwardError.listing("invalid_config", [problem.under("schedules", name) for problem in problems])


def _procedure(name: str, entry: ProcedureFile) -> ProcedureTool:
    try:
        return entry.tool(name, [document.data for document in read_documents(entry.file, "invalid_config")])
    except PlanwardError as error:
        problems = [Problem(("procedures", name), line) for line in str(error).splitlines()]
        raise PlanwardError.listing("invalid_config", problems) from None


def _load(adapter: EntryPoint) -> Any:
    try:
        return adapter.load()
    except ModuleNotFoundError as error:
        message = f"It needs the package {error.name}. {how_to_add(error.name)}"
        raise PlanwardError.listing("invalid_config", [Problem((adapter.name,), message)]) from None


def _is_secret(location: Location, variable: str) -> bool:
    key = next((part for part in reversed(location) if isinstance(part, str)), "")
    is_a_channel = location[:1] == ("notify",) and key == "url" and "://" in os.environ.get(variable, "")
    is_fixed = location[:1] == ("http",) and location[2:3] == ("openapi",) and "fixed" in location[3:]
    return bool(is_a_channel or is_fixed or _SECRET_NAME.search(variable) or _SECRET_NAME.search(key))


def _declarations(modules: list[str], folder: Path) -> Iterator[object]:
    if modules and str(folder) not in sys.path:
        sys.path.append(str(folder))
    for position, name in enumerate(modules):
        try:
            module = _import_file(folder / name) if name.endswith(".py") else importlib.import_module(name)
        except PlanwardError as error:
            raise PlanwardError.listing("invalid_config", [Problem(("modules", position), str(error))]) from None
        except (Exception, SystemExit) as error:
            frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename.startswith(str(folder))]
            where = f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
            message = f"{quoted(name)} cannot be imported: {type(error).__name__}: {error}{where}"
            raise PlanwardError.listing("invalid_config", [Problem(("modules", position), message)]) from None
        yield from declared_in(module)


def _import_file(path: Path) -> ModuleType:
    """Import a file once, under its own name where that finds it, so that its neighbours import the same module."""
    path = path.resolve()
    name = path.stem
    try:
        found = importlib.util.find_spec(name) if name.isidentifier() else None
    except ValueError:
        found = None
    if found and found.origin and Path(found.origin).resolve() == path:
        return importlib.import_module(name)
    name = f"planward_tools_{digest(str(path))}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec and spec.loader
        sys.modules[name] = module = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]
