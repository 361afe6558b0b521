import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from loopguard_db.core.senders import Senders, matches_everyone


@pytest.mark.parametrize(
    ("entry", "sender", "matches"),
    [
        ("@bridge_*:example.org", "@bridge_12:example.org", True),
        ("@bridge_*:example.org", "@bridge_:example.org", True),
        ("@bridge_*:example.org", "@bridge_12:example.org.uk", False),
        ("@bridge_*:example.org", "@bridge_12:exampleXorg", False),
        ("@bridge_*:example.org", "@Bridge_12:example.org", False),
        ("ab*ba", "aba", False),
        ("[ab]?*", "a1", False),
        ("[ab]?*", "[ab]?1", True),
        ("a*", None, False),
    ],
)
def test_a_star_stands_for_any_run_and_nothing_else_is_special(entry, sender, matches):
    assert (sender in Senders([entry])) == matches


@given(st.text("ab*", min_size=1, max_size=6), st.text("ab", min_size=1, max_size=8))
def test_a_pattern_matches_as_a_regular_expression_would(entry, sender):
    assert (sender in Senders([entry])) == bool(re.fullmatch(entry.replace("*", ".*"), sender))


def test_only_a_whole_id_names_a_sender():
    senders = Senders(["otter", "mink*"])
    assert [senders.names(sender) for sender in ("otter", "mink1")] == [True, False]


def test_only_stars_alone_match_everyone():
    assert [e for e in ("*", " ** ", "a*", "*:x", "") if matches_everyone(e)] == ["*", " ** "]
