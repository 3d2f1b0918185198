"""The Celery app to which the user's code sends its `@shared_task`s. Planward's own app would never run them."""

from typing import Any

import celery
from celery import _state
from celery.exceptions import ImproperlyConfigured
from celery.local import Proxy

_imported: Any = None  # the app that was current once the user's modules had been imported


class _NoApp(celery.Celery):
    """Like Celery's fallback app, except that it does not take amqp://localhost for a broker that nobody has named."""

    def send_task(self, name: str, *arguments: Any, **options: Any) -> Any:
        if not self.conf.broker_url:
            raise ImproperlyConfigured(
                f"The task {name} was not sent, since this worker has no Celery app of yours, or several and no "
                "current one. Import your app from a module that the configuration lists under `modules`."
            )
        return super().send_task(name, *arguments, **options)


def record_imported() -> None:
    """Note the app that the user's modules have made. Call this on the thread that imported them."""
    global _imported
    app = _state._tls.current_app or _state.default_app
    is_unused_fallback = app is not None and app.main == "default" and not (app.set_as_current or app.conf.broker_url)
    _imported = None if is_unused_fallback else app


def make_default() -> None:
    """Make it the default for every thread of this process, those that a tool starts included."""
    fallback = _NoApp("default", fixups=[], set_as_current=False, loader="default")
    _state.set_default_app(_imported or Proxy(lambda: _find() or fallback))  # a tool may yet import an app


def make_current() -> None:
    """Make it current on this thread, where an earlier call may have left an app of its own."""
    _state._set_current_app(_find())


def _find() -> Any:
    if _imported:
        return _imported
    apps = [app for ref in _state._get_active_apps().data.copy() if (app := ref()) and app.set_as_current]
    return apps[0] if len(apps) == 1 else None
