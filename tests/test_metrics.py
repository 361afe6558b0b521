"""Metrics through the real SDK. A process can set only one provider, so each test has its own."""

import re
from textwrap import dedent

import pytest

from tests.support.processes import run_script
from tests.support.traffic import ROOT

(FROM_THE_DOCS,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/metrics.md").read_text(), re.S)

EXPOSE = f"""
import contextlib, io, logging
from urllib.request import ProxyHandler, build_opener
from prometheus_client.parser import text_string_to_metric_families

logging.disable()
made_early = BlockingLoopGuard(URL, timeout=20)
made_early.check(person())
with contextlib.redirect_stdout(io.StringIO()):
    exec({FROM_THE_DOCS!r})

def scrape():
    with build_opener(ProxyHandler({{}})).open(f"http://127.0.0.1:{{server.server_port}}") as page:
        families = list(text_string_to_metric_families(page.read().decode()))
    say([
        [s.name, {{k: v for k, v in s.labels.items() if not k.startswith("otel_")}}, s.value]
        for family in families for s in family.samples if s.name.startswith("loopguard")
    ])
"""


def scraped(code, database, *args):
    """What Prometheus would get after some code has run, by name and then label values."""
    (samples,) = run_script(f"{EXPOSE}{dedent(code)}\nscrape()", database.url, *args)
    return {
        " ".join([name.removeprefix("loopguard_"), *map(labels.get, sorted(labels))]): value
        for name, labels, value in samples
    }


def test_verdicts_trips_and_durations_reach_prometheus_with_no_id(database):
    code = """
        for event in [bot()] * 22 + [person(channel="slack")]:
            made_early.check(event)

        async def main():
            async with LoopGuard(URL, settings(observeOnly=True), timeout=20) as guard:
                await together(guard, [bot(channel="matrix")] * 21)
            async with Replay() as trial:
                await together(trial, [bot(sent_at=START)] * 30)

        asyncio.run(main())
    """
    found = scraped(code, database)
    assert {name: n for name, n in found.items() if not re.search("_bucket|_sum", name)} == {
        "verdicts_total true discord within_budget": 20,
        "verdicts_total false discord pair_budget": 2,
        "verdicts_total true slack human": 1,
        "verdicts_total true matrix within_budget": 20,
        "verdicts_total true matrix pair_budget": 1,
        "trips_total discord false pair_budget": 1,
        "trips_total matrix true pair_budget": 1,
        "check_duration_seconds_count discord": 22,
        "check_duration_seconds_count matrix": 21,
    }
    assert 0 < found["check_duration_seconds_sum discord"] < 22 * 20
    assert "check_duration_seconds_bucket discord 0.001" in found


@pytest.mark.parametrize(
    ("on_error", "failures", "fallbacks"),
    [("raise", 3, None), ("allow", 3, None), ("fallback", 1, 3)],
)
def test_a_failure_of_the_store_is_counted_once(sqlite, on_error, failures, fallbacks):
    code = """
        import sqlite3

        with BlockingLoopGuard(URL, timeout=1, on_error=ARGS[1]) as guard:
            with contextlib.closing(sqlite3.connect(ARGS[0], isolation_level=None)) as other:
                other.execute("BEGIN IMMEDIATE")
                for _ in range(3):
                    with contextlib.suppress(StoreUnavailable):
                        guard.check(bot())
    """
    found = scraped(f"made_early.close()\n{dedent(code)}", sqlite, sqlite.path, on_error)
    assert (found["store_failures_total"], found.get("fallbacks_total")) == (failures, fallbacks)


def test_a_stream_of_channel_names_makes_few_labels(sqlite):
    found = scraped("for n in range(100): made_early.check(person(channel=n))", sqlite)
    assert (len(found), found["verdicts_total true other human"]) == (65, 36)


def test_a_host_that_has_not_imported_the_api_is_spared_it(sqlite):
    code = """
        import importlib.util

        with BlockingLoopGuard(URL, timeout=20) as guard:
            guard.check(bot())
            guard.check(person())
        say([name for name in sys.modules if name.startswith(("opentel", "loopguard_db.metrics"))])
        say(bool(importlib.util.find_spec("opentelemetry.metrics")))
    """
    assert run_script(code, sqlite.url) == [[], True]
