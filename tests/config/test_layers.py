import json
import pickle
import traceback

import pytest

from loopguard_db import Config, ConfigError, Policy
from loopguard_db.core.policy import Limit
from tests.support.traffic import CASES, cases, settings


def block(**values):
    return {"botLoopProtection": values}


def budget(n):
    return block(maxEventsPerWindow=n)


def load(**channels):
    return Config.load({"channels": channels})


@pytest.mark.parametrize("case", cases("config"), ids=lambda case: case["name"])
def test_look_ups_on_which_openclaw_agrees(case):
    p = Config.load(case["config"]).policy(case["channel"], case["account"], case["conversation"])
    found = [p.enabled, p.max_events_per_window, p.window_seconds, p.cooldown_seconds]
    assert found == list(case["expect"].values())


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        (["discord"], (8, 60, 60)),
        (["discord", "secondary"], (5, 60, 90)),
        (["googlechat", "default", "spaces/AAAA"], (5, 60, 60)),
        (["googlechat", "default", "spaces/BBBB"], (20, 60, 60)),
        (["matrix", "default", "!roomid:example.org"], (5, 60, 60)),
        (["matrix", "default", "!other:example.org"], (20, 60, 60)),
        (["slack"], (8, 60, 60)),
        (["feishu"], (20, 60, 60)),
    ],
)
def test_the_override_example(where, expected):
    p = Config.load(CASES / "openclaw.json5").policy(*where)
    assert (p.max_events_per_window, p.window_seconds, p.cooldown_seconds) == expected


@pytest.mark.parametrize("strongest", range(9))
def test_each_layer_overrides_all_before_it(strongest):
    def layer(n):
        return budget(n + 1) if n <= strongest else {}

    account = layer(2) | {"rooms": {"*": layer(4), "#alias": layer(6), "room": layer(8)}}
    rooms = {"*": layer(3), "#alias": layer(5), "room": layer(7)}
    config = load(defaults=layer(0), irc=layer(1) | {"groups": rooms, "accounts": {"A ": account}})
    assert config.policy("irc", " a", "room", ["#alias"]).max_events_per_window == strongest + 1


@pytest.mark.parametrize(
    "listing",
    [
        {"channels": {"7": budget(3)}},
        {"guilds": {"1": {"slug": "x", "channels": {"7": budget(3)}}}},
        {"7": budget(3)},
        {"groups": {"channel:7": budget(3)}},
        {"rooms": {"room:7": budget(3)}},
        {"rooms": {7: {"bot_loop_protection": {"max_events_per_window": "3"}}}},
    ],
)
def test_every_way_to_list_a_room(listing):
    config = load(discord=listing)
    assert [config.policy("discord", conversation=c).max_events_per_window for c in (7, 8)] == [
        3,
        20,
    ]


def test_a_channel_name_and_mentions_may_be_typed_in_any_case():
    config = load(Slack={"allowBots": "Mentions"})
    assert {config.policy(name).allow_bots for name in ("slack", "SLACK ")} == {"mentions"}


def test_only_slack_rooms_ignore_case():
    config = load(slack={"c1": budget(3)}, matrix={"c1": budget(3)})
    found = [config.policy(c, conversation="C1").max_events_per_window for c in ("slack", "matrix")]
    assert found == [3, 20]


def test_our_own_keys_are_layered_like_the_rest():
    own = block(unattended=[{"maxEventsPerWindow": 5, "window_seconds": 9}], exemptSenders=[1])
    config = load(defaults=block(unattended=True), slack=own, matrix=block(unattended=False))
    assert config.policy("discord").unattended == (Limit(50, 3600), Limit(120, 86400))
    assert config.policy("slack") == Policy(unattended=(Limit(5, 9),), exempt_senders={"1"})
    assert config.policy("matrix") == Policy()


def test_feishu_ignores_its_own_block_with_a_warning_but_reads_allow_bots(caplog):
    config = load(defaults=budget(7), feishu={"allowBots": False, "groups": {"oc_1": budget(2)}})
    assert config.policy("feishu", conversation="oc_1") == Policy(
        max_events_per_window=7, allow_bots=False
    )
    assert "channels.feishu.groups.oc_1.botLoopProtection is ignored" in caplog.text


