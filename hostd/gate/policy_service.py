"""The `policy` service: the rules, for what a plugin does outside any call."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from runtime_bridge import Limits, Verdict, repository_root

from ..policy import admin_limits
from ..policy.patterns import split_host
from ..policy.store import PolicyStore
from ..policy.verdicts import host_verdict
from ..sessions.store import SessionStore
from .limits import LimitsResolver


class PolicyService:
    """Implements `runtime_bridge.Policy`, which documents its methods."""

    def __init__(self, store: PolicyStore, sessions: SessionStore, limits: LimitsResolver) -> None:
        self._store = store
        self._sessions = sessions
        self._limits = limits

    def admit_mcp_server(self, command_or_url: Sequence[str] | str) -> None:
        policy = self._store.administrators()
        policy.ensure_readable()
        admin_limits.admit_mcp_server(policy, command_or_url)

    def admit_sandbox(self, backend: str | None) -> None:
        policy = self._store.administrators()
        policy.ensure_readable()
        admin_limits.admit_backend(policy, backend)
        if backend is None:
            admin_limits.admit_unconfined(policy)

    def host_verdict(self, host: str) -> Verdict | None:
        verdict = host_verdict(self._store.effective(), *split_host(host))
        return Verdict(verdict.decision, verdict.reason) if verdict else None

    def limits(self, cwd: Path, temp_dir: Path, writable: Sequence[Path] = ()) -> Limits:
        policy = self._store.effective(repository_root(cwd))
        policy.ensure_readable()
        roots = [*self._limits.configured_roots, *map(str, writable)]
        return self._limits.resolve(policy, cwd, "workspace-write", os.environ, temp_dir, roots)

    def reserved_ports(self, env: Mapping[str, str]) -> tuple[int, ...]:
        return self._limits.reserved_ports(env)

    def mask(self, text: str, session_id: str | None = None) -> str:
        return self._sessions.mask_of(session_id)(text)
