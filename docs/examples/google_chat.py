"""A Google Chat webhook, as a WSGI app: python google_chat.py users/104400000000000000101 8080

It does not verify Google's bearer token, so it listens on loopback only. Put it behind
something that does.
"""

import json
import sys
from wsgiref.simple_server import make_server

from loopguard_db import BlockingLoopGuard, PayloadError, StoreUnavailable
from loopguard_db.channels import GoogleChat


def webhook(guard, chat):
    def app(environ, start_response):
        body = environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0))
        try:
            # A refused message is acknowledged too, or Google would deliver it again.
            allowed = [event for event in chat.events(body) if guard.check(event)]
            status, reply = "200 OK", {"text": "Noted."} if allowed else {}
        except PayloadError as error:
            status, reply = "400 Bad Request", {"error": str(error)}
        except StoreUnavailable:
            status, reply = "503 Service Unavailable", {}
        start_response(status, [("Content-Type", "application/json")])
        return [json.dumps(reply).encode()]

    return app


if __name__ == "__main__":
    user_id, port = sys.argv[1:]
    with BlockingLoopGuard("loopguard.db") as guard:
        make_server(
            "127.0.0.1", int(port), webhook(guard, GoogleChat(user_id=user_id))
        ).serve_forever()
