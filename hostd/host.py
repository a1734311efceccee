"""The Host: builds every part, bottom layer first, and takes them down in order."""

import asyncio
import os
from collections import deque
from contextlib import suppress
from dataclasses import asdict
from typing import Any, Self, TypedDict, cast

import anyio
import structlog

from runtime_bridge import HostError, Problem, RuntimeBridge, protocol
from runtime_bridge.kernel import DEADLINE, PluginHost, Scope, detect_strays

from .audit.host_events import audit_host_events
from .audit.trail import AuditTrail
from .config.agents import AgentStore
from .config.credentials import CredentialStore
from .config.store import ConfigStore
from .gate.approvals import ApprovalQueue
from .gate.authorizer import Authorizer
from .gate.gate import Gate
from .gate.git_watch import GitWatch
from .gate.known_secrets import KnownSecrets
from .gate.limits import LimitsResolver
from .gate.policy_service import PolicyService
from .gate.project_guard import ProjectGuard
from .gate.questions import QuestionQueue
from .gate.sandboxing import Sandboxing
from .gate.session_secrets import SessionSecrets
from .health import Health
from .home import Home
from .loader.admission import Admission
from .loader.lasting import LastingChanges
from .loader.loader import Loader
from .loader.on_demand import OnDemandEnvironment
from .loader.plugin import Isolation
from .loader.recovery import Guard
from .models.known import KnownModels
from .models.routes import provider_keys
from .models.service import ModelService
from .models.tokens import CommandTokens
from .policy.store import PolicyStore, agent_policy_error
from .rpc.connection import RpcService
from .rpc.dispatch import Dispatcher
from .rpc.http import HttpListener
from .rpc.listener import SocketListener
from .rpc.methods.agents import AgentMethods
from .rpc.methods.audit import AuditMethods
from .rpc.methods.client_tools import ClientToolMethods
from .rpc.methods.commands import CommandMethods
from .rpc.methods.config import ConfigMethods
from .rpc.methods.health import HealthReport
from .rpc.methods.history import HistoryMethods
from .rpc.methods.host import HostMethods
from .rpc.methods.models import ModelMethods
from .rpc.methods.modes import ModeMethods
from .rpc.methods.policy import PolicyMethods
from .rpc.methods.restart import RestartMethod, Successor
from .rpc.methods.sessions import SessionMethods
from .rpc.methods.table import method_table
from .rpc.methods.turns import TurnMethods
from .rpc.peers import Peer, refusal_reason
from .sessions.retention import Retention
from .sessions.store import SessionStore
from .translation.codex.copied import with_restrictions
from .turns.budgets import Ledger
from .turns.instructions import Instructions
from .turns.review import Reviews
from .turns.routing import SessionModels
from .turns.runner import TurnRunner
from .turns.settings import SettingsResolver
from .turns.suspension import SuspendedTurn
from .turns.table import TurnTable
from .wire import now

_LAST_ANSWERS_WITHIN = 5.0


class Inheritance(TypedDict, total=False):
    """What a Host leaves to the next one at a restart. It has secrets, so it is never stored."""

    turns: list[SuspendedTurn]
    session_environments: dict[str, dict[str, str]]
    environments: dict[str, Any]
    plugins: dict[str, str | None]
    guards: dict[str, list[Guard]]
    active: list[str]
    """The plugins that ran. If one of them fails now, the start does."""
    import_only: list[str]
    """For a trial: the plugins that hold something exclusive, which the daemon still has."""
    failure: str
    """Why the new build did not start, for the old one that takes its work back."""
    descriptors: dict[str, int]
    """The listening sockets, as `socket` and `http`, and the home's `lock`."""


