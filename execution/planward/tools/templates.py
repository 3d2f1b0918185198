"""References, conditions and paths in an adapter's settings, with the meaning that they have everywhere else."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, ValidationInfo

from planward.contracts.conditions import expression
from planward.contracts.references import references_in, require_roots, resolve


class Template:
    """JSON data with `${…}` references to the `names` given. Any fault, here or in `fill`, is a ValueError."""

    def __init__(self, data: Any, *names: str) -> None:
        self._data = data
        found = list(references_in(data))
        require_roots(found, names)
        self.references = [reference.path for reference in found]
        """Each as a path, like `("args", "title")`."""

    def fill(self, values: Mapping[str, Any]) -> Any:
        return resolve(self._data, values)


class Condition:
    """A CEL condition with `${…}` references to the `names` given. Any fault, here or in `holds`, is a ValueError."""

    def __init__(self, text: str, *names: str) -> None:
        self._expression = expression(text)
        require_roots(self._expression.references.values(), names)

    def holds(self, values: Mapping[str, Any]) -> bool:
        return self._expression.holds(values)


def _beside_the_configuration(path: Path, info: ValidationInfo) -> Path:
    return Path((info.context or {}).get("folder", Path.cwd()), path.expanduser())


ConfigPath = Annotated[Path, AfterValidator(_beside_the_configuration)]
