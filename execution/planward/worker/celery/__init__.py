"""Planward's Celery app. Only `compat`, `users_app` and `transport` use the internals of Celery, kombu and Flower."""
