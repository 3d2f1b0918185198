"""How one parameter of an operation, or one field of its form, is written."""

from dataclasses import dataclass
from typing import Any, Self

from planward_adapters.http import wire

_COLLECTION_FORMATS = {"csv": ",", "ssv": " ", "tsv": "\t", "pipes": "|"}
_SEPARATORS = {"form": ",", "simple": ",", "spaceDelimited": " ", "pipeDelimited": "|"}


class Unsupported(ValueError):
    """The operation is sound, and needs something that this adapter cannot send."""


@dataclass(frozen=True)
class Style:
    separator: str | None = None
    """Between the items of a list. With none, each is a pair of its own."""
    nested: bool = False
    as_json: bool = False
    spread: bool = True
    """Whether each field of an object is a pair of its own. Otherwise the object is JSON text."""

    @classmethod
    def of(cls, spec: dict[str, Any], place: str, swagger: bool) -> Self:
        if swagger:
            return cls(_COLLECTION_FORMATS.get(spec.get("collectionFormat", "csv")))
        if "content" in spec:
            return cls(as_json=any("json" in media_type for media_type in spec["content"]))
        style = spec.get("style", "simple" if place in ("path", "header") else "form")
        if style == "deepObject":
            return cls(nested=True)
        if style not in _SEPARATORS:
            raise Unsupported(f"It has a parameter in the style {style}.")
        exploded = style != "simple" and spec.get("explode", style == "form")
        return cls(None if exploded else _SEPARATORS[style])

    @classmethod
    def of_field(cls, encoding: dict[str, Any], swagger: bool) -> Self:
        """A form's field follows its `contentType` unless it is given a style."""
        if swagger or encoding.keys() & {"style", "explode", "allowReserved"}:
            return cls.of(encoding, "form", swagger)
        return cls(as_json="json" in encoding.get("contentType", ""), spread=False)

    def joined(self, name: str, value: Any) -> Any:
        """As one value, if the style has it so."""
        if self.as_json:
            return wire.json_body(value).decode()
        if self.separator is None or not isinstance(value, list | dict):
            return value
        if isinstance(value, dict):
            raise ValueError(f"{name} is an object, which cannot be sent in this parameter's style.")
        items = [wire.text(item) for item in wire.items(name, value)]
        if any(self.separator in item for item in items):
            raise ValueError(f"An item of {name} contains {self.separator!r}, so the service would read it as two.")
        return wire.Listed(",".join(items)) if self.separator == "," else self.separator.join(items)

    def pairs(self, name: str, value: Any, strict: bool) -> wire.Pairs:
        value = self.joined(name, value)
        spread = isinstance(value, dict) and self.spread and not self.nested
        if spread and not value:
            wire.leave_out(name, value, strict)
        return wire.pairs(value if spread else {name: value}, nested=self.nested, strict=strict)
