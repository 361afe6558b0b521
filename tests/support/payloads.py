"""The sample payloads, and variations of them."""

from copy import deepcopy

from loopguard_db.channels import Discord, Feishu, GoogleChat, Matrix, Slack, Telegram

from .traffic import cases

ADAPTERS = {kind.name: kind for kind in (Discord, Feishu, GoogleChat, Matrix, Slack, Telegram)}
SAMPLES = {case["name"]: case for case in cases("payloads")}
GONE = object()


def changed(payload, changes):
    """A copy with values set, or removed, at paths such as "d/author/id"."""
    payload = deepcopy(payload)
    for path, value in changes.items():
        *parents, last = path.split("/")
        part = payload
        for key in parents:
            part = part[key]
        if value is GONE:
            del part[last]
        else:
            part[last] = value
    return payload


def sample(name, changes=None):
    return changed(SAMPLES[name]["payload"], changes or {})


def read(name, payload, **options):
    """The event that a sample's adapter makes of a payload."""
    case = SAMPLES[name]
    adapter = ADAPTERS[case["channel"]](**case["me"] | options)
    return adapter.event(payload, **({"room_id": case["room_id"]} if "room_id" in case else {}))
