"""What a person's message does: it restarts the budgets that count how long nobody has spoken."""

from .budgets import Budget, Streak, Unattended
from .changes import EventRow
from .draft import Draft
from .keys import Ids, keys_of
from .requests import Person
from .state import NOTHING, Entry, Value

IN_CONVERSATION = "person"
IN_THREAD = "person in thread"
"""The entries that say when a person last spoke. The top level counts as one more thread."""


def hear(draft: Draft, person: Person) -> None:
    """Nothing is stored where no bot has been heard, unless `unattended` is on."""
    keys, spoke = keys_of(person.ids), person.spoke(draft.state.now, draft.state.moment)
    if not (keys.conversation in draft.values or person.policy.unattended):
        return
    if _is_news(draft, person, spoke, keys.conversation, IN_CONVERSATION):
        spoke_in_conversation(draft, person.ids, spoke)
    if keys.thread in draft.values and _is_news(draft, person, spoke, keys.thread, IN_THREAD):
        spoke_in_thread(draft, person.ids, spoke)


def spoke_in_conversation(draft: Draft, ids: Ids, spoke: int) -> None:
    _restart(draft, ids, spoke, Unattended, keys_of(ids).conversation, IN_CONVERSATION)


def spoke_in_thread(draft: Draft, ids: Ids, spoke: int) -> None:
    _restart(draft, ids, spoke, Streak, keys_of(ids).thread, IN_THREAD)


def log_on_event(conversation: Value, thread: Value, row: EventRow) -> None:
    """Have the first event after a person's message say so, for the sake of replays."""
    if (entry := conversation.get(IN_CONVERSATION)) and entry.unlogged:
        row.spoke_ms, entry.unlogged = entry.at, False
    if (entry := thread.get(IN_THREAD)) and entry.unlogged:
        row.thread_spoke_ms, entry.unlogged = entry.at, False


def _is_news(draft: Draft, person: Person, spoke: int, row: int, name: str) -> bool:
    """An older message changes nothing, and nor does the same one delivered again."""
    before = draft.values.get(row, {}).get(name, NOTHING).at
    if before is None or before > draft.now:  # The clock has stepped back since.
        return True
    return spoke > before or spoke == before != person.sent


def _restart(draft: Draft, ids: Ids, spoke: int, kind: type[Budget], row: int, name: str) -> None:
    value = draft.edit(row, draft.keep_until)
    value[name] = Entry(at=spoke, unlogged=True)
    for entry_name in list(value):
        reason, _, receiver = entry_name.partition(":")
        if reason == kind.reason:
            kind(ids._replace(receiver=receiver), keys_of(ids)).person_spoke(draft, spoke)
