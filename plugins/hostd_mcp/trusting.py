"""The methods that show a project's servers, and record the user's trust in them."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from pydantic import Field

from runtime_bridge import Audit, Caller, Conflict, InvalidArguments, NotFound
from runtime_bridge.protocol import Empty, ProjectMcpServer, ProjectMcpServers

from .pool import ServerPool
from .projects import Consent, ProjectServer

Hosts = Annotated[list[Annotated[str, Field(pattern=r"^[\w*.:\[\]-]+$")]], Field(max_length=1_000)]


@dataclass(eq=False)
class TrustMethods:
    """Handles `mcp.project` and `mcp.trust`."""

    _pool: ServerPool
    _audit: Audit

    def project(self, cwd: str) -> ProjectMcpServers:
        """The servers in a project's own files, and whether the user trusts each as it is now."""
        servers, problems = self._pool.read_project(existing_folder(cwd))
        return {"servers": list(map(_described, servers)), "problems": problems}

    def trust(
        self,
        caller: Caller,
        cwd: str,
        revision: str | None,
        name: str | None = None,
        allowed_hosts: Hosts | None = None,
        sandbox: bool = True,
    ) -> Empty:
        """Trust a project's server at the `revision` that was shown. Null takes that back."""
        folder = existing_folder(cwd)
        what = {"project": folder, "server": name, "by": caller.name, "sha256": revision}
        if revision is None:
            self._audit.record("setting", what="mcp.distrusted", **what)
            self._pool.projects.revoke(folder, name)
        else:
            server = self._shown(folder, name, revision)
            consent = Consent(revision=revision, allowed_hosts=allowed_hosts or [], sandbox=sandbox)
            grants = consent.model_dump(exclude={"revision"})
            self._audit.record("setting", what="mcp.trusted", **what, **grants)
            self._pool.projects.store(server, consent)
        self._pool.read_project(folder)
        return {}

    def _shown(self, folder: Path, name: str | None, revision: str) -> ProjectServer:
        named = [server for server in self._pool.read_project(folder)[0] if server.name == name]
        if not named:
            raise NotFound(f"This project has no MCP server {str(name)[:100]!r}.")
        if server := next((each for each in named if each.revision == revision), None):
            return server
        raise Conflict(f"{named[0].file} changed after it was shown. Look at it again.")


def existing_folder(cwd: str) -> Path:
    """The folder without links. Raises `InvalidArguments` if there is none."""
    if not (os.path.isabs(cwd) and os.path.isdir(cwd)):  # noqa: PTH112, PTH117
        raise InvalidArguments(f"{cwd[:500]!r} is not the absolute path of a folder that exists.")
    return Path(cwd).resolve()


def _described(server: ProjectServer) -> ProjectMcpServer:
    return {
        "name": server.name,
        "path": str(server.file),
        "entry": server.entry.table(),
        "warnings": server.warnings,
        "revision": server.revision,
        "trusted": server.trusted,
        "allowed_hosts": server.running().allowed_hosts,
    }
