"""Each plugin in its real gateway, between a fake Telegram and a fake model.

No test waits a while to see that nothing happens. It has a later message from the same sender
answered, and then looks at all that the model was asked.
"""

import time
from contextlib import suppress
from pathlib import Path

from tests.gateways.rig.gateways import Hermes, OpenClaw
from tests.gateways.rig.model import TOKENS
from tests.gateways.rig.programs import wait_until
from tests.gateways.rig.telegram import CHAT, PEER, PERSON, UNFLAGGED_BOT

BUDGET = {"maxEventsPerWindow": 3, "windowSeconds": 3600, "cooldownSeconds": 3600}


def release_as_the_log_says(gateway):
    (command,) = gateway.wait_until(gateway.release_commands, "the warning")
    gateway.shell(command)
    assert gateway.status() == []


def test_a_loop_stops_at_the_budget_until_it_is_released_and_a_person_is_answered(gateway):
    gateway.configure(**BUDGET)
    gateway.start()
    answered = [gateway.answers(PEER) for _ in range(3)]
    gateway.refuses(PEER)
    answered.append(gateway.answers(PERSON))
    gateway.refuses(PEER)

    (suppression,) = gateway.status()
    assert (suppression["reason"], suppression["conversation"]) == ("pair_budget", str(CHAT))
    release_as_the_log_says(gateway)
    answered.append(gateway.answers(PEER))
    assert gateway.model.asked == set(answered)
    assert len(gateway.release_commands()) == 1
    assert [text for text in gateway.telegram.sent if "loopguard" in text] == []


def test_a_loop_is_still_suppressed_after_sigkill_and_a_restart(gateway):
    gateway.configure(**BUDGET)
    gateway.start()
    answered = [gateway.answers(PEER) for _ in range(3)]
    gateway.refuses(PEER)
    gateway.wait_until(gateway.release_commands, "the warning")

    assert len(children_of_the_plugin(gateway)) == (1 if isinstance(gateway, OpenClaw) else 0)
    gateway.kill()
    wait_until(lambda: not children_of_the_plugin(gateway), "the plugin's child to end")
    waiting = gateway.telegram.post(PEER)  # On Hermes, it meets the session's resumed turn.
    gateway.start()
    assert gateway.judged(waiting)["outcome"] == "dropped"
    gateway.refuses(PEER)

    release_as_the_log_says(gateway)
    answered.append(gateway.answers(PEER))
    assert gateway.model.asked == set(answered)


def test_a_burst_during_a_slow_turn_is_held_to_the_budget(gateway):
    gateway.configure(**BUDGET)
    gateway.start()
    gateway.model.awake.clear()
    burst = [gateway.telegram.post(PEER)]
    gateway.wait_until(lambda: gateway.model.asked, "the slow turn to start")
    for _ in range(9):
        burst.append(gateway.telegram.post(PEER))
        if isinstance(gateway, Hermes):  # It joins messages that arrive together into one.
            gateway.judged(burst[-1])
    gateway.wait_until(lambda: not gateway.telegram.updates, "the burst to be fetched")
    gateway.model.awake.set()
    outcomes = [gateway.judged(number)["outcome"] for number in burst]
    assert outcomes == ["admitted"] * 3 + ["dropped"] * 7

    release_as_the_log_says(gateway)
    last = gateway.answers(PEER)
    assert gateway.model.asked <= {*burst[:3], last}


def test_a_token_ceiling_trips_on_what_bots_cost_and_not_on_what_people_do(gateway):
    gateway.configure(ceiling=[{"maxCostPerWindow": 2.5 * TOKENS, "windowSeconds": 3600}])
    gateway.start()
    answered, from_peer = [], []
    for _ in range(3):
        from_peer.append(gateway.answers(PEER, topic=500))
        gateway.wait_until(lambda: gateway.judged(from_peer[-1])["cost"], "the charge")
        answered.append(gateway.answers(PERSON, topic=500))
    gateway.refuses(PEER, topic=600)
    stored = [gateway.judged(number) for number in from_peer]
    assert [(event["thread"], event["cost"]) for event in stored] == [("500", TOKENS)] * 3

    assert [suppression["reason"] for suppression in gateway.status()] == ["ceiling"]
    release_as_the_log_says(gateway)
    answered.append(gateway.answers(PEER, topic=600))
    assert gateway.model.asked == {*answered, *from_peer}


def test_a_bot_that_passes_for_a_person_is_stopped_once_the_running_config_names_it(gateway):
    gateway.configure(maxStreak=2)
    gateway.start()
    answered = [gateway.answers(UNFLAGGED_BOT) for _ in range(3)]

    gateway.configure(maxStreak=2, botSenders=["88*"])
    gateway.wait_until(lambda: "Reloaded the settings" in gateway.log(), "the new settings")
    if isinstance(gateway, OpenClaw):
        published = gateway.home / "loopguard.senders.json"
        gateway.wait_until(lambda: "88*" in published.read_text(), "the child to pass them on")
    answered += [gateway.answers(UNFLAGGED_BOT) for _ in range(2)]
    gateway.refuses(UNFLAGGED_BOT)

    # A person who writes after the trip ends its cooldown. Telegram's times are whole seconds.
    time.sleep(1)
    answered.append(gateway.answers(PERSON))
    answered.append(gateway.answers(UNFLAGGED_BOT))
    assert gateway.model.asked == set(answered)


def test_a_broken_config_and_database_are_reported_and_the_gateway_still_answers(gateway):
    gateway.configure(maxEvents=3)
    (gateway.home / "loopguard.db").write_text("Not a database. " * 100)
    gateway.start()
    gateway.wait_until(lambda: "Did you mean maxEventsPerWindow?" in gateway.log(), "one error")
    gateway.wait_until(lambda: "not a database" in gateway.log(), "the other")
    gateway.answers(PERSON)
    gateway.answers(PEER)


def test_hermes_charges_a_turn_that_interrupts_another_to_its_own_message(install):
    gateway = install(Hermes)
    gateway.start()
    gateway.model.awake.clear()
    first = gateway.telegram.post(PEER)
    gateway.wait_until(lambda: gateway.model.asked, "the slow turn to start")
    second = gateway.telegram.post(PEER)
    gateway.wait_until(lambda: second in gateway.model.asked, "the next turn to start")
    gateway.model.awake.set()
    gateway.answered(second)
    assert [gateway.judged(number)["cost"] for number in (first, second)] == [0, TOKENS]


def children_of_the_plugin(gateway):
    found = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):  # It has just ended.
            if f"--openclaw\0{gateway.home}\0".encode() in path.read_bytes():
                found.append(path.parent.name)
    return found
