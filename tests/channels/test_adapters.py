import base64
import json
from contextlib import suppress
from copy import deepcopy
from datetime import UTC, datetime, timedelta

import pytest
from google.apps import chat_v1
from hypothesis import given, settings
from hypothesis import strategies as st

from loopguard_db import ConfigError, Event, PayloadError
from loopguard_db.channels import Discord, GoogleChat, Matrix, Slack, Telegram
from tests.support.payloads import ADAPTERS, GONE, SAMPLES, read, sample
from tests.support.traffic import one_by_one

DISCORD = "discord_frame_bot_mentions_us"
SLACK = "slack_events_api_bot_no_subtype"
MATRIX = "matrix_sync_known_bot_mentions_us"
GOOGLE = "googlechat_classic_bot_mentions_us"
FEISHU = "feishu_v2_bot_mentions_us"
TELEGRAM = "telegram_update_bot_commands_us"

HERON = "@heron:example.org"
AT_HERON = "<@U09HERON1AA>"
TOP_LEVEL = {"thread": None}
BOT, HUMAN, SELF = ({"author": author} for author in ("bot", "human", "self"))
ADDRESSED, UNADDRESSED = {"mentioned": True}, {"mentioned": False}


def facts(event, expected):
    return event and {name: getattr(event, name) for name in expected or ["author"]}


@pytest.mark.parametrize("name", SAMPLES)
def test_every_sample(name):
    event, expected = read(name, sample(name)), SAMPLES[name]["expect"]
    assert facts(event, expected) == expected
    assert read(name, json.dumps(sample(name)).encode()) == event
    if event:
        assert event.edit == expected.get("edit", False)
        assert event.thread == expected.get("thread")
        assert abs(event.sent_at - datetime(2026, 9, 21, 14, 20, tzinfo=UTC)) < timedelta(hours=1)


def slack_blocks(*elements):
    section = {"type": "rich_text_section", "elements": list(elements)}
    return {"event/text": "", "event/blocks": [{"type": "rich_text", "elements": [section]}]}


def slack_attachment(**attachment):
    return {"event/text": "", "event/blocks": [], "event/attachments": [attachment]}


def legacy_matrix(body, html=None):
    return {"content": {"msgtype": "m.text", "body": body, "formatted_body": html}}


