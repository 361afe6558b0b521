from dataclasses import FrozenInstanceError
from datetime import datetime

import pytest

from loopguard_db import Event, Reason, Verdict
from tests.support.traffic import FIELDS, bot


def test_an_int_equals_its_decimal_string():
    assert bot(7, conversation=-100, sender=2**70) == bot(
        "7", conversation="-100", sender=str(2**70)
    )


def test_scope_is_the_account_trimmed_and_in_lower_case_unless_given():
    assert [bot().scope, bot(account=" Work ").scope] == ["default", "work"]
    assert bot(account="Work", scope=" Team").scope == " Team"


@pytest.mark.parametrize("blank", ["", " \t"])
def test_a_blank_message_id_is_none(blank):
    assert bot(blank).message_id is None


@pytest.mark.parametrize("field", ["channel", "conversation", "sender", "scope", "message_id"])
@pytest.mark.parametrize("value", ["secret" * 86, "secret\0", "secret\ud800", 1.5, True, b"secret"])
def test_a_bad_id_is_named_and_not_quoted(field, value):
    with pytest.raises(ValueError, match=field) as caught:
        bot(**{field: value})
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("author", "robot"),
        ("channel", ""),
        ("sent_at", datetime(2026, 1, 1)),  # noqa: DTZ001
        ("aliases", "#general"),
        ("text", "hello"),
    ],
)
def test_a_bad_field_is_named(field, value):
    with pytest.raises(ValueError, match=field):
        bot(**{field: value})


def test_author_has_no_default():
    with pytest.raises(ValueError, match="author"):
        Event(**FIELDS)


def test_events_and_verdicts_are_frozen_and_a_verdict_is_true_when_allowed():
    refused = Verdict(allowed=False, reason=Reason.REPEAT)
    with pytest.raises(FrozenInstanceError):
        refused.allowed = True
    with pytest.raises(FrozenInstanceError):
        bot().sender = "other"
    assert not refused
    assert Verdict(allowed=True, reason=Reason.HUMAN)
