"""Tools made from the operations of a Swagger 2.0 or OpenAPI 3 document."""

from planward_adapters.http.openapi.selection import OpenApi

__all__ = ["OpenApi"]
