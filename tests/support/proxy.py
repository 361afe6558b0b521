"""A loopback relay in front of Postgres, with which a test breaks the network."""

import asyncio
from contextlib import asynccontextmanager, suppress


class Relay:
    silent = False
    """Accept connections and bytes, but pass nothing on."""
    lose_next_commit_reply = False

    def __init__(self, database):
        self.database = database
        self.tasks = set()
        self.sent = []

    async def serve(self, from_client, to_client):
        self.tasks.add(asyncio.current_task())
        parts = self.database.parts
        from_server, to_server = await asyncio.open_connection(parts.host, parts.port or 5432)

        async def pump(reader, writer):
            with suppress(ConnectionError):
                while data := await reader.read(65536):
                    if self.lose_next_commit_reply and reader is from_server and b"COMMIT" in data:
                        self.lose_next_commit_reply = False
                        break
                    if reader is from_client:
                        self.sent.append(data)
                    if not self.silent:
                        writer.write(data)
            to_client.close()
            to_server.close()

        await asyncio.gather(pump(from_client, to_server), pump(from_server, to_client))


@asynccontextmanager
async def relayed(database):
    relay = Relay(database)
    async with await asyncio.start_server(relay.serve, "127.0.0.1", 0) as server:
        port = server.sockets[0].getsockname()[1]
        relay.url = database.at(host="127.0.0.1", port=port, query={"sslmode": "disable"})
        yield relay
        await asyncio.gather(*relay.tasks)
