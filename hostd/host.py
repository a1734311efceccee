"""The Host: puts the parts together under one root scope, and takes them down in order."""

import asyncio
import os
from collections import deque
from dataclasses import asdict
from typing import Any, Self

import anyio
import structlog

from runtime_bridge import Caller, Check, Event, Problem, RuntimeBridge
from runtime_bridge.kernel import DEADLINE, PluginHost, Scope, detect_strays

from .build import VERSION, build_id
from .config.agents import AgentStore
from .config.credentials import CredentialStore
from .config.store import ConfigStore
from .gate.guard import Guard
from .gate.known_secrets import KnownSecrets
from .home import Home
from .hooks import call_hooks
from .loader.loader import Loader
from .loader.on_demand import OnDemandEnvironment
from .models.routes import provider_keys
from .models.service import ModelService
from .rpc.connection import RpcService
from .rpc.discovery import openrpc_document
from .rpc.dispatch import Dispatcher
from .rpc.http import HttpListener
from .rpc.listener import SocketListener
from .rpc.methods.history import HistoryMethods
from .rpc.methods.policy import PolicyMethods
from .rpc.methods.sessions import SessionMethods
from .rpc.methods.turns import TurnMethods
from .rpc.peers import Peer, refusal_reason
from .sessions.log import now
from .sessions.store import SessionStore
from .turns.settings import Setup

_TICKS_TO_SETTLE = 10
"""A request's task and the deliveries of its events outlast its answer by a few ticks."""


