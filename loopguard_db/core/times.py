"""Rules and tables keep time as whole milliseconds since 1970; callers see datetimes."""

from datetime import UTC, datetime, timedelta

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MILLISECOND = timedelta(milliseconds=1)
HOUR_MS = 3_600_000
DAY_MS = 24 * HOUR_MS
LONGEST = timedelta(days=3650)
"""The limit on any window, cooldown, timed hold or retention."""


def to_ms(moment: datetime) -> int:
    return (moment - EPOCH) // MILLISECOND


FOREVER = to_ms(datetime.max.replace(tzinfo=UTC))
"""The end of a hold that has none. Unlike NULL, it keeps "still running" one index range."""


def from_ms(ms: int) -> datetime:
    return EPOCH + ms * MILLISECOND


def from_optional_ms(ms: int | None) -> datetime | None:
    return None if ms is None or ms == FOREVER else from_ms(ms)
