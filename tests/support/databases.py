"""A test's own view of a database, through the drivers and not through the library."""

import asyncio
import sqlite3
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, closing, contextmanager

import asyncpg
from sqlalchemy import make_url

from loopguard_db.store import schema
from loopguard_db.store.urls import locate


def in_thread(function, *args):
    """So that a helper which runs an event loop also works within an async test."""
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(function, *args).result()


class Database:
    def migrate(self):
        schema.upgrade(locate(self.url))
        return self

    def value(self, query):
        ((value,),) = self.sql(query)
        return value

    def count(self, table):
        return self.value(f"SELECT count(*) FROM {table}")


class SQLite(Database):
    kind = "sqlite"

    def __init__(self, path):
        self.path = path
        self.url = f"sqlite:///{path}"

    def sql(self, query):
        with closing(sqlite3.connect(self.path, isolation_level=None, timeout=30)) as connection:
            return connection.execute(query).fetchall()

    def script(self, statements):
        with closing(sqlite3.connect(self.path, isolation_level=None)) as connection:
            connection.executescript(statements)

    def relations(self):
        names = "SELECT name FROM sqlite_master WHERE type IN ('table', 'view')"
        return {name for (name,) in self.sql(names)} - {"sqlite_sequence"}

    @asynccontextmanager
    async def transaction(self, *statements):
        with closing(sqlite3.connect(self.path, isolation_level=None)) as connection:
            for statement in statements:
                connection.execute(statement).fetchall()
            yield

    def locked(self):
        return self.transaction("BEGIN IMMEDIATE")


class Postgres(Database):
    kind = "postgres"
    GUARDS = (
        "pg_stat_activity WHERE application_name = 'loopguard-db' AND datname = current_database()"
    )

    def __init__(self, url):
        self.parts = make_url(url).set(drivername="postgresql")
        self.url = self.at()

    def at(self, **changes):
        return self.parts.set(**changes).render_as_string(hide_password=False)

    def sql(self, query):
        async def fetch():
            connection = await asyncpg.connect(self.url)
            try:
                return [tuple(row) for row in await connection.fetch(query)]
            finally:
                await connection.close()

        return in_thread(lambda: asyncio.run(fetch()))

    def relations(self):
        names = "SELECT table_name FROM information_schema.tables WHERE table_schema = 'public'"
        return {name for (name,) in self.sql(names)}

    @asynccontextmanager
    async def transaction(self, *statements):
        connection = await asyncpg.connect(self.url)
        try:
            for statement in statements:
                await connection.execute(statement)
            yield
        finally:
            await connection.close()

    def locked(self):
        return self.transaction("BEGIN", "LOCK loopguard_events, loopguard_states")

    def hang_up_on_guards(self):
        """End their connections, as a restart would, and give how many there were."""
        return len(self.sql(f"SELECT pg_terminate_backend(pid, 5000) FROM {self.GUARDS}"))

    @contextmanager
    def new_database(self, options=""):
        name = f"loopguard_test_{uuid.uuid4().hex}"
        self.sql(f"CREATE DATABASE {name} {options}")
        try:
            yield Postgres(self.at(database=name))
        finally:
            self.sql(f"DROP DATABASE {name} WITH (FORCE)")

    @contextmanager
    def new_role(self):
        """Gives the name of a role that has no grants yet, and this database as that role."""
        role = f"role_{uuid.uuid4().hex}"
        self.sql(f"CREATE ROLE {role} LOGIN PASSWORD '{role}'")
        try:
            yield role, Postgres(self.at(username=role, password=role))
        finally:
            self.sql(f"DROP OWNED BY {role} CASCADE")
            self.sql(f"DROP ROLE {role}")
