"""Decides how a Postgres connection is protected. It is never weaker than its options ask.

asyncpg reads most of libpq's TLS options itself. It cannot bind a channel or use the system's
root certificates, and it would go on without them, so those demands are met here.
"""

import configparser
import os
import ssl

from ..errors import ConfigError

_VARIABLES = {
    "channel_binding": "PGCHANNELBINDING",
    "gssencmode": "PGGSSENCMODE",
    "require_auth": "PGREQUIREAUTH",
    "requirepeer": "PGREQUIREPEER",
    "ssl_max_protocol_version": "PGSSLMAXPROTOCOLVERSION",
    "ssl_min_protocol_version": "PGSSLMINPROTOCOLVERSION",
    "sslcert": "PGSSLCERT",
    "sslcertmode": "PGSSLCERTMODE",
    "sslcrl": "PGSSLCRL",
    "sslcrldir": "PGSSLCRLDIR",
    "sslkey": "PGSSLKEY",
    "sslmode": "PGSSLMODE",
    "sslnegotiation": "PGSSLNEGOTIATION",
    "sslrootcert": "PGSSLROOTCERT",
}
OPTIONS = {*_VARIABLES, "ssl", "sslaccept", "sslpassword"}
"""The options of a URL that this module reads."""

_VERSIONS = ("TLSv1", "TLSv1.1", "TLSv1.2", "TLSv1.3")
_CHOICES = {
    "channel_binding": ("disable", "prefer", "require"),
    "ssl_max_protocol_version": _VERSIONS,
    "ssl_min_protocol_version": _VERSIONS,
    "sslaccept": ("accept_invalid_certs", "strict"),
    "sslmode": ("disable", "allow", "prefer", "require", "verify-ca", "verify-full"),
    "sslnegotiation": ("postgres", "direct"),
}
# Protections that asyncpg lacks, each with the values that do not demand it.
_LACKING = {
    "gssencmode": ("disable", "prefer"),
    "require_auth": (),
    "requirepeer": (),
    "sslcertmode": ("allow",),
    "sslcrldir": (),
}
_NOT_FOR_ASYNCPG = {"channel_binding", "sslaccept", *_LACKING}
_DEMANDS_FOR_FULL_VERIFICATION = (
    ("sslrootcert", "system"),
    ("channel_binding", "require"),
    ("sslaccept", "strict"),
)
# How other clients spell sslmode's values.
_MODES = {
    "true": "require",
    "1": "require",
    "no-verify": "require",
    "false": "disable",
    "0": "disable",
}


def resolve(options: dict[str, str]) -> tuple[dict[str, str], ssl.SSLContext | None]:
    """Give the options for asyncpg, and a context if it must trust the system's roots.

    Raises `ConfigError` for a bad value, or for a demand that cannot be met.
    """
    options = _inherited(options.get("service")) | _with_one_mode(options)
    _check_values(options)

    # Channel binding proves that nobody sits between us and the server. So does a verified name.
    for key, value in _DEMANDS_FOR_FULL_VERIFICATION:
        if options.get(key) == value:
            if options.get("sslmode") == "disable":
                raise ConfigError(
                    f"{_where(key)} is {value}, which needs TLS, but sslmode is disable."
                )
            options["sslmode"] = "verify-full"

    context = None
    roots = _file(options, "sslrootcert", "root.crt") or "system"
    if options.get("sslmode") == "verify-full" and roots == "system":
        context = _trusting_the_system(options)
    return {key: value for key, value in options.items() if key not in _NOT_FOR_ASYNCPG}, context


def _inherited(service: str | None) -> dict[str, str]:
    """The TLS options that libpq takes from the environment and from a service file."""
    found = {key: os.environ.get(variable) for key, variable in _VARIABLES.items()}
    if service:
        services = configparser.ConfigParser(interpolation=None)
        try:
            services.read(os.environ.get("PGSERVICEFILE") or _home(".pg_service.conf"))
        except (configparser.Error, UnicodeError):
            # Its error would quote the line, which may hold a password.
            raise ConfigError("The Postgres service file cannot be parsed.") from None
        if service in services:
            found |= {key: value for key, value in services[service].items() if key in OPTIONS}
    return _with_one_mode({key: value for key, value in found.items() if value})


def _with_one_mode(options: dict[str, str]) -> dict[str, str]:
    """Put `ssl` and `sslmode` together as one `sslmode`, in libpq's words."""
    options = dict(options)
    written = [options.pop(key).lower() for key in ("ssl", "sslmode") if key in options]
    modes = {_MODES.get(mode, mode.replace("_", "-")) for mode in written}
    if len(modes) > 1:
        raise ConfigError("The database URL has both ssl and sslmode. Keep sslmode alone.")
    if modes:
        options["sslmode"] = modes.pop()
    return options


def _check_values(options: dict[str, str]) -> None:
    for key, choices in _CHOICES.items():
        if key in options and options[key] not in choices:
            raise ConfigError(f"{_where(key)} must be one of {', '.join(choices)}.")
    for key, harmless in _LACKING.items():
        if key in options and options[key] not in harmless:
            raise ConfigError(
                f"{_where(key)} demands a protection that asyncpg cannot provide. "
                "Remove it, and use sslmode=verify-full to authenticate the server."
            )


def _trusting_the_system(options: dict[str, str]) -> ssl.SSLContext:
    """asyncpg ignores its TLS options when it is given a context, so they are applied here."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_default_certs()
    context.set_alpn_protocols(["postgresql"])
    if version := options.get("ssl_min_protocol_version"):
        context.minimum_version = ssl.TLSVersion[version.replace(".", "_")]
    if version := options.get("ssl_max_protocol_version"):
        context.maximum_version = ssl.TLSVersion[version.replace(".", "_")]
    try:
        if revoked := _file(options, "sslcrl", "root.crl"):
            context.load_verify_locations(revoked)
            context.verify_flags |= ssl.VERIFY_CRL_CHECK_CHAIN
        if certificate := _file(options, "sslcert", "postgresql.crt"):
            key = _file(options, "sslkey", "postgresql.key")
            context.load_cert_chain(certificate, key, options.get("sslpassword", ""))
    except OSError as error:
        raise ConfigError(
            f"The database's sslcert, sslkey or sslcrl cannot be loaded: {error}"
        ) from None
    return context


def _file(options: dict[str, str], key: str, default: str) -> str | None:
    """The file that an option names, or else libpq's default for it, if that exists."""
    path = _home(f".postgresql/{default}")
    return options.get(key) or (path if os.access(path, os.F_OK) else None)


def _home(name: str) -> str:
    # Path.home() raises in a container whose user has no home.
    return os.path.expanduser(f"~/{name}")  # noqa: PTH111


def _where(key: str) -> str:
    variable = _VARIABLES.get(key, "")
    return f"{key} in the database URL" + (f" or in {variable}" if variable in os.environ else "")
