"""Imports a Claude Code home. It does not change Claude Code's files or overwrite hostd's."""

import json
import os
import re
import sys
from collections.abc import Iterator
from functools import reduce
from pathlib import Path

from hostd.cli.imports.importer import Importer, Part, read_json
from hostd.client import RpcError
from hostd.translation.claude import agents, permissions, settings
from hostd.translation.plan import (
    ImportPlan,
    ReportLine,
    Table,
    table_at,
    texts_at,
)
from runtime_bridge import HostError, read_text

_MANAGED = (
    "/Library/Application Support/ClaudeCode" if sys.platform == "darwin" else "/etc/claude-code"
)
_PROJECT_FILES = ("settings.json", "settings.local.json")
_LEFT_BEHIND = {
    ".credentials.json": "only Claude Code can use that login: run `hostd login anthropic`",
    "settings.local.json": "Claude Code reads it only for the project in the folder above",
    "projects": "Claude Code's sessions and memory are not imported",
    "plugins": "Claude Code's plugins do not run here",
    "rules": "add them to AGENTS.md in hostd's home",
}


class ClaudeImporter(Importer):
    """Imports each part of a Claude Code home through the daemon."""

    prompts = "commands"
    project_folder = ".claude"
    _restricted = False
    """Whether the rules have arrived. Servers and agents must not come without them."""

    def _plan(self) -> ImportPlan:
        plan = settings.translate(self._settings_file(), self._source)
        projects = table_at(self._state(), "projects")
        for path in projects:
            project = table_at(projects, path)
            off = ("disabledMcpServers", "disabledMcpjsonServers")
            for server in (name for key in off for name in texts_at(project, key)):
                tools = f"{permissions.server_pattern(server)}.*"
                plan.rule("disabledMcpServers", "deny", tool=tools, project=path)
        for name, why in _LEFT_BEHIND.items():
            if (self._source / name).exists():
                plan.note("dropped", name, why)
        return plan

    def _known_projects(self) -> dict[str, bool]:
        projects = table_at(self._state(), "projects")
        paths = filter(os.path.isabs, projects)
        return {path: projects[path].get("hasTrustDialogAccepted") is True for path in paths}

    def _project_plans(self, folder: Path) -> tuple[ImportPlan, ImportPlan]:
        users = settings.inherited(self._settings_file())
        shared, local = (read_json(folder / ".claude" / name) for name in _PROJECT_FILES)
        own = settings.translate(reduce(settings.combined, (users, shared, local)), folder)
        return own, settings.translate(users, folder)

    def _settings_file(self) -> Table:
        """The user's settings, under those that an administrator manages."""
        folder = Path(os.environ.get("HOSTD_SYSTEM_CLAUDE") or _MANAGED)
        files = [
            folder / "managed-settings.json",
            *sorted(folder.glob("managed-settings.d/*.json")),
        ]
        managed = reduce(settings.combined, map(read_json, files))
        return settings.under(managed, read_json(self._source / "settings.json"))

    def _apply(self) -> Iterator[ReportLine]:
        yield from super()._apply()
        self._restricted = True

    def _parts(self) -> dict[str, Part]:
        return {"mcpServers": self._servers, "agents": self._agents, "CLAUDE.md": self._memory}

    def _state(self) -> Table:
        """`.claude.json` lies beside the default home, and inside any other."""
        beside = self._source.name == ".claude"
        return read_json((self._source.parent if beside else self._source) / ".claude.json")

    def _servers(self) -> Iterator[ReportLine]:
        if self._restricted:
            yield from self._add_servers(table_at(state := self._state(), "mcpServers"), None)
            for path in filter(os.path.isdir, filter(os.path.isabs, table_at(state, "projects"))):
                yield from self._add_servers(table_at(state, "projects", path, "mcpServers"), path)

    def _add_servers(self, given: Table, project: str | None) -> Iterator[ReportLine]:
        servers = {}
        for name, entry in given.items():
            if settings.may_start(self._settings_file(), name):
                servers[name] = entry
            else:
                yield ReportLine("dropped", f"mcpServers.{name}", "a list of servers may forbid it")
        if not servers:
            return
        known = {server["name"] for server in self._client.call("mcp.list")["servers"]}
        params = {"text": json.dumps({"mcpServers": servers}), "project": project}
        for server in self._client.call("mcp.import", params)["servers"]:
            what = f"mcpServers.{server['name']}"
            if server["state"] == "skipped":
                yield ReportLine("dropped", what, server["error"])
            elif server["name"] in known:
                yield ReportLine("kept", what)
            else:
                yield ReportLine("brought", what, " ".join(server["warnings"]))

    def _agents(self) -> Iterator[ReportLine]:
        known = {agent["name"] for agent in self._client.call("agent.list")["agents"]}
        for file in sorted(self._source.glob("agents/**/*.md")) if self._restricted else ():
            what = str(file.relative_to(self._source))
            try:
                name, preset = agents.translate(read_text(file), file)
                if name not in known:
                    self._client.call("agent.save", {"name": name, "preset": preset})
            except (RpcError, HostError, ValueError) as error:
                yield ReportLine("dropped", what, str(error))
            else:
                yield ReportLine("kept" if name in known else "brought", what)
                known.add(name)

    def _memory(self) -> Iterator[ReportLine]:
        if text := read_text(self._source / "CLAUDE.md").strip():
            yield self._add_instructions("CLAUDE.md", text)
        for name in re.findall(r"(?<!\S)@([\w~./-]+\.md)\b", text):
            yield ReportLine(
                "dropped", f"@{name} in CLAUDE.md", "copy its text into hostd's AGENTS.md"
            )