TRAPS = {
    "a pin notice by a bot": (DISCORD, {"d/type": 6}, None),
    "an interaction": (DISCORD, {"t": "INTERACTION_CREATE"}, None),
    "a person's Discord edit": (DISCORD, {"t": "MESSAGE_UPDATE", "d/author/bot": GONE}, None),
    "a link unfurl": (DISCORD, {"t": "MESSAGE_UPDATE"}, {"edit": True}),
    "an update with no author": (DISCORD, {"t": "MESSAGE_UPDATE", "d/author": GONE}, None),
    "our own webhook": (
        DISCORD,
        {"d/webhook_id": "5", "d/application_id": "1310000000000000101"},
        SELF,
    ),
    "a frame with no guild": (
        DISCORD,
        {"d/channel_type": GONE, "d/guild_id": GONE},
        {"direct": True},
    ),
    "an ephemeral message": (
        DISCORD,
        {"d/channel_type": GONE, "d/guild_id": GONE, "d/flags": 64},
        {"direct": None},
    ),
    "a REST result": ("discord_bare_human_dm", {"channel_type": GONE}, {"direct": None}),
    "a Discord group DM": ("discord_bare_human_dm", {"channel_type": 3}, {"direct": False}),
    "a thread started from it": (
        DISCORD,
        {"d/thread": {"id": "9"}},
        {"conversation": "1200000000000000022"},
    ),
    "a channel join": (SLACK, {"event/subtype": "channel_join"}, None),
    "a deletion": (SLACK, {"event/subtype": "message_deleted"}, None),
    "a Slack reaction": (SLACK, {"event/type": "reaction_added"}, None),
    "a broadcast reply": (SLACK, {"event/subtype": "thread_broadcast"}, BOT),
    "a person's Slack edit": (
        "slack_message_changed",
        {"event/message/bot_id": GONE, "event/message/bot_profile": GONE},
        None,
    ),
    "a mention fired again by an edit": (
        "slack_app_mention_twin_of_same_message",
        {"event/edited": {"ts": "1"}},
        {"edit": True},
    ),
    "our user under another bot id": (SLACK, {"event/user": "U09HERON1AA"}, SELF),
    "our answer to a slash command": (
        "slack_bot_message_without_user",
        {"event/app_id": "A09HERON1CC"},
        SELF,
    ),
    "our app with a person's token": (SLACK, {"event/app_id": "A09HERON1CC"}, BOT),
    "Slackbot": ("slack_bare_human_dm", {"user": "USLACKBOT"}, BOT),
    "Slack's own notices": ("slack_bare_human_dm", {"user": "USLACK"}, BOT),
    "a bot message with no id": (
        "slack_bot_message_without_user",
        {"event/bot_id": GONE},
        BOT | {"sender": "bot_message"},
    ),
    "a bot message with only an app id": (
        "slack_bot_message_without_user",
        {"event/bot_id": GONE, "event/app_id": "A1"},
        BOT | {"sender": "A1"},
    ),
    "a person typing as the user that we post as": (
        "slack_bare_human_dm",
        {"user": "U09HERON1AA"},
        HUMAN,
    ),
    "a mention in an attachment": (SLACK, slack_attachment(text=AT_HERON), ADDRESSED),
    "a mention above an attachment": (SLACK, slack_attachment(pretext=AT_HERON), ADDRESSED),
    "a mention in a field": (SLACK, slack_attachment(fields=[{"value": AT_HERON}]), ADDRESSED),
    "a mention in an attachment's blocks": (
        SLACK,
        slack_attachment(
            blocks=[{"type": "section", "text": {"type": "mrkdwn", "text": AT_HERON}}]
        ),
        ADDRESSED,
    ),
    "a shared message's mention": (
        SLACK,
        slack_attachment(text=AT_HERON, is_share=True),
        UNADDRESSED,
    ),
    "a Slack post that has replies": (SLACK, {"event/thread_ts": "1790000001.000100"}, TOP_LEVEL),
    "a Slack edit in a thread": (
        "slack_message_changed",
        {"event/message/thread_ts": "1790000000.000001"},
        {"thread": "1790000000.000001"},
    ),
    "a Matrix reply": (
        MATRIX,
        {"content/m.relates_to": {"m.in_reply_to": {"event_id": "$0"}, "event_id": "$0"}},
        TOP_LEVEL,
    ),
    "a thread of no event": (
        "matrix_thread_reply",
        {"content/m.relates_to/event_id": "$" * 600},
        TOP_LEVEL,
    ),
    "an encrypted reply in a thread": (
        "matrix_encrypted_from_known_bot",
        {"content/m.relates_to": {"rel_type": "m.thread", "event_id": "$0"}},
        {"thread": "$0"},
    ),
    "a Feishu reply": (FEISHU, {"event/message/root_id": "om_1"}, TOP_LEVEL),
    "a topic of a channel's direct messages": (
        TELEGRAM,
        {"message/direct_messages_topic": {"topic_id": 7}},
        {"thread": "7"},
    ),
    "a post forwarded to the discussion group": (
        "telegram_anonymous_admin",
        {"message/is_automatic_forward": True},
        None,
    ),
    "an away message": ("telegram_bare_human_private", {"is_from_offline": True}, None),
    "a bot's scheduled message": (TELEGRAM, {"message/is_from_offline": True}, BOT),
    "a Slack group DM": ("slack_bare_human_dm", {"channel_type": "mpim"}, {"direct": False}),
    "a labelled mention": (SLACK, {"event/text": "<@U09HERON1AA|heron>"}, ADDRESSED),
    "a longer user id": (SLACK, {"event/text": "<@U09HERON1AAB>"}, UNADDRESSED),
    "a mention in blocks": (
        SLACK,
        slack_blocks({"type": "user", "user_id": "U09HERON1AA"}),
        ADDRESSED,
    ),
    "a typed-out mention": (
        SLACK,
        slack_blocks({"type": "text", "text": "<@U09HERON1AA>"}),
        UNADDRESSED,
    ),
    "a redacted message": (MATRIX, {"content": {}}, None),
    "an edit of no event": (
        MATRIX,
        {"content/m.relates_to": {"rel_type": "m.replace", "event_id": "\0"}},
        {"edit": False},
    ),
    "a time past the calendar": (MATRIX, {"origin_server_ts": 2**53}, {"sent_at": None}),
    "a state event": (MATRIX, {"state_key": ""}, None),
    "a sticker": (MATRIX, {"type": "m.sticker"}, BOT),
    "a person's Matrix edit": ("matrix_replace_edit", {"sender": "@person:example.org"}, None),
    "an edit's full mentions": ("matrix_replace_edit", {}, ADDRESSED),
    "an encrypted edit": (
        "matrix_encrypted_from_known_bot",
        {"content/m.relates_to": {"rel_type": "m.replace", "event_id": "$0"}},
        {"edit": True, "message_id": "$0", "mentioned": None},
    ),
    "an encrypted reaction": (
        "matrix_encrypted_from_known_bot",
        {"content/m.relates_to": {"rel_type": "m.annotation"}},
        None,
    ),
    "empty m.mentions": (MATRIX, {"content/m.mentions": {}, "content/body": HERON}, UNADDRESSED),
    "our id in an old client's body": (MATRIX, legacy_matrix(f"{HERON}: hi."), ADDRESSED),
    "a matrix.to link": (
        MATRIX,
        legacy_matrix("Heron", '<a href="https://matrix.to/#/%40heron%3Aexample.org">'),
        ADDRESSED,
    ),
    "a longer server name": (MATRIX, legacy_matrix(f"{HERON}.uk"), UNADDRESSED),
    "a quoted reply": (
        MATRIX,
        legacy_matrix(f"> <{HERON}> hi\n\nyes", f"<mx-reply>{HERON}</mx-reply>yes"),
        UNADDRESSED,
    ),
    "being added to a space": (GOOGLE, {"type": "ADDED_TO_SPACE"}, None),
    "a button click": (
        "googlechat_addon_human_in_thread",
        {"chat/messagePayload": GONE, "chat/buttonClickedPayload": {"message": {}}},
        None,
    ),
    "a deleted message": (
        "googlechat_workspace_events_created",
        {"message/attributes/ce-type": "google.workspace.chat.message.v1.deleted"},
        None,
    ),
    "a space that is just a name": ("googlechat_workspace_events_created", {}, {"direct": None}),
    "nine fraction digits": (
        GOOGLE,
        {"message/createTime": "2026-09-21T14:13:21.250000999Z"},
        {"sent_at": datetime(2026, 9, 21, 14, 13, 21, 250000, UTC)},
    ),
    "a URL check": (FEISHU, {"header": GONE, "event": GONE, "type": "url_verification"}, None),
    "a Feishu system message": (FEISHU, {"event/message/message_type": "system"}, None),
    "our app id as the sender": (
        FEISHU,
        {"event/sender": {"id": "cli_a172cedcae47474b", "sender_type": "app"}},
        SELF,
    ),
    "a service message": (
        TELEGRAM,
        {"message/text": GONE, "message/pinned_message": {"text": "x"}},
        None,
    ),
    "false service keys": (TELEGRAM, {"message/group_chat_created": False}, BOT),
    "a callback query": (
        TELEGRAM,
        {"message": GONE, "callback_query": {"message": sample(TELEGRAM)["message"]}},
        None,
    ),
    "a person's Telegram edit": (
        "telegram_edited_message",
        {"edited_message/from/is_bot": False},
        None,
    ),
    "message id zero": (TELEGRAM, {"message/message_id": 0}, {"message_id": None}),
    "a channel post": ("telegram_anonymous_admin", {"message/from": GONE}, HUMAN),
    "a forwarded bot message": (
        "telegram_bare_human_private",
        {"forward_origin": {"sender_user": {"is_bot": True}}},
        HUMAN,
    ),
    "our business reply": (
        "telegram_bare_human_private",
        {"sender_business_bot": {"id": 7700000101}},
        SELF,
    ),
    "a business chat": (
        TELEGRAM,
        {"message/business_connection_id": "b1"},
        {"scope": "default/b1"},
    ),
    "a longer username": (TELEGRAM, {"message/text": "/s@HeronDeskBot12345"}, UNADDRESSED),
    "a mention in a caption": (
        TELEGRAM,
        {
            "message/text": GONE,
            "message/caption": "@HeronDeskBot",
            "message/caption_entities": [{"type": "mention", "offset": 0, "length": 13}],
        },
        ADDRESSED,
    ),
    "a topic that we opened": (
        "telegram_forum_topic_utf16_mention",
        {"message/entities": [], "message/reply_to_message/from/id": 7700000101},
        UNADDRESSED,
    ),
}


