"""`planward doctor`."""

import click

from planward.cli import options
from planward.cli.terminal import emit, table


@click.command()
@options.config
@click.option("--notify", "channel", metavar="CHANNEL", help="Only send a test notification. Exits 1 if it fails.")
@options.as_json
def doctor(config_path: str | None, channel: str | None, as_json: bool) -> None:
    """Check Redis, the broker, workers, queues and tools, and say what to mend.

    It exits 1 if a finding breaks a guarantee. With no configuration it goes by what workers have published.

    \b
    planward doctor
    """
    from dataclasses import asdict

    from planward.observe.doctor import try_channel
    from planward.service import Service
    from planward.settings import find_config, load_config

    if channel is not None:
        results = [try_channel(load_config(config_path, secrets=False).settings, channel)]
    else:
        tools = load_config(config_path, secrets=False).gate.listings() if find_config(config_path) else None
        with Service(timeout=1) as service:
            results = service.examine(tools)
    rows: list[tuple[str, str, str]] = []
    for result in results:
        if as_json:
            emit(asdict(result))
        else:
            rows.append((result.level, result.subject, result.found))
            rows += [("", "", f"→ {result.remedy}")] if result.remedy else []
    table((), rows)
    raise SystemExit(1 if any(result.level == "broken" for result in results) else 0)
