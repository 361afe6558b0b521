"""Hermes: the plugin that `plugins.enabled: [loopguard]` loads. This file wires it in.

Hermes has a hook for incoming messages, but one that arrives during a turn skips it, as does one
that meets a session resumed after a restart. So two methods of its adapters are wrapped as well.
"""

import logging
from collections.abc import Awaitable, Callable
from functools import cached_property, wraps
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .plugin import Plugin

# Hermes puts only some loggers in gateway.log, and these are among them.
log = logging.getLogger("hermes_plugins.loopguard")

_TESTED_VERSION = "0.19.0"
_UNGUARDED = "Some or all messages from bots are NOT GUARDED, so a loop can run."
_UNCHARGED = "Some turns' tokens are not charged, so a cost ceiling can be passed."

_BusyHandler = Callable[..., Awaitable[bool]]

_wiring: "_Wiring | None" = None


def register(ctx: Any) -> None:
    """Called by Hermes. Whatever this version of it lacks is logged as an error."""
    global _wiring
    # A running Hermes may load its plugins again. It then forgets the hooks, but not the wrappers.
    if _wiring is None:
        _wiring = _Wiring(ctx.profile_name)
        _wrap("set_busy_session_handler", _wiring.guard_busy_sessions, _UNGUARDED)
        _wrap("get_pending_message", _wiring.follow_queued_turns, _UNCHARGED)
    _hook(ctx, "pre_gateway_dispatch", _wiring.before_dispatch, _UNGUARDED)
    _hook(ctx, "post_api_request", _wiring.after_request, _UNCHARGED)


class _Wiring:
    """The functions that Hermes calls."""

    def __init__(self, profile: str) -> None:
        self._profile = profile
        self._home = import_module("hermes_constants").get_hermes_home()
        self._in_gateway = False

    @cached_property
    def _plugin(self) -> "Plugin | None":
        """Made late, since every `hermes` command loads plugins and only the gateway needs one."""
        self._in_gateway = True
        try:
            from .plugin import Plugin

            return Plugin(self._home, self._profile, log)
        except Exception:
            log.exception("loopguard could not start. %s", _UNGUARDED)
            return None

    def before_dispatch(self, event: Any, gateway: Any = None, **_: Any) -> dict[str, str] | None:
        if not self._in_gateway:
            _report_missing("a call of set_busy_session_handler at start-up", _UNGUARDED)
        if self._plugin and self._plugin.refuses(event, gateway):
            return {"action": "skip", "reason": "loopguard"}
        return None

    def after_request(self, usage: dict[str, Any] | None = None, **_: Any) -> None:
        if usage and self._in_gateway and self._plugin:
            self._plugin.charge_turn(usage["total_tokens"])

    def guard_busy_sessions(self, set_handler: Callable[..., None]) -> Callable[..., None]:
        def set_guarded_handler(adapter: Any, handler: _BusyHandler | None) -> None:
            plugin = self._plugin  # The gateway is starting, so what is broken is reported now.

            async def guarded(message: Any, *args: Any, **kwargs: Any) -> bool:
                runner = getattr(adapter, "gateway_runner", None)
                if plugin and plugin.refuses(message, runner, adapter):
                    return True
                return bool(handler and await handler(message, *args, **kwargs))

            set_handler(adapter, guarded)

        return set_guarded_handler

    def follow_queued_turns(self, get_pending: Callable[..., Any]) -> Callable[..., Any]:
        def get_and_start_turn(adapter: Any, *args: Any, **kwargs: Any) -> Any:
            message = get_pending(adapter, *args, **kwargs)
            if message is not None and self._plugin:
                self._plugin.start_queued_turn(message, adapter)
            return message

        return get_and_start_turn


def _hook(ctx: Any, name: str, callback: Callable[..., Any], loss: str) -> None:
    if name in getattr(import_module("hermes_cli.plugins"), "VALID_HOOKS", [name]):
        ctx.register_hook(name, callback)
    else:
        _report_missing(f"the hook {name}", loss)


def _wrap(name: str, wrapper: Callable[[Any], Callable[..., Any]], loss: str) -> None:
    try:
        adapter = import_module("gateway.platforms.base").BasePlatformAdapter
        method = getattr(adapter, name)
    except (ImportError, AttributeError):
        _report_missing(f"BasePlatformAdapter.{name}", loss)
    else:
        setattr(adapter, name, wraps(method)(wrapper(method)))


def _report_missing(what: str, loss: str) -> None:
    log.error(
        "This Hermes lacks %s. %s Upgrade loopguard-db, or go back to Hermes %s.",
        what,
        loss,
        _TESTED_VERSION,
    )