@pytest.mark.parametrize("trap", TRAPS)
def test_platform_traps(trap):
    name, changes, expected = TRAPS[trap]
    assert facts(read(name, sample(name, changes)), expected) == expected


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("slack_user_token_post_carries_bot_id", {"humans": ["U05HM7C2QWE"]}, HUMAN),
        ("discord_incoming_webhook", {"humans": [1500000000000000505]}, HUMAN),
        ("discord_pluralkit_proxy", {"bots": ["466378653216014359"]}, BOT),
        ("discord_own_echo", {"humans": ["1310000000000000101"]}, SELF),
        (MATRIX, {"bots": ["@ot*:example.*"]}, BOT),
        (MATRIX, {"bots": ["@ot*:example.org", "@otter.example.ne*"]}, HUMAN),
        (MATRIX, {"bots": ["@otter:example.net"], "humans": ["@*:example.net"]}, BOT),
        (MATRIX, {"bots": ["@*:example.net"], "humans": ["@otter:example.net"]}, HUMAN),
        (MATRIX, {"bots": ["@*:example.net"], "humans": ["@otter:*"]}, HUMAN),
        (SLACK, {"bots": ["U09OTTER2AA"], "humans": ["B*"]}, BOT),
        (FEISHU, {"account": "Work"}, {"account": "Work", "scope": "work"}),
        (TELEGRAM, {"username": None}, {"mentioned": None}),
        (TELEGRAM, {"user_id": "7700000101:token"}, {"receiver": "7700000101"}),
    ],
)
def test_the_operator_knows_better(name, options, expected):
    assert facts(read(name, sample(name), **options), expected) == expected


