"""What commands share: options, and the way to reach the service."""

from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from planward.service import Service


class _Id(click.ParamType[str]):
    name = "id"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> str:
        try:
            return str(value).encode().decode()
        except UnicodeEncodeError:
            self.fail("It is not UTF-8 text.", param, ctx)


class _Tenant(click.ParamType[str]):
    name = "name"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> str:
        from planward.contracts.plan import tenant_named

        try:
            return tenant_named(value)
        except ValueError as error:
            self.fail(str(error), param, ctx)


class _Json(click.ParamType[Any]):
    name = "json"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        from planward.contracts.values import parse_json

        try:
            return parse_json(value)
        except ValueError as error:
            self.fail(f"It cannot be read as JSON: {error}.", param, ctx)


ID, JSON, TENANT = _Id(), _Json(), _Tenant()

config = click.option(
    "--config",
    "config_path",
    metavar="FILE",
    help="The configuration. Default: $PLANWARD_CONFIG, or planward.yaml.",
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON Lines.")
by = click.option("--by", metavar="NAME", default=lambda: _login(), help="Who decides. Default: your login.")
note = click.option("--note", metavar="TEXT", help="Why, for the record.")
for_tenant = click.option("--tenant", type=TENANT, help="Whose work it is.")
priority = click.option("--priority", type=click.Choice(["high", "normal", "low"]), help="In place of the file's.")
dry_run = click.option("--dry-run", is_flag=True, help="Show what would be done, and change nothing.")
log_level = click.option(
    "--log-level",
    type=click.Choice(["debug", "info", "warning", "error"], case_sensitive=False),
    default="info",
    envvar="PLANWARD_LOG_LEVEL",
    show_default=True,
)


def connect() -> "Service":
    from planward.service import Service

    return Service()


def _login() -> str:
    import getpass

    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return "unknown"
