"""What a guard logs and counts. It runs in the caller, so a slow handler delays nobody else.

Ids are escaped, in the records' fields too, so that none can forge a line.
"""

import logging
import sys
import time
from functools import cache
from typing import TYPE_CHECKING
from weakref import WeakSet

from .core import verdicts
from .core.events import Event, Reason, Verdict
from .core.requests import Check
from .core.rules import Trip
from .core.text import printable
from .errors import StoreUnavailable

if TYPE_CHECKING:
    from .metrics import Metrics

log = logging.getLogger("loopguard_db")

OUTAGE_INTERVAL = 10.0
MAX_CHANNELS = 1024

# A host that collects metrics has imported this. One that has not pays for no import and no count.
_METRICS_API = "opentelemetry.metrics"

_IDS = ("channel", "scope", "conversation", "sender", "receiver")
_STREAK_REMEDIES = (
    ". If this traffic is wanted, list a feed in exemptSenders or a person in humanSenders, "
    "or raise maxStreak. For loops too slow for a streak, set unattended or a ceiling"
)
_IN_OUTAGE = {
    "allow": "Allowing bots' messages unchecked. %s",
    "refuse": "Refusing bots' messages unchecked. %s",
    "fallback": "Judging bots' messages on a scratch database until the real one is back. %s",
}


class Observer:
    """Is told of all that one guard does, and keeps what would flood a log from doing so."""

    def __init__(self) -> None:
        self._unprotected: set[str] = set()
        self._quiet_until = 0.0
        self._counted: WeakSet[StoreUnavailable] = WeakSet()

    def screened(self, event: Event, verdict: Verdict) -> None:
        """An event got its verdict without the database."""
        if _METRICS_API in sys.modules:
            _metrics().record(event.channel, verdict)
        if log.isEnabledFor(logging.DEBUG):
            fields = _fields(event, verdict)
            message = "%(reason)s: %(sender)s in %(channel)s conversation %(conversation)s"
            log.debug(message, fields, extra=fields)
        if verdict is verdicts.UNIDENTIFIED:
            self._unidentified(event)

    def judged(self, check: Check, verdict: Verdict) -> None:
        """An event got its verdict from the database, or from `on_error`."""
        if _METRICS_API in sys.modules:
            _metrics().record(check.event.channel, verdict, time.monotonic() - check.heard)

    def tripped(self, event: Event, trip: Trip, on_scratch: bool) -> None:
        verdict = trip.verdict
        assert verdict.until is not None
        fields = _fields(event, verdict) | {
            "suppression_id": None if on_scratch else trip.id,
            "until": verdict.until.isoformat(timespec="milliseconds"),
            "new_incident": verdict.new_incident,
            "observed": verdict.observed,
        }
        message = (
            ("In this process alone" if on_scratch else "Suppression %(suppression_id)s")
            + (" (only observed)" if verdict.observed else "")
            + ": %(sender)s tripped the %(reason)s of %(receiver)s "
            + "in %(channel)s conversation %(conversation)s, until %(until)s"
            + (_STREAK_REMEDIES if verdict.reason is Reason.STREAK else "")
        )
        log.warning(message, fields, extra=fields)

    def outage(self, error: StoreUnavailable, on_error: str) -> None:
        """The database failed a call. Under "raise", telling of that is left to the caller."""
        if _METRICS_API in sys.modules:
            # Under "fallback", each check that is kept from the database brings the same error.
            _metrics().record_outage(
                new=error not in self._counted, fallback=on_error == "fallback"
            )
            self._counted.add(error)
        if on_error not in _IN_OUTAGE:
            return
        now = time.monotonic()
        loud = now >= self._quiet_until
        if loud:
            self._quiet_until = now + OUTAGE_INTERVAL
        log.log(logging.WARNING if loud else logging.DEBUG, _IN_OUTAGE[on_error], error)

    def _unidentified(self, event: Event) -> None:
        if event.channel not in self._unprotected and len(self._unprotected) < MAX_CHANNELS:
            self._unprotected.add(event.channel)
            log.warning(
                "An event on %s has no %s. Such events are allowed, so the guard is not "
                "protecting that channel.",
                printable(event.channel),
                " or ".join(name for name in _IDS if not getattr(event, name)),
            )


@cache
def _metrics() -> "Metrics":
    from .metrics import Metrics

    return Metrics()


def _fields(event: Event, verdict: Verdict) -> dict[str, object]:
    ids = {name: printable(getattr(event, name) or "") for name in (*_IDS, "thread")}
    # A log record already has an attribute called thread.
    ids["thread_id"] = ids.pop("thread")
    return {**ids, "reason": verdict.reason.value}
