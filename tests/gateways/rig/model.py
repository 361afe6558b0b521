"""An OpenAI-compatible model that answers "note-7" with "seen-7", at a fixed cost."""

import json
import re
import threading
from itertools import takewhile

TOKENS = 1000
_USAGE = {"prompt_tokens": TOKENS - 10, "completion_tokens": 10, "total_tokens": TOKENS}


class Model:
    def __init__(self):
        self.asked = set()
        """The id of each message that a turn was run for."""
        self.awake = threading.Event()
        """Clear this, and turns last until it is set again."""
        self.awake.set()

    def answer(self, path, fields):
        if not path.endswith("/chat/completions"):
            return "application/json", json.dumps({"data": [{"id": "fake"}]})
        notes = _new_notes(fields)
        self.asked.update(notes)
        self.awake.wait()
        message = {"role": "assistant", "content": " ".join(f"seen-{n}" for n in notes) or "Hello"}
        reply = {"id": "reply", "created": 0, "model": "fake", "usage": _USAGE}
        choice = {"index": 0, "finish_reason": "stop"}
        if not fields.get("stream"):
            reply |= {"object": "chat.completion", "choices": [choice | {"message": message}]}
            return "application/json", json.dumps(reply)
        reply |= {"object": "chat.completion.chunk", "choices": [choice | {"delta": message}]}
        return "text/event-stream", f"data: {json.dumps(reply)}\n\ndata: [DONE]\n\n"


def _new_notes(request):
    if not request.get("tools"):  # No turn, but a side job such as naming the session.
        return []
    new = takewhile(lambda message: message["role"] == "user", reversed(request["messages"]))
    # OpenClaw adds the chat's history, refused messages and all, as a message of its own.
    texts = [text for text in map(json.dumps, new) if "OPENCLAW_INTERNAL_CONTEXT" not in text]
    return sorted({int(number) for number in re.findall(r"note-(\d+)", "".join(texts))})
