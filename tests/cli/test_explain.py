import json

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
    pasted = settings(**{name: row["value"] for name, row in found.items() if name != "allowBots"})
    assert Config.load(pasted).policy("slack") == Config.load(EVERYTHING).policy("slack")
