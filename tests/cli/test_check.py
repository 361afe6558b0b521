import json

import pytest

from loopguard_db.cli.lines import MAX_LINE
from tests.support.payloads import SAMPLES, sample
from tests.support.traffic import FIELDS, at, bot, paced, person, settings, unattended


def line(**fields):
    return json.dumps(FIELDS | {"author": "bot"} | fields, default=str, ensure_ascii=False)


def answers(result):
    return [json.loads(text) for text in result.stdout.splitlines()]


def test_verdicts_come_in_order_across_many_batches(cli, database):
    lines = [line(conversation=n % 100, message_id=n) for n in range(2200)]
    verdicts = answers(cli("check", database=database, input="\n".join(lines)))
    assert [v["remaining"] for v in verdicts] == [
        n for n in [*range(19, -1, -1), None, None] for _ in range(100)
    ]
    assert list(verdicts[0]) == [
        "allowed",
        "suppressed",
        "reason",
        "until",
        "tripped",
        "duplicate",
        "remaining",
        "new_incident",
        "observed",
    ]
    assert verdicts[-1]["until"].endswith("+00:00")


def test_a_bad_line_gets_an_error_with_its_number_and_the_rest_go_on(cli, database):
    lines = [
        line().encode(),
        b'{"text": "SECRET',
        b"",
        line(text="SECRET").encode(),
        line(author="SECRET").encode(),
        b"[]",
        line(sender="SECRET\xff").encode("latin-1"),
        line(sender="SECRET" * MAX_LINE).encode(),
        b"[" * 100_000,
        line().encode(),
    ]
    result = cli("check", database=database, input=b"\n".join(lines), fails=True)
    first, *errors, last = answers(result)
    assert (first["remaining"], last["remaining"]) == (19, 18)
    assert [error["line"] for error in errors] == [2, 4, 5, 6, 7, 8, 9]
    causes = [
        "Invalid JSON",
        "text: No such field",
        "author: ",
        "object",
        "UTF-8",
        "limited to",
        "Invalid JSON",
    ]
    for error, cause in zip(errors, causes, strict=True):
        assert cause in error["error"]
    assert "SECRET" not in result.output
    assert result.stderr == "Error: 7 lines could not be judged.\n"


def test_a_charge_line_adds_to_a_cost_in_its_turn(cli, database, write_config):
    config = write_config(settings(ceiling=[{"maxCostPerWindow": 2000, "windowSeconds": 60}]))
    lines = [
        line(message_id=1, charge=1200),
        line(message_id=1),
        line(message_id=1, charge=1200),
        line(author="human", charge=5),
        line(message_id=2),
        line(charge=800.5),
        line(message_id=3),
    ]
    result = cli("check", "--config", config, database=database, input="\n".join(lines))
    assert [answer.get("reason", answer) for answer in answers(result)] == [
        {"charged": False},
        "within_budget",
        {"charged": True},
        {"charged": False},
        "within_budget",
        {"charged": True},
        "ceiling",
    ]
    assert database.value("SELECT cost FROM loopguard_pair_activity") == 2000.5


@pytest.mark.parametrize("amount", [-1, float("nan"), float("inf"), "12", None, True, [1]])
def test_a_bad_charge_is_an_error_and_is_not_checked_as_a_message(cli, sqlite, amount):
    lines = [line(), line(charge=amount), line()]
    _, error, last = answers(cli("check", database=sqlite, input="\n".join(lines), fails=True))
    assert error["line"] == 2
    assert error["error"].startswith("charge amount: ")
    assert last["remaining"] == 18


def test_keys_may_be_in_camel_case_but_not_given_twice(cli, sqlite):
    lines = [line(messageId=7, sentAt=at(0)), line(message_id=7), line(messageId=7, message_id=8)]
    first, again, error = answers(cli("check", database=sqlite, input="\n".join(lines), fails=True))
    assert (first["duplicate"], again["duplicate"]) == (False, True)
    assert error["error"] == "message_id: It is given twice, also as messageId"


@pytest.mark.parametrize("indent", [None, 2])
def test_a_json_array_gets_one_message_that_says_how_to_convert_it(cli, indent):
    result = cli("check", input=json.dumps([json.loads(line())] * 3, indent=indent), fails=True)
    assert result.stdout == ""
    assert result.stderr.count("Error") == 1
    assert "jq -c '.[]'" in result.stderr


