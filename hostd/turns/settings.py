"""Works out what applies to a session now: its own choices, then its agent's, then the config's."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from runtime_bridge import HostError, repository_root
from runtime_bridge.kernel import Scope

from ..config.agents import AgentStore
from ..config.credentials import CredentialStore
from ..config.preset import Preset
from ..config.schema import Config
from ..config.store import ConfigStore
from ..gate import env_files, variables
from ..gate.added_folders import added_folders
from ..gate.call_environment import CallEnvironment, PolicyContext
from ..gate.limits import LimitsResolver
from ..home import Home
from ..models.routes import provider_keys
from ..paths import exists, resolved
from ..policy import admin_limits
from ..policy.store import PolicyStore
from ..sessions.session import Session, temp_folder
from ..sessions.state import ApprovalMode, Settings
from ..sessions.store import SessionStore
from . import lineage

_NO_AGENT = Preset.model_construct(name="")

# The settings that an administrator can restrict, each with its list under `[allowed]`.
_RESTRICTABLE = {
    "runtime": "runtimes",
    "approval_policy": "approval_policies",
    "sandbox_mode": "sandbox_modes",
}


@dataclass(eq=False)
class SettingsResolver:
    """Resolves a session's settings, and from them the limits and environment of its calls."""

    _home: Home
    _config: ConfigStore
    _credentials: CredentialStore
    _agents: AgentStore
    _sessions: SessionStore
    _policies: PolicyStore
    _limits: LimitsResolver

    def agent(self, name: str | None) -> Preset | None:
        return self._agents.preset(name) if name else None

    def effective(self, own: Settings) -> Settings:
        """The settings in force. Raises if a choice is one that the administrator forbids."""
        settings = None
        for _, above in lineage.ancestors(self._sessions, own):
            settings = self._resolved(above, settings)
        return self._resolved(own, settings)

    def config(self, own: Settings) -> Config:
        """config.toml with the overrides of a session, its agent, and the sessions above it."""
        line = [*(above for _, above in lineage.ancestors(self._sessions, own)), own]
        layers = (layer for each in line for layer in (self._agent(each).overrides, each.config))
        return self._config.overridden(*layers, cwd=line[0].cwd)

    def chosen(self, own: Settings, name: str) -> Any:
        """A top-level key of config.toml, if the session or else its agent sets it."""
        for chooser in (own, self._agent(own)):
            if value := getattr(chooser, name, None):
                return value
            if name in (chooser.config or ()):
                return getattr(self._config.overridden(chooser.config), name)
        return None

    def defaults(self, own: Settings) -> list[str]:
        """Which of the settings that limit a session nobody has chosen."""
        configured = self.config(own).model_fields_set
        names = ("approval_policy", "sandbox_mode")
        return [name for name in names if not (name in configured or self.chosen(own, name))]

    def variables(self, session: Session) -> Mapping[str, str]:
        """A session's environment variables, provider keys included."""
        return self._sessions.environment(session, self._ancestor_ids(session)[::-1])

    def open_ancestors(self, session: Session) -> tuple[Session, ...]:
        """The sessions above a sub-agent's that are in memory, the nearest last."""
        above = map(self._sessions.open_sessions.get, self._ancestor_ids(session))
        return tuple(filter(None, above))

    def policy_context(self, own: Settings, session: Session | None = None) -> PolicyContext:
        """What the rules see. A sub-agent has its root session's project, and no wider limits."""
        settings, above = self.effective(own), dict(lineage.ancestors(self._sessions, own))
        assert settings.sandbox_mode
        assert settings.approval_policy
        line = [*above.values(), own]
        lineage_ids = (*above, session.id) if session else ()
        cwd = working_folder(line[0].cwd, next(iter(lineage_ids), None))
        project, agents = repository_root(cwd), tuple(self.agent(each.agent) for each in line)
        env = self.variables(session) if session else self._sessions.default_environment
        temp = session.temp_path if session else temp_folder(self._home.path, "none")
        config = self.config(line[0])
        policy = self._policies.effective(project, agents, configured=config.rules)
        answered = self._policies.effective(
            project, agents, *lineage_ids[:1], configured=config.rules
        )
        added = added_folders(answered, line[0].writable_roots or ())
        roots: list[str | Path] = [*config.sandbox_workspace_write.writable_roots, *added]
        keys = provider_keys(self.config(own))
        keyless = {n: v for n, v in self._credentials.without_keys(env).items() if n not in keys}
        given = variables.for_commands(config.shell_environment_policy, env, keyless)
        bound = {secret.name for secret in policy.secrets}
        withheld = variables.in_the_sandbox(config.shell_environment_policy, given, bound)
        return PolicyContext(
            cwd,
            project,
            self._limits.resolve(policy, cwd, settings.sandbox_mode, env, temp, roots, withheld),
            settings.approval_policy,
            _without_lost_tmpdir(given),
            config,
            agents,
            lineage_ids,
            settings.mode,
        )

    def call_environment(
        self, session: Session, scope: Scope, turn_id: str | None, approvals: ApprovalMode | None
    ) -> CallEnvironment:
        """The environment for calls under `scope`. `approvals` overrides the session's."""
        own = session.state.settings
        context = self.policy_context(own, session)
        approvals = approvals or own.approvals
        if own.parent:
            approvals = self.effective(replace(own, approvals=approvals)).approvals
        session.hide_secrets_of(env := self.variables(session))
        cwd = working_folder(own.cwd, session.id) if own.parent else context.cwd
        session.hide_secrets(env_files.secrets_of(env_files.env_files_in((cwd, context.project))))
        above, config = self.open_ancestors(session), self.config(own)
        return CallEnvironment(session, scope, turn_id, cwd, context, config, approvals, above, env)

    def _agent(self, own: Settings) -> Preset:
        return self.agent(own.agent) or _NO_AGENT

    def _ancestor_ids(self, session: Session) -> list[str]:
        return [name for name, _ in lineage.ancestors(self._sessions, session.state.settings)]

    def _resolved(self, own: Settings, parent: Settings | None) -> Settings:
        config, policy = self.config(own), self._policies.administrators()
        values = {"model": self.chosen(own, "model") or config.model}
        for name, key in _RESTRICTABLE.items():
            if chosen := self.chosen(own, name):
                admin_limits.admit_choice(policy, key, chosen)
            elif parent and name != "runtime":
                chosen = getattr(parent, name)
            values[name] = chosen or admin_limits.permitted(policy, key, getattr(config, name))
        if own.mode:
            values["sandbox_mode"] = "read-only"
        settings = replace(own, **values)  # type: ignore[arg-type]
        return lineage.within(parent, settings) if parent else settings


def _without_lost_tmpdir(env: dict[str, str]) -> dict[str, str]:
    if "TMPDIR" in env and not exists(Path(env["TMPDIR"])):
        del env["TMPDIR"]
    return env


def working_folder(cwd: str, session_id: str | None = None) -> Path:
    """The folder without links. With `session_id`, the error says how to move that session."""
    try:
        folder = Path(cwd).expanduser()
        if folder.is_absolute() and folder.is_dir():
            return resolved(folder)
    except (OSError, ValueError, RuntimeError):
        pass
    if session_id:
        raise HostError(
            f"The working folder {cwd[:500]!r} no longer exists: it was renamed or deleted. Go on"
            f" in another with `hostd resume {session_id} -C DIR`, or with /cd DIR in the chat.",
            kind="invalid_params",
            missing_folder=cwd,
        )
    raise HostError(
        f"The working folder {cwd[:500]!r} is not the absolute path of a folder that exists.",
        kind="invalid_params",
        missing_folder=cwd[:500],
    )
