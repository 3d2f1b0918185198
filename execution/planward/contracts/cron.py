"""The times that a cron expression names in a time zone."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError

from planward.contracts.errors import did_you_mean, quoted

_SHAPE = 'Write minute, hour, day of month, month and day of week, like "0 2 * * *".'


@dataclass(frozen=True)
class Timing:
    cron: str
    timezone: str

    def times_after(self, after: float) -> Iterator[float]:
        for local in CronSim(self.cron, datetime.fromtimestamp(after, ZoneInfo(self.timezone))):
            # Started in an hour that the clock repeats, the library gives a time from that hour's first round.
            if local.timestamp() > after:
                yield (after := local.timestamp())

    def next_after(self, after: float) -> float:
        return next(self.times_after(after), float("inf"))

    def has(self, time: float) -> bool:
        return self.next_after(time - 1) == time


def checked_cron(text: str) -> str:
    # The library takes a sixth field for seconds, where others take it for the year.
    if len(fields := text.split()) != 5:
        raise ValueError(f"{quoted(text)} does not have five fields. {_SHAPE}")
    try:
        if next(Timing(text, "UTC").times_after(0), None) is None:
            raise ValueError(f"{quoted(text)} names a day that never comes.")
    except CronSimError as error:
        raise ValueError(f"{error} in {quoted(text)}. {_SHAPE}") from None
    return " ".join(fields)


@cache
def _zones() -> set[str]:
    return available_timezones() - {"localtime"}  # which would differ between hosts


def checked_zone(name: str) -> str:
    if name not in (zones := _zones()):
        cities = [zone for zone in sorted(zones) if zone.lower().endswith(f"/{name.lower()}")]
        hint = f" Did you mean {quoted(cities[0])}?" if cities else did_you_mean(name, zones)
        raise ValueError(f"There is no time zone {quoted(name)}.{hint or ' Name one like Europe/Oslo.'}")
    return name
