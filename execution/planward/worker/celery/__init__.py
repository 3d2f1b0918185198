"""Planward's Celery app, and all that extends Celery, kombu and Flower."""
