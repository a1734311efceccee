"""Works out what applies to a session now: its own choices, then its agent's, then the config's."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from runtime_bridge import HostError, ModelInfo, ModelRoute
from runtime_bridge.kernel import Registry, Scope

from ..agents.preset import Preset
from ..agents.store import AgentStore
from ..config.store import ConfigStore
from ..credentials import CredentialStore
from ..gate.gate import Gate
from ..gate.terms import Terms
from ..home import Home
from ..models.routes import Choice
from ..models.service import ModelService
from .session import Session
from .state import Approvals, Settings
from .store import SessionStore

_NO_AGENT = Preset.model_construct(name="")


@dataclass(frozen=True, slots=True)
class Setup:
    """The parts of the Host that a turn works with."""

    home: Home
    registry: Registry
    config: ConfigStore
    credentials: CredentialStore
    models: ModelService
    gate: Gate
    sessions: SessionStore
    agents: AgentStore

    def agent(self, name: str | None) -> Preset | None:
        return self.agents.preset(name) if name else None

    def effective(self, own: Settings) -> Settings:
        config, agent = self.config.refresh(), self.agent(own.agent) or _NO_AGENT
        return Settings(
            cwd=own.cwd,
            agent=own.agent,
            runtime=own.runtime or agent.runtime or config.runtime,
            model=own.model or agent.model or config.model,
            approval_policy=own.approval_policy or agent.approval_policy or config.approval_policy,
            sandbox_mode=own.sandbox_mode or agent.sandbox_mode or config.sandbox_mode,
            approvals=own.approvals,
            parent=own.parent,
            origin=own.origin,
        )

    def terms(
        self,
        session: Session,
        scope: Scope,
        turn_id: str | None,
        approvals: Approvals | None = None,
    ) -> Terms:
        settings = self.effective(session.state.settings)
        assert settings.sandbox_mode
        assert settings.approval_policy
        cwd = working_folder(settings.cwd)
        return Terms(
            session,
            scope,
            turn_id,
            self.agent(settings.agent),
            cwd,
            self.credentials.without_keys(self.sessions.environment(session)),
            self.gate.limits(
                session, cwd, settings.sandbox_mode, self.sessions.environment(session)
            ),
            settings.approval_policy,
            approvals or settings.approvals,
        )

    async def route(
        self, session: Session, env: Mapping[str, str] | None = None
    ) -> tuple[ModelRoute, ModelInfo]:
        own = session.state.settings
        agent = self.agent(own.agent) or _NO_AGENT
        choice = Choice(own.model or agent.model, agent.model_provider)
        return await self.models.describe(choice, env or self.sessions.environment(session))


def working_folder(cwd: str) -> Path:
    try:
        folder = Path(cwd).expanduser()
        if folder.is_absolute() and folder.is_dir():
            return folder.resolve()
    except (OSError, ValueError, RuntimeError):
        pass
    raise HostError(
        f"The working folder {cwd[:500]!r} is not the absolute path of a folder that exists.",
        kind="invalid_params",
    )
