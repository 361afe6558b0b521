"""Copies one database into another, of either kind."""

from collections.abc import Sequence

import sqlalchemy as sa

from .. import runtime
from ..errors import ConfigError
from . import schema
from .connection import Connection, Database, Row
from .tables import cooldowns, counts, events, states

TABLES = (cooldowns, states, counts, events)
PAGE = 10_000

_sqlite_sequence = sa.table("sqlite_sequence", sa.column("name"), sa.column("seq"))


def copy(source: Database, target: Database, progress: schema.Progress) -> dict[sa.Table, int]:
    """Copy one snapshot of `source`, and give how many rows each table had. It blocks.

    The target is migrated and filled in one transaction, so a failure leaves it as it was.
    Raises `ConfigError` if it is the source, or has data.
    """
    if target.name == source.name:
        raise ConfigError(f"{target} is the database to copy from. Give --to another one.")

    def fill(into: sa.Connection) -> None:
        _refuse_data(target, into)  # Before migrating it, which could take a while.
        schema.upgrade_within(into)
        if target.embedded:
            into.exec_driver_sql("PRAGMA cache_size = -131072")  # The indexes fill in no order.
        else:
            names = ", ".join(table.name for table in TABLES)
            into.exec_driver_sql(f"LOCK TABLE {names} IN EXCLUSIVE MODE")
            _refuse_data(target, into)  # A gateway may have written just before the lock.
        done = 0
        for table in TABLES:
            for rows in reader.pages(sa.select(table).order_by(*table.primary_key), PAGE):
                _insert(target, into, table, rows)
                done += len(rows)
                progress(done, sum(sizes.values()))
        for table, last in last_ids.items():
            _set_last_id(target, into, table, last)

    with schema.connect_as_operator(source) as reader, reader.transaction():
        sizes = {table: _size(reader, table) for table in TABLES}
        last_ids = _last_ids(source, reader)
        with runtime.migration_lock:
            schema.run_locked(target, fill)
    return sizes


def _refuse_data(target: Database, into: sa.Connection) -> None:
    for table in TABLES:
        if sa.inspect(into).has_table(table.name) and into.scalar(_any_row(table)):
            raise ConfigError(
                f"{target} already has data, in {table.name}, so nothing was copied. "
                "Give --to an empty database."
            )


def _any_row(table: sa.Table) -> sa.Select[int]:
    return sa.select(sa.literal(1)).select_from(table).limit(1)


def _size(reader: Connection, table: sa.Table) -> int:
    return int(reader.query(sa.select(sa.func.count().label("size")).select_from(table))[0]["size"])


def _insert(target: Database, into: sa.Connection, table: sa.Table, rows: Sequence[Row]) -> None:
    """Through the drivers' own bulk calls, which are many times faster than `Table.insert`."""
    columns, values = table.c.keys(), [tuple(row) for row in rows]
    if target.embedded:
        into.exec_driver_sql(str(table.insert().compile(into)), values)
    else:
        into.connection.dbapi_connection.run_async(  # type: ignore[union-attr]
            lambda raw: raw.copy_records_to_table(table.name, records=values, columns=columns)
        )


def _last_ids(source: Database, reader: Connection) -> dict[sa.Table, int]:
    """The highest id that each table has given out, even if that row has been pruned."""
    last = {}
    for table in (cooldowns, counts, events):
        queries = [sa.select(sa.func.max(table.c.id).label("id"))]
        if source.embedded:
            c = _sqlite_sequence.c
            queries.append(sa.select(c.seq.label("id")).where(c.name == table.name))
        else:
            columns = sa.Column("last_value", sa.BigInteger), sa.Column("is_called", sa.Boolean)
            c = sa.Table(f"{table.name}_id_seq", sa.MetaData(), *columns).c
            queries.append(sa.select(c.last_value.label("id")).where(c.is_called))
        if ids := [row["id"] for query in queries for row in reader.query(query) if row["id"]]:
            last[table] = max(ids)
    return last


def _set_last_id(target: Database, into: sa.Connection, table: sa.Table, last: int) -> None:
    if not target.embedded:
        sequence = sa.func.pg_get_serial_sequence(table.name, "id")
        into.execute(sa.select(sa.func.setval(sequence, sa.literal(last, sa.BigInteger))))
    elif table is cooldowns:  # SQLite goes on from the highest id in the other tables.
        into.execute(_sqlite_sequence.delete().where(_sqlite_sequence.c.name == table.name))
        into.execute(_sqlite_sequence.insert().values(name=table.name, seq=last))
