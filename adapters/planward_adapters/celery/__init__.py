"""Tools from the tasks of an existing Celery app. Their bodies run in Planward's worker."""

from planward_adapters.celery.app import App

__all__ = ["App"]
