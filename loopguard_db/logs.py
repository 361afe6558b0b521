"""What the guard logs. Ids are escaped, in the fields too, so that none can forge a line."""

import logging
import time

from .core.events import Event, Verdict
from .core.text import printable
from .errors import StoreUnavailable
from .rules import Decision

log = logging.getLogger("loopguard_db")

_IDS = ("channel", "scope", "conversation", "sender", "receiver")


def _fields(event: Event, verdict: Verdict) -> dict[str, object]:
    ids = {name: printable(getattr(event, name) or "") for name in _IDS}
    return {**ids, "reason": verdict.reason.value}


def log_trip(event: Event, decision: Decision) -> None:
    cooldown, until = decision.dropped_by, decision.verdict.until
    assert cooldown is not None
    assert until is not None
    fields = _fields(event, decision.verdict)
    fields |= {"suppression_id": cooldown.id, "until": until.isoformat(timespec="milliseconds")}
    log.warning(
        "Suppression %(suppression_id)s: %(sender)s tripped the %(reason)s of %(receiver)s "
        "in %(channel)s conversation %(conversation)s, until %(until)s",
        fields,
        extra=fields,
    )


def log_screened(event: Event, verdict: Verdict) -> None:
    if log.isEnabledFor(logging.DEBUG):
        fields = _fields(event, verdict)
        message = "%(reason)s: %(sender)s in %(channel)s conversation %(conversation)s"
        log.debug(message, fields, extra=fields)


class Warnings:
    """The warnings of one guard that would flood a log if they came with every event."""

    OUTAGE_INTERVAL = 10.0
    MAX_CHANNELS = 1024

    def __init__(self) -> None:
        self._channels: set[str] = set()
        self._quiet_until = 0.0

    def unidentified(self, event: Event) -> None:
        if event.channel not in self._channels and len(self._channels) < self.MAX_CHANNELS:
            self._channels.add(event.channel)
            log.warning(
                "An event on %s has no %s. Such events are allowed, so the guard is not "
                "protecting that channel.",
                printable(event.channel),
                " or ".join(name for name in _IDS if not getattr(event, name)),
            )

    def outage(self, error: StoreUnavailable, allowing: bool) -> None:
        now = time.monotonic()
        loud = now >= self._quiet_until
        if loud:
            self._quiet_until = now + self.OUTAGE_INTERVAL
        log.log(
            logging.WARNING if loud else logging.DEBUG,
            "%s bots' messages unchecked. %s",
            "Allowing" if allowing else "Refusing",
            error,
        )
