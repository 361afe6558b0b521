"""Makes verdicts. They are frozen and most are alike, so they are shared."""

from dataclasses import replace
from functools import lru_cache

from .events import Reason, Verdict
from .times import from_optional_ms

HUMAN = Verdict(allowed=True, reason=Reason.HUMAN)
DISABLED = Verdict(allowed=True, reason=Reason.DISABLED)
UNIDENTIFIED = Verdict(allowed=True, reason=Reason.UNIDENTIFIED)
EXEMPT = Verdict(allowed=True, reason=Reason.EXEMPT)
OWN_MESSAGE = Verdict(allowed=False, reason=Reason.OWN_MESSAGE)
BOTS_NOT_ALLOWED = Verdict(allowed=False, reason=Reason.BOTS_NOT_ALLOWED)
NOT_MENTIONED = Verdict(allowed=False, reason=Reason.NOT_MENTIONED)
REPEAT = Verdict(allowed=False, reason=Reason.REPEAT, duplicate=True)


@lru_cache(maxsize=1024)
def admitted(remaining: int) -> Verdict:
    return Verdict(allowed=True, reason=Reason.WITHIN_BUDGET, remaining=remaining)


@lru_cache(maxsize=1024)
def suppressed(reason: Reason, ends_ms: int, duplicate: bool = False) -> Verdict:
    until = from_optional_ms(ends_ms)
    return Verdict(allowed=False, suppressed=True, reason=reason, until=until, duplicate=duplicate)


@lru_cache(maxsize=1024)
def observed(verdict: Verdict) -> Verdict:
    """What `observeOnly` makes of a verdict: of the refusals, only a hold's stands."""
    if verdict.allowed or verdict.reason is Reason.HELD:
        return verdict
    return replace(verdict, allowed=True, suppressed=False, observed=True)
