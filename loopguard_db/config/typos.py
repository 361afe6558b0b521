"""Tells a misspelt name in a config from one that the operator chose on purpose."""

import re
from collections.abc import Iterable

CHANNELS = ("discord", "feishu", "googlechat", "matrix", "slack", "telegram")
"""The channels that our adapters name."""

# Other channels of OpenClaw's. Short names, such as line and irc, are one slip from too many words.
_OTHER_CHANNELS = ("bluebubbles", "clickclack", "imessage", "mattermost", "msteams", "whatsapp")
_KNOWN = ("defaults", *CHANNELS, *_OTHER_CHANNELS)


def intended_channel(name: str) -> str | None:
    """The channel, or `defaults`, that a key of `channels` was surely meant to be."""
    return "defaults" if name == "*" else intended(name, _KNOWN)


def intended(written: str, names: Iterable[str]) -> str | None:
    """The name that differs from this one only in case, punctuation and one slip of the finger.

    A name with something added on purpose, such as `slack2` or `slack-b`, is no slip.
    """
    letters = re.sub(r"[\W_]", "", written.lower())
    for name in names:
        extended = re.fullmatch(rf"{name}(\d|[\W_]+\w)|(\d|\w[\W_]+){name}", written.lower())
        if written != name and not extended and _within_one_slip(letters, name):
            return name
    return None


def _within_one_slip(a: str, b: str) -> bool:
    """Whether at most one letter is added, dropped, wrong, or swapped with the next."""
    while a and b and a[0] == b[0]:
        a, b = a[1:], b[1:]
    swapped = a[1:2] + a[:1] + a[2:]
    return a[1:] == b or a == b[1:] or a[1:] == b[1:] or swapped == b
