"""One entry of the `http` section."""

import re
from collections.abc import Iterator
from typing import Self

import httpx2
from pydantic import Field, field_validator, model_validator

import planward
from planward_adapters.http.addresses import Url
from planward_adapters.http.auth import Auth, Authorizer, Basic
from planward_adapters.http.call import Call
from planward_adapters.http.connection import Pool, Tls
from planward_adapters.http.endpoint import Endpoint
from planward_adapters.http.openapi import OpenApi
from planward_adapters.http.replies import ErrorRule
from planward_adapters.http.wire import header_values
from planward_adapters.settings import is_unset
from planward_adapters.streams import file_schema


class Service(planward.Adapter):
    base_url: Url | None = Field(default=None, repr=False)
    headers: dict[str, str] = Field(default={}, repr=False)
    auth: Auth | None = None
    tls: Tls | None = None
    quote_key: bool = False
    errors: list[ErrorRule] = []
    endpoints: dict[str, Endpoint] = Field(default={}, alias="tools")
    openapi: OpenApi | None = None

    @field_validator("headers")
    @classmethod
    def _are_fixed(cls, headers: dict[str, str]) -> dict[str, str]:
        for name, value in headers.items():
            # Sent as it stands, a ${key} would make the provider take every write for a repeat of the first.
            if re.search(r"\$\{(args|key)\b", value):
                raise ValueError(f"The header {name!r} is a template. Put it in the `headers` of a tool.")
            if name.lower() == "idempotency-key":
                raise ValueError("With one key, each write looks like a repeat. Give the tools `effect: keyed`.")
            if name.lower() in ("content-length", "transfer-encoding"):
                raise ValueError(f"{name} depends on the request. Leave it out.")
        return header_values(headers)

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        if not (self.base_url or (self.auth and self.auth.resolver)):
            raise ValueError("Give it a `base_url`.")
        if not (self.endpoints or self.openapi):
            raise ValueError("Give it `tools`, `openapi` or both.")
        named = [*self.headers, *(name for endpoint in self.endpoints.values() for name in endpoint.headers)]
        if self.auth and "authorization" in map(str.lower, named):
            raise ValueError("It has both `auth` and an Authorization header. Keep one.")
        return self

    def tools(self, service: str) -> Iterator[planward.Tool]:
        routes = self.openapi.routes(self.headers, self.endpoints) if self.openapi else {}
        routes |= {name: endpoint.route() for name, endpoint in self.endpoints.items()}
        pool = Pool(self.tls)
        authorizer = Authorizer(self.auth or self._auth_in_url(), pool)
        for name, route in routes.items():
            handling = route.handling
            call = Call(
                route=route,
                base_url=self.base_url,
                headers=self.headers,
                quote_key=self.quote_key,
                errors=[*handling.errors, *self.errors],
                pool=pool,
                authorizer=authorizer,
            )
            yield planward.Tool(
                f"{service}.{name}",
                call,
                input=route.offered_input,
                output=handling.output or (file_schema() if handling.download and handling.returns is None else None),
                version=str(handling.version),
                description=handling.description or route.summary or str(route),
                effect="read" if route.method in ("GET", "HEAD", "QUERY") else "write",
                credentials=(self.auth and self.auth.resolver) or None,
                # Paging repeats the request.
                effects=["read"] if handling.paginate else ["read", "idempotent", "keyed", "write"],
            )

    def _auth_in_url(self) -> Auth | None:
        if not self.base_url or is_unset(self.base_url) or not (url := httpx2.URL(self.base_url)).userinfo:
            return None
        return Auth(basic=Basic.model_construct(username=url.username, password=url.password))