def test_keys_that_are_not_ours_are_ignored_and_not_kept():
    slack = {"botToken": "xoxb-SECRET", "allowFrom": ["*"], "enabled": False, "dm": {"policy": "x"}}
    plugin = {"plugins": {"x": {"allowBots": "SECRET"}}, "tools": {"loopDetection": {}}}
    config = Config.load({"channels": {"slack": slack | budget(3), "modelByChannel": {}}} | plugin)
    assert config.policy("slack") == Policy(max_events_per_window=3)
    assert b"SECRET" not in pickle.dumps(config._channels)


@pytest.mark.parametrize(
    ("slack", "message"),
    [
        (
            block(maxEvents=3),
            "botLoopProtection.maxEvents is not a setting. Did you mean maxEventsPerWindow?",
        ),
        (block(zzz=3), "botLoopProtection.zzz is not a setting. The settings are enabled, "),
        (block(allowBots=True), "botLoopProtection.allowBots is not a setting. Move it beside"),
        (
            {"botLoopProtecton": {}},
            "botLoopProtecton is not a setting. Did you mean botLoopProtection?",
        ),
        (
            {"loopProtection": {}},
            "loopProtection is not a setting. Did you mean botLoopProtection?",
        ),
        ({"C1": {"allowbots": True}}, "C1.allowbots is not a setting. Did you mean allowBots?"),
        ({"maxEventsPerWindow": 3}, "maxEventsPerWindow is not a setting. Move it into"),
        ({"allowBots": "SECRET"}, 'allowBots must be true, false or "mentions"'),
        ({"botLoopProtection": True}, "botLoopProtection must be an object"),
        *(
            (budget(bad), "botLoopProtection.maxEventsPerWindow must be a whole number")
            for bad in (0, -1, 1.5, True, None, "SECRET", 10**30)
        ),
        (block(exemptSenders="SECRET"), "botLoopProtection.exemptSenders must be a list"),
        (block(unattended=[{"windowSeconds": 5}]), "botLoopProtection.unattended.0 needs one"),
        (
            block(unattended={"windowSeconds": 5}),
            "botLoopProtection.unattended must be true, false",
        ),
        ({"accounts": budget(3)}, "accounts.botLoopProtection would have no effect"),
        ({"guilds": {"1": budget(3)}}, "guilds.1.botLoopProtection would have no effect"),
        ({"dm": {"allowBots": False}}, "dm.allowBots would have no effect"),
        ({"rooms": [budget(3)]}, "rooms.0.botLoopProtection would have no effect"),
        (
            {"C1": {"topics": {"2": budget(3)}}},
            "C1.topics.2.botLoopProtection would have no effect",
        ),
        ({"C1": budget(1), "c1": budget(2)}, "c1.botLoopProtection.maxEventsPerWindow contradicts"),
    ],
)
def test_a_mistake_is_reported_with_its_file_path_and_fix(write_config, slack, message):
    path = write_config({"channels": {"slack": slack}})
    with pytest.raises(ConfigError) as caught:
        Config.load(path)
    assert str(caught.value).startswith(f"{path}: channels.slack.{message}")
    assert "SECRET" not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize(
    "config",
    [budget(3), {"channels": budget(3)}, {"agents": {"defaults": budget(3)}}, {"allowBots": True}],
)
def test_a_block_outside_any_channel_is_refused(config):
    with pytest.raises(ConfigError, match="would have no effect"):
        Config.load(config)


def test_explain_names_the_file_and_path_of_each_setting(write_config):
    base = write_config(settings(windowSeconds=5), "base.json")
    top = write_config(json.dumps({"$include": "base.json", "channels": {"slack": budget(3)}}))
    found = {s.name: (s.value, s.file, s.path) for s in Config.load(top).explain("slack")}
    block_path = "channels.{}.botLoopProtection.{}".format
    assert found["window_seconds"] == (5, str(base), block_path("defaults", "windowSeconds"))
    assert found["max_events_per_window"] == (
        3,
        str(top),
        block_path("slack", "maxEventsPerWindow"),
    )
    assert found["enabled"] == (True, None, None)
