"""A guard's figures, through the OpenTelemetry API. docs/metrics.md lists them.

Only `observe.py` imports this, and only once the host has imported that API itself.
"""

from opentelemetry.metrics import get_meter

from .core.events import Verdict

MAX_CHANNELS = 64
"""Further channels are labelled "other", so that a stream of odd names cannot swamp a collector."""

_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10)


class Metrics:
    """The instruments, which all the guards of a process share."""

    def __init__(self) -> None:
        meter = get_meter("loopguard_db")
        self._channels: set[str] = set()
        self._verdicts = meter.create_counter("loopguard.verdicts", "{verdict}", "Verdicts given.")
        self._trips = meter.create_counter("loopguard.trips", "{trip}", "Cooldowns started.")
        self._duration = meter.create_histogram(
            "loopguard.check.duration",
            "s",
            "How long a check that needed the database took to give its verdict.",
            explicit_bucket_boundaries_advisory=_SECONDS,
        )
        self._failures = meter.create_counter(
            "loopguard.store.failures", "{failure}", "Times that the database failed or timed out."
        )
        self._fallbacks = meter.create_counter(
            "loopguard.fallbacks", "{call}", "Calls that went on without the database."
        )

    def record(self, channel: str, verdict: Verdict, seconds: float | None = None) -> None:
        """Count a verdict, and the time that it took if it needed the database."""
        if len(self._channels) < MAX_CHANNELS:
            self._channels.add(channel)
        where = {"channel": channel if channel in self._channels else "other"}
        why = {**where, "reason": verdict.reason.value}
        self._verdicts.add(1, {**why, "allowed": _label(verdict.allowed)})
        if verdict.tripped:
            self._trips.add(1, {**why, "observed": _label(verdict.observed)})
        if seconds is not None:
            self._duration.record(seconds, where)

    def record_outage(self, *, new: bool, fallback: bool) -> None:
        """Count a call that the database failed, or that an earlier failure kept from it."""
        if new:
            self._failures.add(1)
        if fallback:
            self._fallbacks.add(1)


def _label(flag: bool) -> str:
    return "true" if flag else "false"
