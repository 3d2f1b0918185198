"""One mail account's settings, and the tool that sends from it."""

import re
import ssl
from collections.abc import Iterator
from contextlib import ExitStack
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, ValidationInfo, field_validator, model_validator

import planward
from planward_adapters.settings import is_unset
from planward_adapters.smtp.attachments import with_contents
from planward_adapters.smtp.delivery import Relay
from planward_adapters.smtp.message import Mail, Sent, address_in, compose, mailbox
from planward_adapters.streams import chunks_of

_PORTS = {"starttls": 587, "implicit": 465, "none": 25}


def _matching(pattern: str, advice: str) -> AfterValidator:
    def check(text: str) -> str:
        if not (is_unset(text) or re.fullmatch(pattern, text.strip(), re.ASCII)):
            raise ValueError(advice)
        return text.strip()

    return AfterValidator(check)


Host = Annotated[
    str, _matching(r"[\w-]{1,63}(\.[\w-]{1,63})*\.?|[\da-fA-F]*:[\da-fA-F]*:[\da-fA-F:.]*", "Write only the host.")
]
Pattern = Annotated[str, _matching(r"\*|[^\s@,<>?\[]+@[\w*.-]+", 'Write an address, "*@example.com", or "*" for all.')]
Credential = Annotated[str, _matching(r"[ -~]+", "It must be printable ASCII, and not empty.")]
Mailbox = Annotated[str, AfterValidator(lambda text: text if is_unset(text) else mailbox(text))]


class Mailer(planward.Adapter):
    host: Host
    port: Annotated[int, Field(ge=1, le=65535)] | None = None
    tls: Literal["starttls", "implicit", "none"] = "starttls"
    ca: planward.ConfigPath | None = None
    username: Credential | None = None
    password: Credential | None = Field(default=None, repr=False)
    sender: Mailbox = Field(alias="from")
    reply_to: Mailbox | None = None
    allow: Annotated[list[Pattern], Field(min_length=1)]

    @field_validator("port", "tls", mode="before")
    @classmethod
    def _stand_in(cls, value: object, info: ValidationInfo) -> object:
        return cls.model_fields[str(info.field_name)].default if is_unset(value) else value

    @field_validator("ca")
    @classmethod
    def _holds_certificates(cls, path: Path) -> Path:
        try:
            if not is_unset(path):
                ssl.create_default_context(cafile=path)
        except OSError:
            raise ValueError(f"{path} cannot be read as PEM certificates.") from None
        return path

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if (self.username is None) != (self.password is None):
            raise ValueError("Give both username and password, or neither.")
        if self.tls == "none" and (self.password or self.ca):
            raise ValueError("A password or a `ca` needs TLS. Set tls to starttls or implicit.")
        return self

    def tools(self, service: str) -> Iterator[planward.Tool]:
        description = f"Send a mail from {self.sender}."
        # A mail that is sent again arrives again, whatever its Message-ID.
        yield planward.Tool(
            f"{service}.send", self._send, input=Mail, output=Sent, description=description, effects=["write"]
        )

    @cached_property
    def _relay(self) -> Relay:
        try:
            context = None if self.tls == "none" else ssl.create_default_context(cafile=self.ca)
        except OSError:
            raise planward.Unavailable(f"{self.ca} can no longer be read, so nothing was sent.") from None
        login = (self.username, self.password) if self.username and self.password else None
        return Relay(self.host, self.port or _PORTS[self.tls], context, self.tls == "implicit", login)

    def _send(self, mail: Mail, ctx: planward.ToolContext) -> Sent:
        for recipient in mail.recipients:
            if not any(fnmatchcase(recipient.lower(), pattern.lower()) for pattern in self.allow):
                raise planward.Rejected(f"{recipient} is not on the allow list, so nothing was sent.")
        sender = address_in(self.sender)
        message_id = f"{ctx.idempotency_key}@{sender.partition('@')[2]}"
        message = compose(mail, self.sender, self.reply_to, message_id)
        with ExitStack() as stack:
            contents = [chunks_of(file, ctx, stack) for file in mail.attachments]
            self._relay.deliver(sender, mail.recipients, with_contents(message, contents), ctx.remaining)
        return Sent(message_id=message_id)
