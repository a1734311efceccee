"""Works out what applies to a session now: its own choices, then its agent's, then the config's."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import anyio.to_thread

from runtime_bridge import HostError, ModelInfo, ModelRoute, repository_root
from runtime_bridge.kernel import Registry, Scope

from ..audit.query import Filter, select
from ..config.agents import AgentStore
from ..config.credentials import CredentialStore
from ..config.preset import Preset
from ..config.store import ConfigStore
from ..gate.call_environment import Standing, Terms
from ..gate.gate import Gate
from ..gate.guard import Guard
from ..home import Home
from ..models.routes import Choice, Destination
from ..models.service import ModelService
from ..paths import exists, resolved
from ..policy import admin_limits
from ..sessions.session import Session, temp_folder
from ..sessions.state import Approvals, Settings
from ..sessions.store import SessionStore
from . import lineage

_NO_AGENT = Preset.model_construct(name="")

# The settings that an administrator can pin, each with its list under `[allowed]`.
_PINNED = {
    "runtime": "runtimes",
    "approval_policy": "approval_policies",
    "sandbox_mode": "sandbox_modes",
}


@dataclass(frozen=True, slots=True)
class Setup:
    """The parts of the Host that a turn works with."""

    home: Home
    registry: Registry
    config: ConfigStore
    credentials: CredentialStore
    models: ModelService
    guard: Guard
    sessions: SessionStore
    agents: AgentStore
    started: asyncio.Event = field(default_factory=asyncio.Event)
    """Set once the plugins have loaded. A turn that one of them begins earlier waits for it."""

    @property
    def gate(self) -> Gate:
        return self.guard.gate

    def agent(self, name: str | None) -> Preset | None:
        return self.agents.preset(name) if name else None

    def effective(self, own: Settings) -> Settings:
        """Raises if the session or its agent chooses what the administrator forbids."""
        settings = None
        for _, above in lineage.ancestors(self.sessions, own):
            settings = self._settled(above, settings)
        return self._settled(own, settings)

    def standing_of(self, own: Settings, session: Session | None = None) -> Standing:
        """A sub-agent has the project and the limits of the session at the top, at most."""
        settings, above = self.effective(own), dict(lineage.ancestors(self.sessions, own))
        assert settings.sandbox_mode
        assert settings.approval_policy
        line = [*above.values(), own]
        lineage_ids = (*above, session.id) if session else ()
        cwd = working_folder(line[0].cwd, next(iter(lineage_ids), None))
        project, agents = repository_root(cwd), tuple(self.agent(each.agent) for each in line)
        env = self._environment(session) if session else self.sessions.default_environment
        temp = session.temp_path if session else temp_folder(self.home.path, "none")
        book = self.guard.policy.book(project, agents)
        return Standing(
            cwd,
            project,
            self.guard.limits(book, cwd, settings.sandbox_mode, env, temp),
            settings.approval_policy,
            _without_lost_tmpdir(self.credentials.without_keys(env)),
            agents,
            lineage_ids,
        )

    def terms(
        self,
        session: Session,
        scope: Scope,
        turn_id: str | None,
        approvals: Approvals | None = None,
    ) -> Terms:
        own = session.state.settings
        standing = self.standing_of(own, session)
        above = tuple(filter(None, map(self.sessions.open_sessions.get, standing.lineage[:-1])))
        approvals = approvals or own.approvals
        if own.parent:
            approvals = self.effective(replace(own, approvals=approvals)).approvals
        if any(each.turn and each.turn.terms.approvals == "deny" for each in above):
            approvals = "deny"
        session.hide_secrets_of(self._environment(session))
        cwd = working_folder(own.cwd, session.id) if own.parent else standing.cwd
        return Terms(session, scope, turn_id, cwd, standing, approvals, above)

    async def route(
        self, session: Session, env: Mapping[str, str] | None = None
    ) -> tuple[ModelRoute, ModelInfo]:
        await self.recall_host(session)
        return await self.models.describe(self._choice(session), env or self._environment(session))

    def destination(self, session: Session) -> Destination | None:
        """Where its next turn goes. None if that is not settled: then `route` says why."""
        try:
            return self.models.destination(self._choice(session), self._environment(session))
        except HostError:
            return None

    async def recall_host(self, session: Session) -> None:
        """For a session whose log names no provider, look up where its requests went."""
        history = session.state.history
        if history is None or history.destination or history.audited_host:
            return
        wanted = Filter([("session_id", session.id), ("purpose", "model")], text=session.id)
        records = select(self.guard.audit.log.files(), wanted, newest_first=True)
        last = await session.scope.call(anyio.to_thread.run_sync, lambda: next(records, None))
        if last and session.state.history is history:
            session.state.history = replace(history, audited_host=last.get("host"))

    def _choice(self, session: Session) -> Choice:
        """A sub-agent starts where its parent's conversation goes."""
        own, history = session.state.settings, session.state.history
        if history is None and own.parent:
            history = lineage.state_of(self.sessions, own.parent).history
        agent = self.agent(own.agent) or _NO_AGENT
        return Choice(own.model or agent.model, agent.model_provider, history)

    def _environment(self, session: Session) -> Mapping[str, str]:
        above = [name for name, _ in lineage.ancestors(self.sessions, session.state.settings)]
        return self.sessions.environment(session, above[::-1])

    def _settled(self, own: Settings, parent: Settings | None) -> Settings:
        config, agent = self.config.refresh(), self.agent(own.agent) or _NO_AGENT
        book = self.guard.policy.administrators()
        settled = {"model": own.model or agent.model or config.model}
        for name, key in _PINNED.items():
            if chosen := getattr(own, name) or getattr(agent, name):
                admin_limits.admit_choice(book, key, chosen)
            elif parent and name != "runtime":
                chosen = getattr(parent, name)
            settled[name] = chosen or admin_limits.permitted(book, key, getattr(config, name))
        settings = replace(own, **settled)  # type: ignore[arg-type]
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
