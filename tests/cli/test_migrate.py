from loopguard_db.store import schema
from loopguard_db.store.urls import locate
from tests.support.processes import CLI, on_terminal


def test_migrate_shows_its_progress_on_a_terminal_only(cli, blank):
    schema.upgrade(locate(blank.url), to="0001")
    blank.sql(
        "INSERT INTO loopguard_events (pair_key, seen_ms, written_ms, expires_ms, deliveries, "
        "channel, scope, conversation, sender, receiver) "
        "VALUES (1, 1, 1, 2, 1, 'discord', 'default', 'room', 'otter', 'heron')"
    )
    shown = on_terminal([*CLI, "migrate", "--database", blank.url], {})
    assert "Migrating" in shown
    assert "100%" in shown
    assert cli("migrate", database=blank).stderr == ""
