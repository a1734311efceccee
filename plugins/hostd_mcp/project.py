"""Ties a server that was imported from a project's file to that project."""

import os
from dataclasses import replace
from pathlib import Path

from .importing import ImportedServer

_SANDBOXED = (
    "An agent can edit its code, so it runs in the sandbox, without network."
    " List the hosts that it needs in its `allowed_hosts`."
)


def in_project(found: ImportedServer, project: Path) -> ImportedServer:
    """Start a command in the project, and in the sandbox if it names a file there."""
    entry = found.entry
    if not (entry and entry.command) or entry.per_workspace:
        return found
    is_placed = entry.cwd and entry.cwd.startswith(("~", "$"))
    cwd = entry.cwd if is_placed else os.path.normpath(project / (entry.cwd or ""))
    entry = entry.model_copy(update={"cwd": cwd})
    words = [entry.command or "", *entry.args]
    paths = (Path(os.path.normpath(Path(cwd or "", word))) for word in words)
    own_code = any(path.is_relative_to(project) and os.path.isfile(path) for path in paths)  # noqa: PTH113
    if entry.allowed_hosts is not None or not own_code:
        return replace(found, entry=entry)
    confined = {"allowed_hosts": [], "writable_roots": [*entry.writable_roots, str(project)]}
    warnings = [*found.warnings, _SANDBOXED]
    return replace(found, entry=entry.model_copy(update=confined), warnings=warnings)
