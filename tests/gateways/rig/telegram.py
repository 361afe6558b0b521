"""As much of Telegram's Bot API as a gateway needs to receive and answer in one group."""

import itertools
import json
import threading
import time

CHAT = -1001
US = {"id": 7000, "is_bot": True, "first_name": "Otter", "username": "otter_bot"}
PEER = {"id": 7001, "is_bot": True, "first_name": "Heron", "username": "heron_bot"}
PERSON = {"id": 7002, "is_bot": False, "first_name": "Person"}
UNFLAGGED_BOT = {"id": 8801, "is_bot": False, "first_name": "Mink"}
TOKEN = f"{US['id']}:made-up-token-for-the-fake-api"


class Telegram:
    def __init__(self):
        self.sent = []
        """What the gateway posted, as text."""
        self.polls = 0
        self.updates = []
        """What the gateway has yet to acknowledge."""
        self._ids = itertools.count(1)
        self._changed = threading.Condition()

    def post(self, sender, topic=None):
        """Post a message whose text names its own id, and give that id."""
        with self._changed:
            message = self._message(sender, "", topic)
            number = message["message_id"]
            message["text"] = f"note-{number}"
            self.updates.append({"update_id": number, "message": message})
            self._changed.notify_all()
        return number

    def answer(self, path, fields):
        match path.partition("?")[0].rpartition("/")[2]:
            case "getMe":
                result = US | {"can_join_groups": True, "can_read_all_group_messages": True}
            case "getUpdates":
                result = self._poll(int(fields.get("offset", 0)))
            case "sendMessage" | "editMessageText":
                self.sent.append(fields["text"].replace("\\", ""))
                result = self._message(US, fields["text"], fields.get("message_thread_id"))
            case "getWebhookInfo":
                result = {"url": "", "has_custom_certificate": False, "pending_update_count": 0}
            case "getMyCommands":
                result = []
            case _:
                result = True
        return "application/json", json.dumps({"ok": True, "result": result})

    def _poll(self, offset):
        with self._changed:
            self.polls += 1
            self.updates = [update for update in self.updates if update["update_id"] >= offset]
            self._changed.wait_for(lambda: self.updates, timeout=1)
            return list(self.updates)

    def _message(self, sender, text, topic):
        message = {
            "message_id": next(self._ids),
            "date": int(time.time()),
            "chat": {"id": CHAT, "type": "supergroup", "title": "Pond"},
            "from": sender,
            "text": text,
        }
        if topic:
            message["chat"]["is_forum"] = True
            message |= {"message_thread_id": int(topic), "is_topic_message": True}
        return message
