"""Puts the gate together with its policy, secrets and audit record, and plugs it into the Host."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

from runtime_bridge import (
    Event,
    HostError,
    Limits,
    ModelRequest,
    ModelRoute,
    RuntimeBridge,
    SandboxMode,
    repository_root,
)
from runtime_bridge.kernel import Scope

from ..audit.trail import AuditTrail
from ..config.schema import DEFAULT_RUNTIME
from ..config.store import ConfigStore
from ..home import Home
from ..loader.loader import Loader
from ..loader.sources import PathSource, Source
from ..models.service import ModelService
from ..policy import admin_limits
from ..policy.actions import forbidden_paths
from ..policy.layers import Rulebook
from ..policy.store import PolicyStore
from ..rpc.methods.audit import AuditMethods
from ..sessions.masking import Mask
from ..sessions.retention import Retention
from ..sessions.store import SessionStore
from .approvals import Approvals
from .authorizer import Judge
from .budgets import Ledger, Meter
from .call_environment import Terms
from .gate import Gate
from .git_watch import Watch
from .known_secrets import KnownSecrets
from .limits import session_limits
from .policy_service import PolicyService

# The Host's events that are audited, with the kind of record that each becomes.
_AUDITED = {
    "session.created": "session",
    "session.updated": "session",
    "session.deleted": "session",
    "plugin.changed": "plugin",
    "config.changed": "setting",
    "credentials.changed": "setting",
    "agent.changed": "setting",
}


class Guard:
    def __init__(
        self,
        scope: Scope,
        home: Home,
        config: ConfigStore,
        models: ModelService,
        sessions: SessionStore,
        secrets: KnownSecrets,
    ) -> None:
        bridge, registry = RuntimeBridge(scope), scope.kernel.registry
        self._home = home
        self._config = config
        self._sessions = sessions
        self.policy = PolicyStore(home)
        self.secrets = secrets
        self.audit = AuditTrail(bridge, home.audit, self._mask_of, self.policy.syslog_addresses)
        self._watch = Watch(home)
        self._ledger = Ledger(self.audit)
        self._approvals = Approvals(bridge, self.audit)
        self.judge = Judge(registry, self.policy, self._approvals, self.audit, self._watch)
        self.gate = Gate(registry, config, self.judge)
        self.retention = Retention(bridge, home, self.policy, self.audit)

        self.policy.on_change = lambda fields: self.audit.note("policy", fields)
        models.admit = self._admit_route
        models.before_request = self._record_request
        bridge.provide("audit", self.audit)
        bridge.provide("policy", PolicyService(self.policy, self._mask_of, self.limits))
        AuditMethods(self.audit.log).serve(bridge)
        for event_type in _AUDITED:
            bridge.listen(event_type, self._record_event)

    @property
    def warnings(self) -> list[str]:
        error = self.policy.book().error
        broken = [f"Nothing runs until the policy is mended. {error}"] if error else []
        return broken + self.audit.warnings

    def oversee(self, loader: Loader) -> None:
        plugins = loader.plugins
        self.judge.is_active = lambda name: name in plugins and plugins[name].state == "active"
        loader.admit = self._admit_plugin
        loader.approve_watched_reload = self._approve_reload

    def limits(
        self,
        book: Rulebook,
        cwd: Path,
        mode: SandboxMode,
        env: Mapping[str, str],
        temp: Path,
        writable: Sequence[Path] = (),
    ) -> Limits:
        limits = session_limits(
            self._home,
            cwd,
            mode,
            temp_dir=temp,
            env=env,
            writable=[*self._config.current.sandbox_workspace_write.writable_roots, *writable],
            unreadable=forbidden_paths(book, "read"),
        )
        guarded = [*forbidden_paths(book, "write"), *self.policy.system_files]
        exposed = (
            path.resolve() for path in guarded if any(map(path.is_relative_to, limits.writable))
        )
        return replace(limits, read_only=(*limits.read_only, *exposed))

    def begin_turn(self, terms: Terms, runtime: str, stop: Callable[[HostError], None]) -> None:
        """Raises if the turn may not run. `stop` ends it when a budget runs out."""
        book = self.judge.book(terms.standing)
        terms.meter = Meter(self._ledger, terms, book, stop)
        self.judge.ensure_operable(book)
        admin_limits.admit_choice(book, "runtimes", runtime)
        if runtime != DEFAULT_RUNTIME:  # it may act unasked, also between its turns
            self._watch.begin(terms.standing, terms.session.scope)
        terms.meter.start()

    def _mask_of(self, session_id: str | None) -> Mask:
        session = self._sessions.open_sessions.get(session_id or "")
        return session.mask() if session else self.secrets.mask()

    def _admit_route(self, route: ModelRoute) -> None:
        book = self.policy.administrators()
        book.ensure_readable()
        admin_limits.admit_provider(book, route)

    def _record_request(self, request: ModelRequest) -> None:
        route = request.route
        if host := urlsplit(route.base_url).hostname:
            what = {"host": host, "decision": "allow", "purpose": "model", "model": route.model}
            self.audit.record("connection", session_id=request.cache_key, **what)

    def _record_event(self, event: Event) -> None:
        left_out = ("type", "seq", "time", "format", "title", "has_settings")
        fields = {name: value for name, value in event.items() if name not in left_out}
        self.audit.note(_AUDITED[event["type"]], {"what": event["type"], **fields})

    def _admit_plugin(self, name: str, source: Source) -> None:
        book = self.policy.administrators()
        if isinstance(source, PathSource):
            book.ensure_readable()
            admin_limits.admit_plugin_file(book, source.path)
            return
        if source.distribution != "hostd":  # its own load, so that mending the file is enough
            book.ensure_readable()
        admin_limits.admit_installed_plugin(book, source.distribution, name)

    async def _approve_reload(self, name: str, path: Path) -> bool:
        """A plugin runs in the Host, outside every sandbox."""
        folders = {session.state.settings.cwd for session in self._sessions.open_sessions.values()}
        projects = (repository_root(Path(folder)) for folder in folders if folder)
        if not (self._watch.in_reach(path) or any(map(path.is_relative_to, projects))):
            return True
        question = {
            "call_id": f"reload-{os.urandom(5).hex()}",
            "tool": "plugin.reload",
            "arguments": {"name": name, "path": str(path)},
            "reason": f"The plugin {name} changed where an agent can write. It runs unconfined.",
        }
        timeout = self.policy.book().approval_timeout
        return (await self._approvals.ask(None, question, timeout)).allows
