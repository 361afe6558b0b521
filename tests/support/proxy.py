"""A loopback relay in front of Postgres, with which a test adds distance or breaks the network.

It runs in a thread of its own, so it goes on when the test's event loop is blocked.
"""

import asyncio
import threading
import time
from contextlib import contextmanager, suppress


class Relay:
    silent = False
    """Accept connections and bytes, but pass nothing on."""
    on_request = None
    """Called with what a client sends. It may change the relay, or return seconds to stall it."""
    lose_next_reply = False

    def __init__(self, database, round_trip):
        self.database = database
        self.round_trip = round_trip
        self.round_trips = 0
        self._writers = set()

    async def serve(self, from_client, to_client):
        parts = self.database.parts
        self._writers.add(to_client)
        await asyncio.sleep(self.round_trip)  # As the TCP handshake would take.
        from_server, to_server = await asyncio.open_connection(parts.host, parts.port or 5432)
        self._writers.add(to_server)
        asking = False

        def request(data):
            nonlocal asking
            self.round_trips += not asking
            asking = True
            return self.on_request and self.on_request(data)

        def reply(data):
            nonlocal asking
            asking = False
            if self.lose_next_reply:
                self.lose_next_reply = False
                raise ConnectionResetError

        with suppress(asyncio.CancelledError):
            await asyncio.gather(
                self._pump(from_client, to_server, request),
                self._pump(from_server, to_client, reply),
            )

    async def _pump(self, reader, writer, inspect):
        under_way = asyncio.Queue()

        async def deliver():
            while item := await under_way.get():
                await asyncio.sleep(item[0] - time.monotonic())
                writer.write(item[1])
            writer.close()

        delivering = asyncio.create_task(deliver())
        with suppress(ConnectionError):
            while data := await reader.read(2**20):
                stall = inspect(data) or 0
                if not self.silent:
                    under_way.put_nowait((time.monotonic() + self.round_trip / 2 + stall, data))
        under_way.put_nowait(None)
        await delivering

    async def run(self, started):
        self.stop = asyncio.Event()
        self.loop = asyncio.get_running_loop()
        server = await asyncio.start_server(self.serve, "127.0.0.1", 0)
        port = server.sockets[0].getsockname()[1]
        self.url = self.database.at(host="127.0.0.1", port=port, query={"sslmode": "disable"})
        started.set()
        await self.stop.wait()
        server.close()
        for writer in self._writers:
            writer.transport.abort()


@contextmanager
def relayed(database, round_trip=0.0):
    relay, started = Relay(database, round_trip), threading.Event()
    thread = threading.Thread(target=lambda: asyncio.run(relay.run(started)))
    thread.start()
    started.wait()
    try:
        yield relay
    finally:
        relay.loop.call_soon_threadsafe(relay.stop.set)
        thread.join()


def is_commit(data):
    """Whether a client's message is the commit of a batch, which alone carries event rows."""
    return b'"written_ms":' in data
