from datetime import UTC, datetime, timedelta

import click
import pytest

from loopguard_db.cli.options import duration, moment


@pytest.mark.parametrize(
    ("seconds", "texts"),
    [
        (7200, ["2h", "2H", "2 hours", " 2 Hrs "]),
        (1800, ["30m", "30min", "30 MIN", "0.5h"]),
        (5400, ["1h30m", "1H30M", "1 hour, 30 minutes"]),
        (604800, ["1w", "7 days"]),
    ],
)
def test_a_duration_may_be_typed_in_many_ways(seconds, texts):
    assert {duration(text) for text in texts} == {timedelta(seconds=seconds)}


@pytest.mark.parametrize("read", [duration, moment])
@pytest.mark.parametrize(
    ("text", "message"),
    [
        *((text, "with its unit") for text in ("90", "", "1h30", "1,5h", "1.2.3h", "2 months")),
        ("1:30", "hours or minutes"),
        ("6M", "minutes or months"),
        ("-2h", "negative"),
        ("9" * 30 + "d", "up to 3650d"),
    ],
)
def test_an_unclear_duration_is_refused_with_the_reason(read, text, message):
    with pytest.raises(click.BadParameter, match=message):
        read(text)


@pytest.mark.parametrize("text", ["2H", "120min", "2 hours ago"])
def test_an_age_counts_back_from_now(text):
    before = datetime.now(UTC)
    assert before <= moment(text) + timedelta(hours=2) <= datetime.now(UTC)


@pytest.mark.parametrize("text", ["2027-01-02T03:00", " 2027-01-02 04:00+01:00"])
def test_a_time_is_in_utc_unless_it_says_otherwise(text):
    assert moment(text) == datetime(2027, 1, 2, 3, tzinfo=UTC)
