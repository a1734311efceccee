"""Collects the parts of a Host that are broken or switched off."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from runtime_bridge import Check, HostError
from runtime_bridge.kernel import Registry

from ...audit.trail import AuditTrail
from ...config.agents import AgentStore
from ...config.credentials import CredentialStore
from ...config.store import ConfigStore
from ...gate.known_secrets import KnownSecrets
from ...gate.sandboxing import Sandboxing
from ...health import Health
from ...hooks import call_hooks
from ...loader.loader import Loader
from ...policy import admin_limits
from ...policy.layers import Forbidden
from ...policy.store import PolicyStore
from ...sessions.store import SessionStore


@dataclass(eq=False)
class HealthReport:
    """Asks each part for its state. `problems` starts nothing, and contacts nobody."""

    _health: Health
    _registry: Registry
    _secrets: KnownSecrets
    _credentials: CredentialStore
    _config: ConfigStore
    _policies: PolicyStore
    _audit: AuditTrail
    _agents: AgentStore
    _sessions: SessionStore
    _loader: Loader
    _sandboxing: Sandboxing
    restart_error: str | None

    async def problems(self) -> list[Check]:
        """An `error` for each part that is broken, then a `warning` for each that is off."""
        found = [*await self._health.checks(), *self._of_stores(), *self._of_plugins()]
        found += await self.from_hook("hostd_health")
        if self.restart_error:
            cause = self.restart_error.rstrip(".")
            detail = f"The new build did not start, and the old one went on: {cause}."
            found.append(Check("restart", "error", detail, "Fix that, and run `hostd restart`."))
        return sorted((c for c in found if c.status != "ok"), key=lambda c: c.status != "error")

    async def unmet_requirements(self) -> list[Check]:
        """What the administrator requires and this Host lacks. It may try the sandbox."""
        policy = self._policies.administrators()
        try:
            admin_limits.ensure_plugins(policy, self._loader.is_active)
            if any(required.sandbox for _, required in policy.required):
                admin_limits.admit_backend(policy, await self._sandboxing.backend())
        except Forbidden as error:
            return [Check("policy", "error", str(error), "Provide it, or correct [require].")]
        return []

    def secrets_without_value(self, env: Mapping[str, str]) -> Iterator[Check]:
        """The names under `[[secrets]]` that are neither in `env` nor stored."""
        fix = "Set that variable, or store the secret in auth.json: see `hostd login --help`."
        try:
            for name in (secret.name for secret in self._policies.effective().secrets):
                if not self._credentials.get(name, env):
                    detail = f"The policy binds the secret {name}, which is neither set nor stored."
                    yield Check("secrets", "warning", detail, fix)
        except HostError as error:
            yield Check("secrets", "error", str(error))

    async def from_hook(self, hook: str, **arguments: object) -> list[Check]:
        """The plugins' checks. A hook that fails is an error of its plugin."""
        checks: list[Check] = []
        for result in await call_hooks(self._registry, hook, self._secrets.mask(), **arguments):
            failure = result.failure
            checks += [Check(result.owner, "error", failure)] if failure else result.value
        return checks

    def _of_stores(self) -> Iterator[Check]:
        if self._config.refresh().sandbox_mode == "danger-full-access":
            fix = "Remove sandbox_mode from config.toml to switch it on."
            yield Check("sandbox", "warning", "The sandbox is switched off.", fix)
        if self._config.error:
            yield Check("settings", "error", self._config.warnings[0])
        yield from (Check("policy", "error", text) for text in self._policies.warnings)
        yield from (Check("audit", "warning", text) for text in self._audit.warnings)
        for agent in self._agents.list_agents()["agents"]:
            if agent["error"]:
                yield Check(f"agent {agent['name']}", "error", agent["error"])
        for index in (self._audit.index, self._sessions.index, self._sessions.search_index):
            if index.problem:
                fix = "Free some disk space, or fix the permissions."
                yield Check("index", "warning", index.problem, fix)

    def _of_plugins(self) -> Iterator[Check]:
        for plugin in self._loader.list_plugins()["plugins"]:
            name, state, reason = plugin["name"], plugin["state"], plugin["reason"]
            if state == "failed":
                fix = f"Fix the cause, and run `hostd plugin reload {name}`."
                yield Check(name, "error", reason or "It failed.", fix)
            elif state not in ("active", "loading", "unloading"):
                detail = f"The plugin {name} is off: {(reason or state).rstrip('.')}."
                yield Check(name, "warning", detail, "`hostd plugin list` shows all plugins.")
