from decimal import Decimal

import pytest

from loopguard_db.cli import output
from tests.support.traffic import trip

LONG_IDS = {
    "matrix": {
        "conversation": "!31hneApxJ_1o-63DmFrpeqnkFfWppnzWso1JvH3ogLM:matrix.example.org",
        "sender": "@slackbridge_T024BE7LD-U0G9QF9C6:matrix.example.org",
        "receiver": "@night-shift-assistant:matrix.example.org",
    },
    "googlechat": {
        "conversation": "spaces/AAAAq7Xw3kM",
        "sender": "users/112233445566778899001",
        "receiver": "users/998877665544332211009",
    },
}


@pytest.mark.parametrize("channel", LONG_IDS)
async def test_long_ids_stay_whole_at_any_width(cli, database, open_guard, monkeypatch, channel):
    await trip(await open_guard(clock=None), channel=channel, **LONG_IDS[channel])
    for width in (40, 80, 200):
        monkeypatch.setenv("COLUMNS", str(width))
        for command in ("status", "history", "pairs"):
            text = cli(command, database=database).stdout
            assert set(LONG_IDS[channel].values()) <= set(text.split())
            assert max(map(len, text.splitlines())) <= max(width, 80)


@pytest.mark.parametrize(
    ("width", "expected"),
    [
        (24, "Where               Cost\n─────────────────  ─────\n部屋               1,200\n"),
        (23, "Where\n  部屋\n  spaces/A/thread/B\nCost   1,200\n\nWhere  C1\nCost   0.25\n"),
    ],
)
def test_a_table_too_wide_for_columns_is_printed_in_blocks(capsys, monkeypatch, width, expected):
    monkeypatch.setenv("COLUMNS", str(width))
    rows = [[["部屋", "spaces/A/thread/B"], Decimal("1200.000000")], [["C1"], Decimal("0.25")]]
    output.table(["Where", "Cost"], rows)
    assert capsys.readouterr().out.startswith(expected)