class Host:
    """Make one inside a running event loop, and use it with `async with`."""

    def __init__(
        self,
        home: Home,
        *,
        deadline: float = DEADLINE,
        owns_process: bool = False,
        private: bool = False,
        on_demand: bool = False,
    ) -> None:
        """With `owns_process`, every child of this process counts as the Host's.

        A `private` Host serves one command, so plugins leave background work to the daemon.
        One that was started `on_demand` has only a part of its starter's environment.
        """
        home.create()
        self.home = home
        self.config = ConfigStore(home.config)
        self.stop_requested = asyncio.Event()
        self.problems: deque[Event] = deque(maxlen=100)
        self.kernel = PluginHost(home.plugin_data, self.config.section, self._on_problem, deadline)
        detect_strays(self.kernel.root)
        self.bridge = RuntimeBridge(self.kernel.root)
        self._identity = {"version": VERSION, "build": build_id(), "pid": os.getpid()}
        self._private = private
        self._on_demand = on_demand
        self._environment: OnDemandEnvironment | None = None
        self._started = now()
        self._owns_process = owns_process
        self._kept_alive: dict[RuntimeBridge, str] = {}

    async def __aenter__(self) -> Self:
        try:
            await self._start()
        except BaseException:
            await self.kernel.root.aclose()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def _start(self) -> None:
        root, registry = self.kernel.root, self.kernel.registry
        self.kernel.fork_server.start()
        self.config.serve(root)
        credentials = CredentialStore(self.home.auth, lambda: provider_keys(self.config.current))
        credentials.serve(root)
        models = ModelService(root, self.config, credentials)

        # These close in the opposite order: clients, then sessions, then what both were using.
        self.plugins = root.child("plugins")
        agents = AgentStore(root.child("agents"), self.home.agents)
        self._sessions = root.child("sessions")
        self.connections = root.child("connections")

        secrets = KnownSecrets(self.config, credentials, models.tokens.known)
        sessions = SessionStore(self._sessions, self.home.sessions, secrets.mask_for)
        self.guard = Guard(root, self.home, self.config, models, sessions, secrets)
        self.setup = Setup(
            self.home, registry, self.config, credentials, models, self.guard, sessions, agents
        )
        SessionMethods(self.setup).serve(self.bridge)
        HistoryMethods(self.setup).serve(self.bridge)
        PolicyMethods(self.setup).serve(self.bridge)
        HttpListener(self.connections, self.config, self.home.path)
        self._turns = TurnMethods(self.setup)
        self._turns.serve(self.bridge)

        dispatcher = Dispatcher(registry)
        self.listener = SocketListener(self.connections, dispatcher, self._refusal)
        self.bridge.provide("models", models)
        self.bridge.provide("environments", {})  # in memory only, and outlasts a plugin's reload
        self.bridge.provide("rpc", RpcService(self.connections, dispatcher))
        self.bridge.add_method("rpc.discover", self.discover)
        self.bridge.add_method("host.info", self.info)
        self.bridge.add_method("host.shutdown", self.shutdown)
        self.bridge.add_method("host.resources", self.resources)
        self.bridge.add_method("host.doctor", self.doctor)
        self.bridge.add_method("host.keep_alive", self.keep_alive)

        self.loader = Loader(self.plugins, self.config, self.home.path)
        self.guard.oversee(self.loader)
        if self._on_demand:
            self._environment = OnDemandEnvironment(root, self.setup, self.loader)
        await self.loader.start(self.bridge)
        self.setup.started.set()
        self.guard.retention.start()

    async def listen(self) -> None:
        await self.listener.listen(self.connections.child("socket"), self.home)

    async def aclose(self) -> list[Problem]:
        """End the turns while their callers can still be answered, then close in order."""
        problems = []
        with anyio.CancelScope(shield=True):
            self.kernel.emit({"type": "host.stopping"})
            for turn in self._turns.running():
                turn.cancel(kind="host_stopped")
            await self._turns.cancel_all()
            for scope in (self._sessions, self.connections, self.plugins, self.kernel.root):
                problems += await scope.aclose()
        return problems

    @property
    def clients(self) -> int:
        return sum(held.name.startswith("connection:") for held in self.connections.stack)

    @property
    def busy(self) -> bool:
        """It does or holds something that stopping it would end."""
        by_hand = any(plugin.by_hand for plugin in self.loader.plugins.values())
        return bool(self._turns.running() or self._kept_alive or by_hand)

    def discover(self) -> dict[str, Any]:
        """An OpenRPC document of the methods that can be called now."""
        return openrpc_document(self.kernel.registry)

    def info(self) -> dict[str, Any]:
        """Which hostd this is, what it is doing, and what is wrong with its configuration."""
        self.config.refresh()
        failed = [plugin for plugin in self.loader.plugins.values() if plugin.state == "failed"]
        return self._identity | {
            "home": self.home.path,
            "started": self._started,
            "private": self._private,
            "busy": self.busy,
            "wants_environment": bool(self._environment and self._environment.missing()),
            "turns": len(self._turns.running()),
            "clients": self.clients,
            "kept_alive_by": sorted(self._kept_alive.values()),
            "warnings": [
                *self.config.warnings,
                *self.guard.warnings,
                *(plugin.describe()["reason"] for plugin in failed),
            ],
        }

    def shutdown(self) -> dict[str, Any]:
        """Abort the turns, unload the plugins, and exit."""
        self.stop_requested.set()
        return {}

    async def resources(self) -> dict[str, Any]:
        """The census: all that the Host owns, depth first, and the latest problems."""
        for _ in range(_TICKS_TO_SETTLE):
            await asyncio.sleep(0)
        return self.kernel.census() | {"problems": list(self.problems)}

    async def doctor(self) -> dict[str, list[Event]]:
        """Each plugin's checks of what it depends on."""
        checks: list[Check] = []
        mask = self.guard.secrets.mask()
        for result in await call_hooks(self.kernel.registry, "hostd_doctor", mask):
            failure = result.failure
            checks += [Check(result.owner, "error", failure)] if failure else result.value
        return {"checks": [asdict(check) for check in checks]}

    def keep_alive(self, caller: Caller, reason: str) -> dict[str, Any]:
        """Keep an on-demand daemon from exiting, for as long as this subscription lasts."""
        subscription = caller.bridge.child("subscription:keep-alive")
        subscription.defer(lambda: self._kept_alive.pop(subscription))
        self._kept_alive[subscription] = reason
        return {}

    def _refusal(self, peer: Peer) -> str | None:
        ancestor = os.getpid() if self._owns_process else self.kernel.fork_server.pid
        if reason := refusal_reason(peer, ancestor):
            self.guard.audit.note("refused", {"peer": str(peer), "reason": reason})
        return reason

    def _on_problem(self, scope: Scope, problem: Problem, error: BaseException | None) -> None:
        owner = {"owner": scope.activation.owner, "generation": scope.activation.generation}
        self.problems.append({"time": now(), **owner, **asdict(problem)})
        structlog.get_logger().error(str(problem), scope=scope.path, exc_info=error)