@pytest.mark.parametrize(
    ("name", "path"),
    [
        (DISCORD, "d/author/id"),
        (DISCORD, "d/channel_id"),
        (SLACK, "event/ts"),
        (MATRIX, "sender"),
        (GOOGLE, "message/sender/type"),
        (FEISHU, "event/sender/sender_id/open_id"),
        (TELEGRAM, "message/chat/id"),
    ],
)
@pytest.mark.parametrize("value", [GONE, ["secret"]])
def test_a_needed_field_is_named_and_nothing_is_quoted(name, path, value):
    with pytest.raises(
        PayloadError, match=rf"^\w+ payload\.{path.replace('/', '.')} (is|must)"
    ) as e:
        read(name, sample(name, {path: value}))
    assert "secret" not in str(e.value)


def test_an_encrypted_feishu_payload_is_not_taken_for_no_message():
    with pytest.raises(PayloadError, match="Decrypt it first"):
        read(FEISHU, {"encrypt": "…"})


@pytest.mark.parametrize(
    "build",
    [
        Slack,
        lambda: Discord(user_id=None),
        lambda: GoogleChat(user_id="users/app"),
        lambda: Matrix(user_id=HERON, bots="@otter:example.net"),
        lambda: Matrix(user_id=HERON, bots=["*"]),
        lambda: Matrix(user_id=HERON, humans=[" ** "]),
        lambda: Discord(user_id=1, role_ids="23"),
        lambda: Telegram(user_id=1, bots=[2], humans=["2"]),
    ],
)
def test_an_adapter_that_could_not_work_is_refused(build):
    with pytest.raises(ConfigError):
        build()


@pytest.mark.parametrize(
    ("encode", "signs"), [(base64.b64encode, "+/"), (base64.urlsafe_b64encode, "-_")]
)
def test_a_pub_sub_push_may_use_either_base64_alphabet(encode, signs):
    payload = sample(GOOGLE, {"message/text": ">>> ???"})
    data = encode(json.dumps(payload).encode()).decode()
    assert set(signs) <= set(data)
    event = read(GOOGLE, {"message": {"data": data}})
    assert event.message_id == payload["message"]["name"]


def test_a_workspace_events_batch_is_never_silently_lost():
    chat = GoogleChat(**SAMPLES[GOOGLE]["me"])
    names = [f"spaces/AAQAk7Zr-Xw/messages/{n}" for n in range(3)]
    data = json.dumps(
        {"messages": [{"message": sample(GOOGLE)["message"] | {"name": n}} for n in names]}
    )
    pulled = {
        "data": data.encode(),
        "attributes": {"ce-type": "google.workspace.chat.message.v1.batchCreated"},
    }
    pushed = {"message": pulled | {"data": base64.b64encode(data.encode()).decode()}}
    for batch in (pulled, pushed, data.encode()):
        assert [event.message_id for event in chat.events(batch)] == names
        with pytest.raises(PayloadError, match=r"batch of 3 messages. Call events\(\)"):
            chat.event(batch)


