"""The HTTP API. Its routes only translate: `GuardedService` checks every permission and calls the service."""

from collections.abc import Callable
from functools import cache, partial
from importlib.metadata import version

from fastapi import FastAPI
from fastapi.telemetry import TelemetryConfig

from planward.web.api import (
    callbacks,
    calls,
    changes,
    document,
    escalations,
    files,
    mcp,
    plans,
    probes,
    problems,
    record,
    tools,
)
from planward.web.authentication import Authenticator
from planward.web.permissions import GuardedService

# FastAPI would report to any provider that a tool's module sets up, and a sign-in link has a token in its URL.
NO_TELEMETRY = TelemetryConfig(tracing=False, metrics=False, logs=False, auto_configure=False)


def create_api(
    service: GuardedService, auth: Authenticator, is_stopping: Callable[[], bool], prefix: str = ""
) -> FastAPI:
    api = FastAPI(
        title="Planward",
        summary="Runs plans with side effects: no write happens twice and no plan is lost.",
        description="Statuses, kinds, reasons and error codes are open sets, and a response may gain fields.",
        version=version("planward"),
        servers=[{"url": prefix}] if prefix else None,
        docs_url=None,  # both of FastAPI's pages load scripts from another host
        redoc_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
        exception_handlers=problems.HANDLERS,
        telemetry=NO_TELEMETRY,
    )
    api.state.service, api.state.auth, api.state.is_stopping = service, auth, is_stopping
    for module in (plans, record, calls, changes, escalations, files, tools, callbacks, mcp, probes):
        api.include_router(module.router)
    api.openapi = cache(partial(document.completed, api.openapi))  # type: ignore[method-assign]
    return api