def test_a_slow_loop_is_stopped_in_its_thread_alone(cli):
    lines = [line(thread=7, sent_at=at(n * 8)) for n in range(101)] + [line(sent_at=at(808))]
    *_, tripped, elsewhere = answers(cli("check", "--replay", input="\n".join(lines)))
    assert (tripped["reason"], tripped["new_incident"]) == ("streak", True)
    assert elsewhere["allowed"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\r\n", "\r"])
def test_a_file_as_people_save_it_reads_like_a_clean_one(cli, sqlite, tmp_path, encoding, newline):
    text = f"{line(sender='水獺')}\r\n\r\n  \r\n {line(sender='水獺', message_id=7)} \r\n"
    (tmp_path / "log").write_bytes(text.replace("\r\n", newline).encode(encoding))
    assert [v["remaining"] for v in answers(cli("check", "log", database=sqlite))] == [19, 18]
    assert sqlite.sql("SELECT DISTINCT sender FROM loopguard_events") == [("水獺",)]


@pytest.mark.parametrize("channel", sorted({case["channel"] for case in SAMPLES.values()}))
def test_raw_payloads(cli, channel):
    cases = [case for case in SAMPLES.values() if case["channel"] == channel]
    ids = cases[0]["me"] | ({"room_id": cases[0]["room_id"]} if channel == "matrix" else {})
    flags = [
        f"--bot={v[0]}" if k == "bots" else f"--{k.replace('_', '-')}={v}" for k, v in ids.items()
    ]
    lines = "\n".join(json.dumps(case["payload"]) for case in cases)
    authors = {"human": "human", "own_message": "self", "within_budget": "bot", "repeat": "bot"}
    verdicts = answers(cli("check", "--channel", channel, *flags, input=lines))
    assert [v and authors[v["reason"]] for v in verdicts] == [
        c["expect"] and c["expect"]["author"] for c in cases
    ]


def test_a_batch_payload_gets_a_list_of_verdicts(cli):
    message = sample("googlechat_classic_bot_mentions_us")["message"]
    batch = {"messages": [{"message": message | {"name": f"spaces/A/messages/{n}"}} for n in "12"]}
    (verdicts,) = answers(
        cli("check", "--channel=googlechat", "--user-id=1", input=json.dumps(batch))
    )
    assert [verdict["remaining"] for verdict in verdicts] == [19, 18]


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["--user-id=1"], "--user-id needs --channel"),
        (["--channel=feishu"], "needs --open-id"),
        (
            ["--channel=discord", "--user-id=1", "--room-id=2"],
            "--room-id does not apply to discord",
        ),
        (["--config=gone.json"], "gone.json: cannot read it"),
        (["--database=mysql://u:SECRET@localhost/db"], "not supported"),
    ],
)
def test_a_wrong_invocation_is_one_message_and_creates_nothing(cli, tmp_path, args, message):
    result = cli("check", *args, input=line(), fails=True)
    assert message in result.stderr
    assert "SECRET" not in result.output
    assert list(tmp_path.iterdir()) == []


async def test_a_replay_gives_what_a_live_run_gives_and_leaves_the_database_alone(
    cli, database, open_guard, clock, write_config
):
    config, log = unattended(30, 600), []
    for n in range(600):
        seconds = n * 2 + n // 100 * 500
        make = person if n % 170 == 169 else bot
        log.append((seconds, make(message_id=n - n % 7 // 6, sent_at=at(seconds))))
    live = await paced(await open_guard(config), clock, log)
    stored = database.count("loopguard_events")

    lines = "\n".join(
        line(author=e.author, message_id=e.message_id, sent_at=e.sent_at) for _, e in log
    )
    result = cli(
        "check", "--replay", "--config", write_config(config), database=database, input=lines
    )
    assert [(v["reason"], v["remaining"], v["until"]) for v in answers(result)] == [
        (v.reason, v.remaining, v.until and v.until.isoformat(timespec="milliseconds"))
        for v in live
    ]
    assert {"pair_budget", "unattended_budget", "repeat"} <= {verdict.reason for verdict in live}
    assert f"Replayed 600 events, with {sum(v.tripped for v in live)} trips." in result.stderr
    assert database.count("loopguard_events") == stored


def test_a_replay_logs_no_trip(cli, caplog):
    result = cli("check", "--replay", input="\n".join([line(sent_at=at(0))] * 21))
    assert "with 1 trip." in result.stderr
    assert caplog.records == []


def test_a_replay_needs_sent_at_and_creates_no_database(cli, tmp_path):
    (error,) = answers(cli("check", "--replay", input=line(), fails=True))
    assert "sent_at" in error["error"]
    assert list(tmp_path.iterdir()) == []


def test_a_replay_refuses_a_database_and_names_the_command_that_takes_one(cli, tmp_path):
    result = cli("check", "--replay", "--database", "x.db", input=line(sent_at=at(0)), fails=True)
    assert "use the replay command" in " ".join(result.stderr.split())
    assert list(tmp_path.iterdir()) == []
