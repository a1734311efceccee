"""The RPC methods about the Host itself."""

import asyncio
import os
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass
from typing import cast

from runtime_bridge import Caller, Check, RuntimeBridge, protocol
from runtime_bridge.kernel import Scope

from ...build import VERSION, build_id
from ...config.schema import Environment
from ...home import Home
from ...loader.loader import Loader
from ...loader.on_demand import OnDemandEnvironment
from ...turns.table import TurnTable
from ...wire import now
from ..discovery import openrpc_document
from .health import HealthReport

_TICKS_TO_SETTLE = 10
"""A request's task and the deliveries of its events outlast its answer by a few ticks."""


@dataclass(eq=False)
class HostMethods:
    """Reports what the Host is doing, and takes requests to stop it or keep it alive."""

    _home: Home
    _connections: Scope
    _turns: TurnTable
    _loader: Loader
    _on_demand: OnDemandEnvironment | None
    _private: bool
    _problems: Iterable[protocol.ResourceProblem]
    _warnings: Callable[[], list[str]]
    _report: HealthReport
    _request_stop: Callable[[], None]

    def __post_init__(self) -> None:
        self._kernel = self._connections.kernel
        self._build, self._started = build_id(), now()
        self._kept_alive: dict[RuntimeBridge, str] = {}

    @property
    def clients(self) -> int:
        scopes = (held for held in self._connections.stack if isinstance(held, Scope))
        return sum(each.name.startswith("connection:") and not each.closing for each in scopes)

    @property
    def busy(self) -> bool:
        """Whether the Host does or holds something that stopping it would end."""
        by_hand = any(plugin.by_hand for plugin in self._loader.plugins.values())
        return bool(self._turns.running() or self._kept_alive or by_hand)

    def discover(self) -> protocol.ApiDescription:
        """An OpenRPC document of the methods that can be called now."""
        return cast("protocol.ApiDescription", openrpc_document(self._kernel.registry))

    def info(self) -> protocol.HostInfo:
        """Which hostd this is, what it is doing, and what is wrong with its configuration."""
        warnings = self._warnings()  # first, since it reads any edit to the configuration
        return {
            "version": VERSION,
            "build": self._build,
            "pid": os.getpid(),
            "home": str(self._home.path),
            "started": self._started,
            "private": self._private,
            "busy": self.busy,
            "wants_environment": bool(self._on_demand and self._on_demand.missing()),
            "turns": len(self._turns.running()),
            "clients": self.clients,
            "kept_alive_by": sorted([*self._kept_alive.values(), *self._loader.keeping_daemon_up]),
            "warnings": warnings,
            "restart_error": self._report.restart_error,
        }

    def shutdown(self) -> protocol.Empty:
        """Abort the turns, unload the plugins, and exit."""
        self._request_stop()
        return {}

    async def resources(self) -> protocol.Resources:
        """The census: all that the Host owns, depth first, and the latest problems."""
        for _ in range(_TICKS_TO_SETTLE):
            await asyncio.sleep(0)
        counts, items = await self._loader.census()
        return {"counts": counts, "items": items, "problems": list(self._problems)}

    async def doctor(self, env: Environment | None = None) -> protocol.DoctorChecks:
        """What host.health finds, and each plugin's checks of what it depends on."""
        checks = await self._report.problems()
        checks += await self._report.from_hook("hostd_doctor", env=(env := env or dict(os.environ)))
        checks += self._report.secrets_without_value(env)
        checks += await self._report.unmet_requirements()
        return _as_result(dict.fromkeys(checks))

    async def health(self) -> protocol.DoctorChecks:
        """The parts that are broken (`error`) or switched off (`warning`). It starts nothing."""
        return _as_result(await self._report.problems())

    def keep_alive(self, caller: Caller, reason: str) -> protocol.Empty:
        """Keep an on-demand daemon from exiting, for as long as this subscription lasts."""
        subscription = caller.bridge.child("subscription:keep-alive")
        subscription.defer(lambda: self._kept_alive.pop(subscription))
        self._kept_alive[subscription] = reason
        return {}


def _as_result(checks: Iterable[Check]) -> protocol.DoctorChecks:
    return {"checks": [cast("protocol.DoctorCheck", asdict(check)) for check in checks]}
