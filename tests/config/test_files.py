import traceback

import pytest

from loopguard_db import Config, ConfigError, Policy
from tests.support.traffic import settings

AS_TYPED = """// Grüße
{ channels: { defaults: {

  /* quoted, with a trailing comma */ botLoopProtection: { 'maxEventsPerWindow': "7", },
} } }
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path, encoding, newline):
    (tmp_path / "c.json").write_text(AS_TYPED, encoding, newline=newline)
    assert Config.load(tmp_path / "c.json").policy("slack") == Policy(max_events_per_window=7)


def test_includes_merge_in_order_beneath_their_siblings(write_config):
    write_config(settings(maxEventsPerWindow=1, windowSeconds=1, cooldownSeconds=1), "sub/a.json")
    write_config({"windowSeconds": 2, "cooldownSeconds": 2}, "sub/block.json")
    write_config(settings(**{"$include": "block.json"}), "sub/b.json")
    top = write_config({"$include": ["sub/a.json", "sub/b.json"]} | settings(cooldownSeconds=3))
    expected = Policy(max_events_per_window=1, window_seconds=2, cooldown_seconds=3)
    assert Config.load(top).policy("slack") == expected


def test_a_mistake_in_an_included_file_names_that_file(write_config):
    inner = write_config(settings(windowSeconds=0), "inner.json")
    with pytest.raises(ConfigError, match=f"^{inner}: channels.defaults.botLoopProtection.window"):
        Config.load(write_config({"$include": "inner.json"} | settings(cooldownSeconds=3)))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{token: "SECRET",\n\n a: 1 b: 2}', "not valid JSON5 near line 3"),
        ("{\ntoken: SECRET}", "not valid JSON5 near line 2"),
        ('{token: "SECRET"', "ends too soon"),
        ("", "is empty"),
        ('["SECRET"]', "top level must be an object"),
        ("{channels: []}", "channels must be an object"),
        ("{$include: 3}", "must be a path or a list of paths"),
        ('{$include: "gone.json"}', r"gone.json \(included by .*cannot read it: No such file"),
        ('{$include: "./openclaw.json"}', "includes itself"),
        pytest.param("{a:" * 10**5, "nesting is limited to 64", id="deep"),
        pytest.param(" " * 2**23 + "{}", "limited to 8 MiB", id="large"),
    ],
)
def test_a_bad_file_is_refused_without_showing_its_text(write_config, text, message):
    with pytest.raises(ConfigError, match=message) as caught:
        Config.load(write_config(text))
    assert "SECRET" not in "".join(traceback.format_exception(caught.value))
    assert not hasattr(caught.value.__context__, "result")


@pytest.mark.parametrize(
    ("name", "text", "kind"),
    [
        ("c.json", "channels:\n  slack:\n    botToken: SECRET\n", "YAML"),
        ("c.json", '\ufeff# SECRET\r\n\r\n---\r\n"channels": {}\r\n', "YAML"),
        ("c", "token: a=SECRET\n", "YAML"),
        ("c.YML", "{token: SECRET}", "YAML"),
        ("c.json", '# ours\n[channels.slack]\nbotToken = "SECRET"\n', "TOML"),
        ("c.yaml", 'token = "a: SECRET"\n', "TOML"),
    ],
)
def test_yaml_and_toml_are_told_that_they_are_not_json5(write_config, name, text, kind):
    with pytest.raises(ConfigError, match=f"looks like {kind}, but a config must be JSON5") as got:
        Config.load(write_config(text, name))
    assert "SECRET" not in str(got.value)


def test_json5_is_read_whatever_the_file_is_called(write_config):
    assert Config.load(write_config(AS_TYPED, "c.yaml")).policy("slack").max_events_per_window == 7


@pytest.mark.parametrize(("depth", "fan_out"), [(12, 1), (9, 10)])
def test_includes_cannot_run_deep_or_multiply(write_config, depth, fan_out):
    top = write_config({}, "0.json")
    for n in range(depth):
        top = write_config({"$include": [f"{n}.json"] * fan_out}, f"{n + 1}.json")
    with pytest.raises(ConfigError, match="includes are limited"):
        Config.load(top)


def test_a_mapping_that_holds_itself_is_refused():
    config = {}
    config["channels"] = config
    with pytest.raises(ConfigError, match="nesting is limited"):
        Config.load(config)
