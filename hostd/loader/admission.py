"""Checks a plugin against the policy before any of its code runs."""

import secrets
from pathlib import Path

from runtime_bridge import repository_root

from ..gate.approvals import ALLOWING, ApprovalQueue
from ..gate.git_watch import GitWatch
from ..policy import admin_limits
from ..policy.store import PolicyStore
from ..sessions.store import SessionStore
from .sources import PathSource, Source, is_built_in


class Admission:
    """Decides which plugins may load, and which automatic reloads need a person's approval."""

    def __init__(
        self,
        policies: PolicyStore,
        approvals: ApprovalQueue,
        git_watch: GitWatch,
        sessions: SessionStore,
    ) -> None:
        self._policies = policies
        self._approvals = approvals
        self._git_watch = git_watch
        self._sessions = sessions

    def admit(self, name: str, source: Source) -> None:
        """Raise `Forbidden` if the administrator does not allow this plugin."""
        policy = self._policies.administrators()
        if isinstance(source, PathSource):
            policy.ensure_readable()
            admin_limits.admit_plugin_file(policy, source.path)
            return
        if not is_built_in(source):  # built-in ones load, so that fixing the file is enough
            policy.ensure_readable()
        admin_limits.admit_installed_plugin(policy, source.distribution, name)

    async def approve_reload(self, name: str, path: Path) -> bool:
        """Ask before reloading code that an agent could have saved, since it runs unconfined."""
        folders = {session.state.settings.cwd for session in self._sessions.open_sessions.values()}
        projects = (repository_root(Path(folder)) for folder in folders if folder)
        if not (self._git_watch.in_reach(path) or any(map(path.is_relative_to, projects))):
            return True
        question = {
            "call_id": f"reload-{secrets.token_hex(5)}",
            "tool": "plugin.reload",
            "arguments": {"name": name, "path": str(path)},
            "reason": f"The plugin {name} changed where an agent can write. It runs unconfined.",
        }
        timeout = self._policies.effective().approval_timeout
        return (await self._approvals.ask(None, question, timeout))["decision"] in ALLOWING
