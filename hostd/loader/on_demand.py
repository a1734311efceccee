"""Keeps an on-demand daemon's environment in step with its configuration."""

import os
from contextlib import suppress

from runtime_bridge import Caller, HostError, RuntimeBridge
from runtime_bridge.kernel import Scope
from runtime_bridge.protocol import TakenVariables

from ..config.credentials import CredentialStore
from ..config.schema import Environment
from ..config.store import ConfigStore
from ..environment import configured_variables, session_environment, variables_in
from ..gate.known_secrets import KnownSecrets
from ..home import Home
from ..sessions.store import SessionStore
from .loader import Loader


class OnDemandEnvironment:
    """Chooses the sessions' default environment, and takes newly named variables from clients.

    The daemon started with only the variables that the configuration named at that time.
    """

    def __init__(
        self,
        scope: Scope,
        home: Home,
        config: ConfigStore,
        credentials: CredentialStore,
        secrets: KnownSecrets,
        sessions: SessionStore,
        loader: Loader,
    ) -> None:
        self._config = config
        self._credentials = credentials
        self._secrets = secrets
        self._sessions = sessions
        self._loader = loader
        self._named_at_start = configured_variables(home)
        self._update_sessions()
        RuntimeBridge(scope).listen("config.changed", lambda _: self._update_sessions())

    def missing(self) -> set[str]:
        """What the configuration has named since the start, and is neither set nor stored."""
        named = variables_in(self._config.current.model_dump(exclude_unset=True))
        missing = named - self._named_at_start - os.environ.keys()
        with suppress(HostError):  # auth.json is broken, which its users report
            missing -= self._credentials.stored().keys()
        return missing

    async def offer(self, caller: Caller, env: Environment) -> TakenVariables:
        """Take from `env` the variables that were added to the configuration after the start."""
        config = self._config.refresh()
        taken = {name for name in self.missing() if env.get(name) and "\0" not in env[name]}
        os.environ.update({name: env[name] for name in taken})
        self._secrets.read_daemon_environment()
        self._update_sessions()
        for name in sorted(taken):
            self._credentials.announce(name, caller.name)
        for name, table in config.plugins.items():
            plugin = self._loader.plugins.get(name)
            if plugin and table.get("enabled", True) and taken & variables_in(table):
                with suppress(HostError):  # its state tells the failure
                    await plugin.load(again=True, by=caller.name)
        return {"taken": sorted(taken)}

    def _update_sessions(self) -> None:
        config = self._config.current.model_dump()
        self._sessions.default_environment = session_environment(os.environ, config)