class Host:
    """One running hostd: a root scope and all the parts under it.

    Make one inside a running event loop, and use it with `async with`.
    """

    def __init__(
        self,
        home: Home,
        *,
        deadline: float = DEADLINE,
        owns_process: bool = False,
        private: bool = False,
        on_demand: bool = False,
        isolation: Isolation = "process",
        find_leaks: bool = False,
        inherited: Inheritance | None = None,
    ) -> None:
        """With `owns_process`, every child of this process counts as the Host's.

        A `private` Host serves one command, so plugins leave background work to the daemon.
        One that was started `on_demand` has only a part of its starter's environment.
        `isolation` is the default for plugins that are not built in. `find_leaks` is for tests: it
        slows each unload, and patches this process to watch the plugins that run in it.
        """
        home.create()
        self.home = home
        self.config = ConfigStore(home.config, with_restrictions)
        self.stop_requested = asyncio.Event()
        self.problems: deque[protocol.ResourceProblem] = deque(maxlen=100)
        self.kernel = PluginHost(home.plugin_data, self.config.section, self._on_problem, deadline)
        if find_leaks:
            detect_strays(self.kernel.root)
        self.bridge = RuntimeBridge(self.kernel.root)
        self.successor: Successor | None = None
        """Set once a restart has suspended the turns. Closing then completes `inheritance`."""
        self.inheritance = Inheritance()
        self._inherited = inherited or Inheritance()
        self._descriptors = self._inherited.get("descriptors", {})
        self._environments = self._inherited.get("environments", {})
        self._socket: Scope | None = None
        self._taken_over = asyncio.Event()
        self._turns = TurnTable()
        self._private = private
        self._isolation = isolation
        self._find_leaks = find_leaks
        self._on_demand = on_demand
        self._owns_process = owns_process

    async def __aenter__(self) -> Self:
        try:
            await self._start()
        except BaseException:
            self._announce_stop()
            await self.kernel.root.aclose()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def _start(self) -> None:
        home, config, bridge = self.home, self.config, self.bridge
        root, registry = self.kernel.root, self.kernel.registry
        self.kernel.fork_server.start()
        config.watch(root)
        plugins_loaded = asyncio.Event()

        # These close in the opposite order: clients, then sessions, then what both were using.
        self.plugins = root.child("plugins")
        agents_scope = root.child("agents")
        self._sessions = root.child("sessions")
        self.connections = root.child("connections")

        # Stores
        credentials = CredentialStore(root, home.auth, lambda: provider_keys(config.current))
        agents = AgentStore(agents_scope, home.agents, agent_policy_error)
        tokens = CommandTokens(root)
        secrets = KnownSecrets(config, credentials, tokens.known)
        self._store = sessions = SessionStore(self._sessions, home, secrets.mask_for)
        sessions.adopt_environments(self._inherited.pop("session_environments", {}))
        # These two need each other: policy changes are audited, and policy names the syslog.
        self._policies = policies = PolicyStore(home, lambda change: audit.note("policy", change))
        audit: AuditTrail = AuditTrail(bridge, home, sessions.mask_of, policies)
        self._audit = audit
        audit_host_events(bridge, audit)
        retention = Retention(bridge, home, policies, audit)
        known = KnownModels(home.known_models, config)
        models = ModelService(root, config, credentials, tokens, policies, audit, known)

        # The gate, and the loader, whose plugins the policy can require
        limits = LimitsResolver(home, config, policies)
        approvals, git_watch = ApprovalQueue(audit), GitWatch(home)
        sandboxing = Sandboxing(registry, home)
        admission = Admission(policies, approvals, git_watch, sessions)
        self.loader = loader = Loader(
            self.plugins,
            config,
            home,
            admission,
            isolation=self._isolation,
            find_leaks=self._find_leaks,
            import_only=self._inherited.get("import_only", ()),
        )
        authorizer = Authorizer(
            registry, policies, approvals, audit, git_watch, sandboxing, loader.is_active
        )
        questions = QuestionQueue()
        session_secrets = SessionSecrets(credentials)
        guard = ProjectGuard(home, authorizer, audit, sandboxing)
        gate = Gate(
            registry, authorizer, audit, git_watch, guard, sandboxing, questions, session_secrets
        )

        # Turns
        turns = self._turns
        settings = SettingsResolver(home, config, credentials, agents, sessions, policies, limits)
        routes = SessionModels(models, sessions, settings, audit.index, plugins_loaded)
        self._runner = runner = TurnRunner(
            registry,
            sessions,
            settings,
            routes,
            Instructions(home, registry, sandboxing),
            gate,
            Ledger(audit, authorizer),
            turns,
            approvals,
            questions,
            plugins_loaded,
        )

        # RPC
        health, on_demand = Health(home), None
        failure = self._inherited.get("failure")
        if self._on_demand:
            on_demand = OnDemandEnvironment(
                root, home, config, credentials, secrets, sessions, loader
            )
        self.status = HostMethods(
            home,
            self.connections,
            turns,
            loader,
            on_demand,
            self._private,
            self.problems,
            self._warnings,
            HealthReport(
                health,
                registry,
                secrets,
                credentials,
                config,
                policies,
                audit,
                agents,
                sessions,
                loader,
                sandboxing,
                failure,
            ),
            self.stop_requested.set,
        )
        self._dispatcher = dispatcher = Dispatcher(registry)
        self._http = HttpListener(self.connections, config, home.http_port)
        if "http" in self._descriptors:
            self._http.inherit(self._descriptors["http"])
        hand_over = self._hand_over if self._owns_process and not self._private else None
        reviews = Reviews(sessions, runner, sandboxing)
        modes = ModeMethods(sessions, runner, reviews)
        session_methods = SessionMethods(sessions, settings, turns)
        methods = method_table(
            agent_options=AgentMethods(registry),
            agents=agents,
            approvals=approvals,
            audit=AuditMethods(audit.log, audit.index),
            client_tools=ClientToolMethods(self.connections, sessions),
            commands=CommandMethods(registry, sessions, session_methods, modes, reviews),
            config=config,
            config_edits=ConfigMethods(config, loader),
            credentials=credentials,
            history=HistoryMethods(sessions, routes, turns, runner),
            host=self.status,
            http=self._http,
            lasting=LastingChanges(self.plugins, loader, config, home),
            loader=loader,
            models=ModelMethods(models, sessions, routes),
            modes=modes,
            on_demand=on_demand,
            policy=PolicyMethods(policies, audit, settings, authorizer, secrets),
            providers=models,
            questions=questions,
            restart=RestartMethod(
                home, turns, approvals, questions, dispatcher, loader, self._on_demand, hand_over
            ),
            retention=retention,
            sessions=session_methods,
            turns=TurnMethods(registry, sessions, runner, turns, gate),
        )
        for name, handler in methods.items():
            bridge.add_method(name, handler)
        self.listener = SocketListener(self.connections, dispatcher, self._refusal)

        # Services for plugins, and then the plugins
        bridge.provide("audit", audit)
        bridge.provide("credentials", credentials)
        bridge.provide("default_environment", lambda: dict(sessions.default_environment))
        bridge.provide("environments", self._environments)  # outlasts reloads, in memory only
        bridge.provide("health", health)
        bridge.provide("models", routes)
        bridge.provide("policy", PolicyService(policies, sessions, limits))
        bridge.provide("rpc", RpcService(self.connections, dispatcher))
        for suspended in self._inherited.pop("turns", []):  # first, or a job would miss its turn
            await runner.resume(suspended, self._taken_over)
        await loader.start(bridge)
        await loader.bring_back(self._inherited.get("plugins", {}))
        loader.keep_gate_closed(self._inherited.get("guards", {}))
        plugins_loaded.set()
        await self._wait_for_plugins(self._inherited.get("active", []), required=not failure)
        retention.start()

    async def _wait_for_plugins(self, names: list[str], *, required: bool) -> None:
        """A turn must not go on without the hooks and tools that it had, even slow ones."""
        for plugin in filter(None, map(self.loader.plugins.get, names)):
            while plugin.state == "loading":
                await anyio.sleep(0.02)
            if required and plugin.state == "failed":
                raise HostError(plugin.describe()["reason"] or f"{plugin.name} failed")

    def resume_turns(self) -> None:
        """Let the inherited turns go on. Until then, closing leaves them as they were."""
        self._taken_over.set()

    async def listen(self) -> None:
        """Start accepting clients on the home's socket, in place of any earlier one."""
        if self._socket:
            await self._socket.aclose()
        self._socket = self.connections.child("socket")
        await self.listener.listen(self._socket, self.home, self._descriptors.pop("socket", None))

    async def aclose(self) -> list[Problem]:
        """End the turns while their callers can still be answered, then close in order."""
        problems = []
        with anyio.CancelScope(shield=True):
            if self._announce_stop():
                await self._let_clients_go()
            else:
                await self._turns.cancel_all(kind="host_stopped")
            for scope in (self._sessions, self.connections, self.plugins, self.kernel.root):
                problems += await scope.aclose()
        if self.successor:
            self.inheritance["session_environments"] = self._store.environments()
            self.inheritance["environments"] = self._environments
        return problems

    def _announce_stop(self) -> bool:
        """Return whether the work goes on elsewhere: in a successor, or back in the standby."""
        restarting = bool(self.successor or (self._inherited and not self._taken_over.is_set()))
        self.kernel.emit(protocol.HostStopping(type="host.stopping", restarting=restarting))
        if restarting:
            self._turns.suspend_all()
        return restarting

    def _hand_over(self, successor: Successor) -> int:
        """Suspend the turns and take no more requests. There is no way back from here."""
        if self.stop_requested.is_set():
            raise HostError("The daemon is stopping.", kind="scope_closed")
        sockets = {"socket": self.listener.hand_over(self.home), "http": self._http.hand_over()}
        self.inheritance = Inheritance(
            turns=self._runner.suspend_all(),
            plugins=self.loader.by_hand(),
            guards=self.loader.guards(),
            active=list(filter(self.loader.is_active, self.loader.plugins)),
            descriptors={name: each for name, each in sockets.items() if each is not None},
        )
        self.successor, self._dispatcher.restarting = successor, True
        self.stop_requested.set()
        return len(self.inheritance["turns"])

    async def _let_clients_go(self) -> None:
        """Answer the open requests, and hang up before any client sees its session close."""
        if self._socket:
            await self._socket.aclose()
        for turn in self._turns.running():
            with suppress(HostError):
                await turn.result()
        with anyio.move_on_after(_LAST_ANSWERS_WITHIN):
            while self._dispatcher.running or self._http.open_requests:
                await anyio.sleep(0.01)
        await self.connections.aclose()

    def _warnings(self) -> list[str]:
        self.config.refresh()
        parts = self.config, self._policies, self._audit, self.loader
        return [warning for part in parts for warning in part.warnings]

    def _refusal(self, peer: Peer) -> str | None:
        ancestor = os.getpid() if self._owns_process else self.kernel.fork_server.pid
        if reason := refusal_reason(peer, ancestor):
            self._audit.note("refused", {"peer": str(peer), "reason": reason})
        return reason

    def _on_problem(self, scope: Scope, problem: Problem, error: BaseException | None) -> None:
        owner = {"owner": scope.activation.owner, "generation": scope.activation.generation}
        fields = {"time": now(), **owner, **asdict(problem)}
        self.problems.append(cast("protocol.ResourceProblem", fields))
        structlog.get_logger().error(str(problem), scope=scope.path, exc_info=error)
