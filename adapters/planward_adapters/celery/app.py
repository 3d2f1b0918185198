"""One Celery app's settings: which of its tasks become tools, and under what names."""

import difflib
import logging
import re
import sys
from collections.abc import Collection, Iterator
from fnmatch import fnmatchcase
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any

from celery import Celery
from celery.app.utils import find_app
from celery.utils.time import rate
from pydantic import Field

import planward
from planward_adapters.celery.running import as_function

log = logging.getLogger(__name__)


class App(planward.Adapter):
    app: Annotated[str, Field(min_length=1)]
    path: planward.ConfigPath = Field(default=Path(), validate_default=True)
    tasks: Annotated[list[str], Field(min_length=1)]
    exclude: list[str] = []
    rename: dict[str, str] = {}
    retry_means_no_effect: list[str] = []

    def tools(self, service: str) -> Iterator[planward.Tool]:
        tasks = self._load()
        chosen = _matching("tasks", self.tasks, tasks) - _matching("exclude", self.exclude, tasks)
        trusted = _matching("retry_means_no_effect", self.retry_means_no_effect, chosen)
        if strays := self.rename.keys() - chosen:
            raise _no_match("rename", min(strays), chosen)
        taken: dict[str, str] = {}
        for name in sorted(chosen):
            own = f"{service}.{self.rename.get(name) or re.sub(r'[^A-Za-z0-9_.-]', '_', name)}"
            if taken.setdefault(own, name) != name:
                raise _refusal(f'"{taken[own]}" and "{name}" would both be the tool {own}. Give one a `rename`.')
            try:
                yield _tool(own, tasks[name], name in trusted)
            except planward.PlanwardError as error:
                if name in self.tasks or name in self.rename:
                    raise
                log.warning("The task %s is not imported. %s", name, error)

    def _load(self) -> dict[str, Any]:
        """The app's tasks, without Celery's own, found as its worker would. That sets Django up too."""
        if (folder := str(self.path.resolve())) not in sys.path:
            sys.path.append(folder)
        try:
            app = find_app(self.app, imp=import_module)
            if not isinstance(app, Celery):
                raise TypeError("It is not a Celery app.")
            app.loader.import_default_modules()
            return {name: task for name, task in app.tasks.items() if not task.__module__.startswith("celery.")}
        except (Exception, SystemExit) as error:
            raise _refusal(f'app: "{self.app}" cannot be loaded: {type(error).__name__}: {error}') from None


def _tool(name: str, task: Any, retry_means_no_effect: bool) -> planward.Tool:
    policy: dict[str, Any] = {"timeout": task.time_limit or task.soft_time_limit or None}
    try:
        if per_second := rate(task.rate_limit):  # Celery spaces the calls evenly too
            policy["rate_limit"] = f"1/{max(1, round(1000 / per_second))}ms"
    except (KeyError, ValueError):
        raise _refusal(f'{name}: Celery cannot read its rate_limit, "{task.rate_limit}".') from None
    function = as_function(task, retry_means_no_effect)
    return planward.Tool(name, function, description=function.__doc__ or "", **policy)


def _matching(setting: str, patterns: list[str], names: Collection[str]) -> set[str]:
    found: set[str] = set()
    for pattern in patterns:
        matches = {pattern} if pattern in names else {name for name in names if fnmatchcase(name, pattern)}
        if not matches:
            raise _no_match(setting, pattern, names)
        found |= matches
    return found


def _no_match(setting: str, pattern: str, names: Collection[str]) -> planward.PlanwardError:
    close = [name for name in names if name.endswith(f".{pattern}")] or difflib.get_close_matches(pattern, names, n=1)
    return _refusal(f'{setting}: "{pattern}" matches no task.' + (f' Did you mean "{close[0]}"?' if close else ""))


def _refusal(message: str) -> planward.PlanwardError:
    return planward.PlanwardError("invalid_config", message)
