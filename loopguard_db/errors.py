"""The errors that the library raises. None of them quotes a password, a token or message text."""


class LoopGuardError(Exception):
    """The root of every error of this library, save the `ValueError` of a bad `Event`."""


class ConfigError(LoopGuardError):
    """A setting, a config file, a database URL or an argument is wrong."""


class SchemaError(LoopGuardError):
    """The database's schema is missing, or is not the one that this version works with."""


class StoreUnavailable(LoopGuardError):
    """The database failed, or did not answer in time."""


class PayloadError(LoopGuardError, ValueError):
    """A platform's payload lacks a field that an event needs, or has it in the wrong form."""