@pytest.mark.parametrize("name", [GOOGLE, "googlechat_classic_human_dm"])
@pytest.mark.parametrize(
    "changes", [{}, {"message/threadReply": True, "message/lastUpdateTime": "2026-09-22T00:00:00Z"}]
)
@pytest.mark.parametrize("write", ["to_json", "to_dict"])
@pytest.mark.parametrize("numbers", [True, False])
def test_a_message_as_googles_client_writes_it(name, changes, write, numbers):
    wire = sample(name, changes)
    message = chat_v1.Message.from_json(json.dumps(wire["message"]), ignore_unknown_fields=True)
    for kind, value in [
        (chat_v1.Message, message),
        (chat_v1.MessageCreatedEventData, chat_v1.MessageCreatedEventData(message=message)),
    ]:
        written = getattr(kind, write)(value, use_integers_for_enums=numbers)
        assert read(name, written) == read(name, wire)


def test_a_google_chat_command_is_a_person_speaking():
    name = "googlechat_addon_human_in_thread"
    chat = sample(name)["chat"]
    body = chat.pop("messagePayload")
    assert read(name, {"chat": chat | {"appCommandPayload": body}}) == read(name, sample(name))

    # A quick command has no message, and a message action holds someone else's.
    space = {"space": body["space"]}
    for payload in (
        {"chat": chat | {"appCommandPayload": space}},
        {"chat": chat | {"appCommandPayload": space | {"message": sample(GOOGLE)["message"]}}},
        {"type": "APP_COMMAND"} | chat | space,
    ):
        event = read(name, payload)
        assert (event.author, event.sender) == ("human", chat["user"]["name"])
        assert (event.conversation, event.message_id) == (body["space"]["name"], None)


def test_only_a_given_discord_role_is_a_mention_of_us():
    payload = sample(DISCORD, {"d/mentions": [], "d/mention_roles": ["7"]})
    assert [read(DISCORD, payload, role_ids=[n]).mentioned for n in (7, 8)] == [True, False]


def test_whole_matrix_syncs_and_transactions():
    matrix, room = Matrix(**SAMPLES[MATRIX]["me"]), SAMPLES[MATRIX]["room_id"]
    events = [sample(MATRIX), sample("matrix_reaction")]
    sync = {"rooms": {"join": {room: {"timeline": {"events": events}}}}}
    transaction = {"events": [event | {"room_id": room} for event in events]}
    assert matrix.events(sync) == matrix.events(transaction) == [read(MATRIX, events[0])]
    with pytest.raises(PayloadError, match="room_id is missing"):
        matrix.event(events[0])


async def test_slack_twins_and_retries_cost_one_event_and_are_all_allowed(guard):
    names = [
        SLACK,
        "slack_app_mention_twin_of_same_message",
        "slack_socket_mode_retry_of_same_message",
    ]
    assert all(await one_by_one(guard, [read(name, sample(name)) for name in names]))
    assert [pair.admitted for pair in await guard.pairs()] == [1]


def places(part):
    keys = part if isinstance(part, dict) else range(len(part)) if isinstance(part, list) else ()
    for key in keys:
        yield part, key
        yield from places(part[key])


ODD = [
    None,
    True,
    0,
    -1,
    10**400,
    1.5,
    float("nan"),
    "",
    "x" * 600,
    "\0",
    "\ud800",
    [],
    [1],
    [{}],
    {},
]


@settings(max_examples=1500)
@given(st.sampled_from(list(SAMPLES)), st.data())
def test_a_damaged_payload_gives_an_event_none_or_our_own_error(name, data):
    holder = [sample(name)]
    for _ in range(data.draw(st.integers(1, 3))):
        found = list(places(holder))
        part, key = found[data.draw(st.integers(0, len(found) - 1))]
        if part is not holder and data.draw(st.booleans()):
            del part[key]
        else:
            part[key] = deepcopy(data.draw(st.sampled_from(ODD)))
    try:
        outcome = read(name, holder[0])
    except PayloadError:
        # Hooks then read it leniently, to see who sent it.
        case = SAMPLES[name]
        with suppress(PayloadError):
            list(ADAPTERS[case["channel"]](**case["me"]).messages(holder[0], strict=False))
        return
    assert outcome is None or isinstance(outcome, Event)
