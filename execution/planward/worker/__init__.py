"""The worker. `celery -A planward.worker worker` finds `app` here, configured from the environment."""

import os
from typing import Any

EXIT_HUNG = 70  # the status of a worker that has lost its threads to hung calls, and wants to be started again


def __getattr__(name: str) -> Any:
    if name != "app":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from planward.contracts.errors import PlanwardError
    from planward.settings import load_config
    from planward.store.redis.embedded import StoreServer
    from planward.worker.celery.app import create_app

    queues = os.environ.get("PLANWARD_QUEUES", "").replace(",", " ").split()
    try:
        globals()["app"] = app = create_app(load_config(queues=queues), StoreServer())
    except PlanwardError as error:
        raise SystemExit(str(error)) from None
    return app
