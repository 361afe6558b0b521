"""The rules again, as plainly as they can be put: lists, brute force, and no library code."""

from types import SimpleNamespace

NEVER = float("inf")


class Model:
    def __init__(self):
        self.seen = {}
        self.pairs = {}
        self.turns = {}
        self.spoke = {}
        self.suppressions = []

    def suppress(self, reason, key, now, ends):
        new = SimpleNamespace(reason=reason, key=key, started=now, ends=ends, over=False, dropped=0)
        self.suppressions.append(new)
        return new

    def running(self, now):
        return [s for s in self.suppressions if s.ends > now and not s.over]

    def release(self, suppression):
        suppression.over = True
        if suppression.reason == "unattended_budget":
            self.turns[suppression.key] = []

    def person(self, room, sent, now, rules):
        spoke = now if sent is None else min(sent, now)
        before = self.spoke.get(room, -NEVER)
        if not rules["unattended"] or spoke < before or sent == spoke == before:
            return
        self.spoke[room] = spoke
        for key, times in self.turns.items():
            if key[0] == room:
                times[:] = [time for time in times if time > spoke]
        for s in self.running(now):
            if s.reason == "unattended_budget" and s.key[0] == room and s.started <= spoke:
                s.over = True

    def bot(self, room, sender, receiver, message_id, edit, sent, now, rules):
        """Gives (reason, until, tripped, duplicate, remaining)."""
        pair, turn = (room, frozenset((sender, receiver))), (room, receiver)
        exempt = sender in rules["exemptSenders"]
        scope, conversation = room
        held = [(conversation, s, p) for s in (None, scope) for p in (None, pair[1])]
        keys = held + ([] if exempt else [pair, turn] if rules["unattended"] else [pair])
        binding = [s for s in self.running(now) if s.key in keys]
        rank = ["held", "pair_budget", "unattended_budget"].index
        last = max(binding, key=lambda s: (s.ends, -rank(s.reason)), default=None)
        passed = "exempt" if exempt else "within_budget"

        message = (room, sender, receiver, message_id or object())
        if message in self.seen:
            if last:
                return last.reason, last.ends, False, True, None
            if edit or self.seen[message] in (0, 10):
                return "repeat", None, False, True, None
            self.seen[message] += 1
            return passed, None, False, True, None

        self.seen[message] = 0
        if last:
            last.dropped += 1
            return last.reason, last.ends, False, False, None
        if exempt:
            self.seen[message] = 1
            return passed, None, False, False, None

        written, window = now if sent is None else min(sent, now), rules["windowSeconds"] * 1000
        times = [*self.pairs.get(pair, []), written]
        starts = [start for start in times if start <= written < start + window]
        fullest = max(sum(start <= time < start + window for time in times) for start in starts)
        left = [rules["maxEventsPerWindow"] - fullest]
        if left[0] < 0:
            self.pairs[pair] = []
            return self._trip("pair_budget", pair, now, rules["cooldownSeconds"])

        for limit in sorted(rules["unattended"], key=lambda limit: -limit["windowSeconds"]):
            seconds = limit["windowSeconds"]
            used = sum(time > now - seconds * 1000 for time in self.turns.get(turn, []))
            left.append(limit["maxEventsPerWindow"] - used - 1)
            if left[-1] < 0:
                return self._trip("unattended_budget", turn, now, seconds)

        self.seen[message], self.pairs[pair] = 1, times
        if rules["unattended"]:
            self.turns.setdefault(turn, []).append(now)
        return passed, None, False, False, min(left)

    def _trip(self, reason, key, now, seconds):
        new = self.suppress(reason, key, now, now + seconds * 1000)
        new.dropped = 1
        return reason, new.ends, True, False, None
