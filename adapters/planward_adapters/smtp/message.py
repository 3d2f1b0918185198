"""What a plan may put in a mail, and the bytes that it becomes."""

import re
import unicodedata
from email import policy
from email.header import Header
from email.message import EmailMessage
from email.utils import formataddr, formatdate, parseaddr
from typing import Annotated, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, model_validator

import planward
from planward_adapters.smtp.attachments import attach

# Narrower than the RFC. With quotes, % or ! a server may route past the allow-list, and ? can start an encoded word.
_ADDRESS = re.compile(r"[\w#$&'*+/=^`{|}~-]+(\.[\w#$&'*+/=^`{|}~-]+)*@[A-Za-z0-9-]+(\.[A-Za-z0-9-]+)*", re.ASCII)
# Headers are written as they are given: refolding would decode a subject, and the line breaks encoded in it.
_POLICY = policy.SMTP.clone(refold_source="none", cte_type="7bit")


def _address(text: str) -> str:
    if len(text) > 254 or not _ADDRESS.fullmatch(text):
        raise ValueError("Write one plain ASCII address, like anna@example.com.")
    return text


def _one_line(text: str) -> str:
    if any(unicodedata.category(character) in ("Cc", "Zl", "Zp") for character in text):
        raise ValueError("It must be one line, with no control characters.")
    return text


def mailbox(text: str) -> str:
    """An address with an optional name, as a header spells it."""
    found = re.fullmatch(r'"?([^<>]*?)"?\s*<([^<>]*)>', _one_line(text.strip()))
    return formataddr((found[1], _address(found[2]))) if found else _address(text.strip())


def address_in(header: str) -> str:
    return parseaddr(header)[1]


Addresses = Annotated[
    list[Annotated[str, AfterValidator(_address)]],
    BeforeValidator(lambda given: [given] if isinstance(given, str) else given, json_schema_input_type=str | list[str]),
]


class Mail(BaseModel):
    to: Addresses
    cc: Addresses = []
    bcc: Addresses = []
    subject: Annotated[str, Field(max_length=1000), AfterValidator(_one_line)]
    text: str | None = None
    html: str | None = None
    attachments: list[planward.File] = Field(default=[], max_length=100)

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if self.text is None and self.html is None:
            raise ValueError("A mail needs text, html or both.")
        if not self.recipients:
            raise ValueError("A mail needs a recipient.")
        return self

    @property
    def recipients(self) -> list[str]:
        return list(dict.fromkeys([*self.to, *self.cc, *self.bcc]))


class Sent(BaseModel):
    message_id: str


def compose(mail: Mail, sender: str, reply_to: str | None, message_id: str) -> bytes:
    # A reader trims a plain subject, and decodes whatever looks encoded in it.
    is_plain = mail.subject.isascii() and len(mail.subject) < 70 and not re.search(r"=\?|^ | $", mail.subject)
    headers = {
        "From": sender,
        "Reply-To": reply_to,
        "To": ",\n ".join(mail.to),
        "Cc": ",\n ".join(mail.cc),
        "Subject": mail.subject if is_plain else Header(mail.subject, "utf-8", header_name="Subject").encode(),
        "Date": formatdate(usegmt=True),
        "Message-ID": f"<{message_id}>",
    }
    message = EmailMessage(_POLICY)
    if mail.text is not None:
        message.set_content(mail.text, cte="quoted-printable")
    if mail.html is not None:
        add = message.set_content if mail.text is None else message.add_alternative
        add(mail.html, subtype="html", cte="quoted-printable")
    attach(message, mail.attachments)
    for name, value in headers.items():
        if value:
            message.set_raw(name, value)
    return message.as_bytes()
