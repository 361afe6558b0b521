"""What the store asks of a database. SQLite and Postgres each supply it.

Everything here blocks, and raises `StoreUnavailable` when the database fails.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any, ClassVar, Self

import sqlalchemy as sa
from msgspec import Struct

from ..core.changes import Changes
from ..core.state import Questions, State
from ..core.text import printable
from ..errors import StoreUnavailable
from .sql import Statement

if TYPE_CHECKING:
    from sqlalchemy.ext.asyncio import AsyncConnection, AsyncEngine

Row = Mapping[str, Any]


class ConnectionLost(StoreUnavailable):
    """The connection was gone before anything was written, so a new one may safely try again."""


class Commit(Struct):
    """What to write, and on what terms where writers can race."""

    changes: Changes
    seconds_left: float
    """Past this, nobody is waiting any more, and nothing may be written."""
    losses: dict[int, int] = {}
    """The groups whose turn it is, and how many races in a row each has lost."""


class Committed(Struct):
    cooldown_ids: dict[int, int] = {}
    """The id of each new suppression, by its key."""
    lost: dict[int, float] = {}
    """The groups that were not written, each with the seconds until its turn to try again."""
    all_lost: bool = False
    """Nothing at all was written, and all may try again at once."""


class Connection(ABC):
    """One connection, for one thread at a time. After a failure it is fit only to be closed."""

    @abstractmethod
    def revision(self) -> str | None:
        """The schema's revision, or None if there is no schema."""

    def prepare(self) -> None:  # noqa: B027
        """Get ready for `transact`, so that no check pays for that."""

    @abstractmethod
    def transact(self, questions: Questions, decide: Callable[[State], Commit]) -> Committed:
        """Load the answers, let `decide` see them, and commit and flush what it gives."""

    @abstractmethod
    def transaction(self, *, write: bool = False) -> AbstractContextManager[None]:
        """One snapshot for several queries or, with `write`, one flushed commit."""

    @abstractmethod
    def run(self, statement: Statement, **parameters: Any) -> Sequence[Row]:
        """Within a transaction: run a statement of fixed shape, and give its rows."""

    @abstractmethod
    def query(self, statement: sa.ClauseElement) -> Sequence[Row]:
        """Within a transaction: run a statement that was built for this one call."""

    @abstractmethod
    def pages(self, query: sa.ClauseElement, size: int) -> Iterator[Sequence[Row]]:
        """Within a transaction: like `query`, for more rows than fit in memory. One at a time."""

    @abstractmethod
    def delete(self, statements: tuple[Statement, ...], **parameters: Any) -> list[int]:
        """Run some deletes as one transaction, and give how many rows each deleted."""

    def interrupt(self) -> None:  # noqa: B027
        """From any thread: give up on the call in flight, if it cannot time out by itself."""

    @abstractmethod
    def close(self) -> None: ...

    def now(self) -> int:
        """Within a transaction: the database's time."""
        return int(self.run(_clock)[0]["now"])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _clock(sql: Any) -> sa.ClauseElement:
    return sa.select(sql.clock().label("now"))


class Database(ABC):
    """Where a database is. Its `str` and `repr` show no password."""

    embedded: ClassVar[bool]
    """Whether it is ours to create and upgrade unless told otherwise."""

    name: str
    schema: str | None = None

    def exists(self) -> bool:
        """False for a file that has not been created yet."""
        return True

    @abstractmethod
    def connect(self, allowance: float, patience: float) -> Connection:
        """Connect within `allowance` seconds. Later calls wait `patience` seconds for a lock."""

    def locked(self, timeout: float) -> AbstractContextManager[None]:
        """Take any lock that must be held round `migrating`.

        It is taken before the event loop starts. Under gevent, a blocking wait within a task would
        let the host's tasks run while ours still counts as the running one, and they would fail.
        """
        return nullcontext()

    @abstractmethod
    def migrating(self, timeout: float) -> AbstractAsyncContextManager["AsyncConnection"]:
        """A transaction for Alembic, during which no other process migrates."""

    @abstractmethod
    def warnings(self, connection: Connection) -> list[str]:
        """What an operator should change about this database."""

    def unavailable(
        self, cause: object, kind: type[StoreUnavailable] = StoreUnavailable
    ) -> StoreUnavailable:
        return kind(printable(f"Cannot use {self}: {cause}"))

    def __repr__(self) -> str:
        return printable(self.name)


def migration_engine(url: str, **options: Any) -> "AsyncEngine":
    from sqlalchemy.ext.asyncio import create_async_engine  # It imports the whole ORM.

    return create_async_engine(url, poolclass=sa.NullPool, **options)
