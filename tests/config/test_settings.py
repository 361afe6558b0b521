import re
from decimal import Decimal

import pytest

from loopguard_db import Config, ConfigError, Policy
from loopguard_db.core.policy import CostLimit, Limit
from tests.support.traffic import settings

DAY = {"windowSeconds": 86400}
BLOCK = {"botLoopProtection": {"maxEventsPerWindow": 3}}


def policy(**values):
    return Config.load(settings(**values)).policy("slack")


def layered(defaults, slack):
    blocks = {"defaults": {"botLoopProtection": defaults}, "slack": {"botLoopProtection": slack}}
    return Config.load({"channels": blocks})


def test_each_setting_reaches_its_field():
    assert policy(
        maxStreak=7,
        streakGapSeconds="30",
        observeOnly=True,
        botSenders=["@x_*:a.org", 5],
        human_senders=["U1"],
        ceiling=[{"maxEventsPerWindow": 9} | DAY, {"maxCostPerWindow": 0.1} | DAY],
    ) == Policy(
        max_streak=7,
        streak_gap_seconds=30,
        observe_only=True,
        bot_senders={"@x_*:a.org", "5"},
        human_senders={"U1"},
        ceiling=(Limit(9, 86400), CostLimit(Decimal("0.1"), 86400)),
    )


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ({}, 100),
        ({"maxEventsPerWindow": 30}, 150),
        ({"unattended": True}, False),
        ({"maxStreak": 1}, 1),
        ({"maxStreak": "1"}, 1),
        ({"maxStreak": False}, False),
        ({"maxStreak": "false"}, False),
        ({"maxStreak": True}, 100),
        ({"maxStreak": True, "unattended": True, "maxEventsPerWindow": 30}, 150),
    ],
)
def test_the_streak_in_force_is_the_one_explained(values, expected):
    config = layered({}, values)
    explained = {s.name: s.value for s in config.explain("slack")}["max_streak"]
    assert repr(config.policy("slack").max_streak) == repr(explained) == repr(expected)


@pytest.mark.parametrize("off", [False, []])
def test_a_channel_can_turn_the_default_ceiling_off(off):
    config = layered({"ceiling": [{"maxEventsPerWindow": 9} | DAY]}, {"ceiling": off})
    assert [config.policy(c).ceiling for c in ("slack", "irc")] == [(), (Limit(9, 86400),)]


@pytest.mark.parametrize("cost", [0.000001, "2.50", 10**12, 1234.567891])
def test_a_cost_is_exactly_what_was_written(cost):
    (limit,) = policy(ceiling=[{"maxCostPerWindow": cost} | DAY]).ceiling
    assert limit.max_cost_per_window == Decimal(str(cost))


def test_the_stronger_layer_decides_whether_a_sender_is_a_bot():
    found = layered({"botSenders": ["A", "B"]}, {"humanSenders": ["A"]}).policy("slack")
    assert (found.bot_senders, found.human_senders) == ({"B"}, {"A"})


@pytest.mark.parametrize(
    ("values", "message"),
    [
        *(({"maxStreak": bad}, "maxStreak must be a whole") for bad in (0, -1, 1.5, None, "x", [])),
        ({"streakGapSeconds": False}, "streakGapSeconds must be a whole number"),
        ({"observeOnly": "maybe"}, "observeOnly must be true or false"),
        *(({"ceiling": bad}, "ceiling must be false or a list") for bad in (True, 0, 9, DAY, None)),
        ({"ceiling": [DAY]}, "ceiling.0 needs one windowSeconds, and either"),
        ({"ceiling": [{"maxCostPerWindow": 1, "maxEventsPerWindow": 1} | DAY]}, "ceiling.0 needs"),
        ({"ceiling": [{"maxCostPerWindow": 1} | DAY] * 9}, "ceiling may list at most 8"),
        *(
            ({"ceiling": [{"maxCostPerWindow": bad} | DAY]}, "ceiling.0.maxCostPerWindow must be")
            for bad in (0, -1, 1e-7, 10**12 + 1, float("nan"), float("inf"), True, "$5", "1e999999")
        ),
        ({"maxCostPerWindow": 1}, "maxCostPerWindow is not a setting. It belongs in a ceiling"),
        ({"unattended": [{"maxCostPerWindow": 1} | DAY]}, "unattended.0.maxCostPerWindow is not"),
        ({"exemptSenders": ["*"]}, 'exemptSenders has a bare "*"'),
        ({"botSenders": ["A", "**"]}, 'botSenders has a bare "*"'),
        ({"humanSenders": [" * "]}, 'humanSenders has a bare "*"'),
        ({"botSenders": [1, 2], "humanSenders": ["2"]}, "botSenders both list 2"),
    ],
)
def test_a_bad_value_is_refused_by_name(values, message):
    with pytest.raises(ConfigError, match=re.escape(f"botLoopProtection.{message}")):
        policy(**values)


@pytest.mark.parametrize("room", ["C1", "*"])
def test_a_ceiling_is_refused_under_a_room_but_not_under_an_account(room):
    entry = {room: {"botLoopProtection": {"ceiling": [{"maxEventsPerWindow": 9} | DAY]}}}
    with pytest.raises(ConfigError, match="ceiling cannot be set for a room"):
        Config.load({"channels": {"slack": {"channels": entry}}})
    config = Config.load({"channels": {"slack": {"accounts": {"a": entry[room]}}}})
    assert config.policy("slack", "a").ceiling == (Limit(9, 86400),)


@pytest.mark.parametrize(
    ("config", "advice"),
    [
        *(
            ({top: {"slack": BLOCK}}, "mean channels?")
            for top in ("channel", "Channels", "chanels")
        ),
        ({"channel": {"slack": {"allowBots": False}}}, "mean channels?"),
        *(
            ({"channels": {written: BLOCK}}, f"mean channels.{meant}?")
            for written, meant in [
                ("default", "defaults"),
                ("Defualts", "defaults"),
                ("*", "defaults"),
                ("slak", "slack"),
                ("discrod", "discord"),
                ("telegramm", "telegram"),
                ("matrox", "matrix"),
                ("google-chat", "googlechat"),
            ]
        ),
        ({"channels": {"slakc": {"rooms": {"C1": {"allowBots": False}}}}}, "mean channels.slack?"),
        ({"channels": {"slack": {"account": {"a": BLOCK}}}}, "mean channels.slack.accounts?"),
        ({"channels": {"slack": {"accounts": {"*": BLOCK}}}}, "directly under channels.slack."),
        ({"channels": {"slack": {"default": BLOCK}}}, "Move it under channels.defaults"),
        ({"channels": {"slack": {"observeOnly": True}}}, "Move it into a botLoopProtection block"),
    ],
)
def test_a_typo_that_would_protect_nothing_is_refused_with_the_fix(config, advice):
    with pytest.raises(ConfigError, match=re.escape(advice)):
        Config.load(config)


@pytest.mark.parametrize(
    "name", ["slack2", "slack-b", "slack_eu", "my-discord", "webchat", "teams", "zalouser", "link"]
)
def test_a_channel_name_of_ones_own_is_no_typo(name):
    assert Config.load({"channels": {name: BLOCK}}).policy(name).max_events_per_window == 3


def test_a_near_miss_without_our_settings_is_left_alone():
    config = {"channel": {"name": "beta"}, "channels": {"slak": {"token": "x"}, "slack": BLOCK}}
    assert Config.load(config).policy("slack").max_events_per_window == 3
