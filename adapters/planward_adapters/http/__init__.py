"""Tools that are HTTP requests, declared under `http:` in the configuration."""

from planward_adapters.http.service import Service

__all__ = ["Service"]
