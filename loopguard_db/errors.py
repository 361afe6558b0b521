"""The errors that the library raises. None of them quotes a password, a token or message text."""


class LoopGuardError(Exception):
    """The root of every error of this library, save the `ValueError` of a bad `Event`."""


class ConfigError(LoopGuardError):
    """A setting, a config file, a database URL or an argument is wrong.

    The message says which, and what to change. Trying again will not help.
    """


class SchemaError(LoopGuardError):
    """The database's schema is missing, or is not the one that this version works with.

    Run `loopguard-db migrate`, or upgrade this package if the database is the newer. It is raised
    whatever `on_error` says, since it will not pass by itself as an outage does.
    """


class StoreUnavailable(LoopGuardError):
    """The database failed, or did not answer in time.

    The guard reconnects by itself, so the next call may work. A check that failed in mid-commit
    may have been counted, but checking the same `message_id` again never counts it twice.
    """


class PayloadError(LoopGuardError, ValueError):
    """A platform's payload lacks a field that an event needs, or has it in the wrong form.

    Adapters raise it, and it names the field. Hooks log it instead, so that a change on the
    platform's side cannot cost a person their message.
    """
