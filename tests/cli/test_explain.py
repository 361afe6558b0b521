import json

import pytest

from loopguard_db import Config
from tests.support.traffic import CASES, settings

EVERYTHING = settings(
    maxEventsPerWindow=30,
    ceiling=[
        {"maxEventsPerWindow": 500, "windowSeconds": 3600},
        {"maxCostPerWindow": 2.5, "windowSeconds": 3600},
        {"maxCostPerWindow": 2e6, "windowSeconds": 86400},
    ],
    observeOnly=True,
    botSenders=["b", "a*"],
)


def explained(cli, *args):
    return {row["setting"]: row for row in json.loads(cli("explain", *args, "--json").stdout)}


def test_explain_gives_each_setting_with_its_source(cli, monkeypatch):
    monkeypatch.setenv("LOOPGUARD_CONFIG", str(CASES / "openclaw.json5"))
    found = explained(cli, "discord", "--account=Secondary")
    path = "channels.discord.accounts.secondary.botLoopProtection.cooldownSeconds"
    assert (found["cooldownSeconds"]["value"], found["cooldownSeconds"]["path"]) == (90, path)
    assert (found["unattended"]["value"], found["unattended"]["path"]) == (False, None)
    assert "spaces/AAAA.botLoop" in cli("explain", "googlechat", "--room=spaces/AAAA").stdout


def test_explain_puts_streaks_ceilings_and_senders_into_words(cli, write_config):
    text = cli("explain", "slack", "--config", write_config(EVERYTHING)).stdout
    assert "maxStreak = 150 " in text
    assert "ceiling = 500 in 3600 s, a cost of 2.5 in 3600 s, a cost of 2000000 in 86400 s" in text
    assert 'botSenders = ["a*", "b"]' in text


def test_explained_values_can_be_pasted_into_a_config(cli, write_config):
    found = explained(cli, "slack", "--config", write_config(EVERYTHING))
    others = {"allowBots", "mostPerDay", "mostPerDayAssumes", "warning"}
    pasted = settings(**{name: row["value"] for name, row in found.items() if name not in others})
    assert Config.load(pasted).policy("slack") == Config.load(EVERYTHING).policy("slack")


DAILY = {"maxEventsPerWindow": 100, "windowSeconds": 86400}


@pytest.mark.parametrize(
    ("block", "most", "said", "warned"),
    [
        ({}, 500, "at most 500 messages in a day", False),
        (DAILY, 2500, "at most 2,500 messages", True),
        (DAILY | {"maxStreak": False}, 144_000, "at most 144,000 messages", True),
        (DAILY | {"cooldownSeconds": 86400}, 100, "at most 100 messages", False),
        (DAILY | {"ceiling": [DAILY]}, 100, "at most 100 messages", False),
        ({"ceiling": [{"maxCostPerWindow": 1, "windowSeconds": 60}]}, 500, "on cost", False),
        (DAILY | {"observeOnly": True}, None, "since observeOnly is on", False),
        ({"enabled": False}, None, "since enabled is false", False),
    ],
)
def test_explain_gives_the_most_in_a_day(cli, write_config, block, most, said, warned):
    args = "slack", "--config", write_config(settings(**block))
    text, found = " ".join(cli("explain", *args).stdout.split()), explained(cli, *args)
    assert said in text
    assert found["mostPerDay"]["value"] == most
    remedy = "set ceiling: [{maxEventsPerWindow: 100, windowSeconds: 86400}]"
    assert (remedy in text) == (remedy in (found["warning"]["value"] or "")) == warned
