"""Imports a Claude Code home. It does not change Claude Code's files or overwrite hostd's."""

import json
import re
from collections.abc import Iterator

from hostd.cli.imports.importer import Importer, Part, read_json
from hostd.cli.imports.plan import Outcome, Plan, Table, table_at, texts_at
from hostd.client import RpcError
from runtime_bridge import HostError, read_text

from . import agents, settings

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
    _restricted = False
    """Whether the rules have arrived. Servers and agents must not come without them."""

    def _plan(self) -> Plan:
        plan = settings.translate(read_json(self._source / "settings.json"), self._source)
        projects = table_at(self._state(), "projects")
        for path in projects:
            project = table_at(projects, path)
            for server in texts_at(project, "disabledMcpServers"):
                name = re.sub(r"[^\w-]+", "-", server).strip("-")
                plan.rule("disabledMcpServers", "deny", tool=f"{name}.*", project=path)
            for server in table_at(project, "mcpServers"):
                why = f"it is only for {path}; `hostd mcp add` adds it for all projects"
                plan.note("dropped", f"mcpServers.{server}", why)
        for name, why in _LEFT_BEHIND.items():
            if (self._source / name).exists():
                plan.note("dropped", name, why)
        return plan

    def _apply(self) -> Iterator[Outcome]:
        yield from super()._apply()
        self._restricted = True

    def _parts(self) -> dict[str, Part]:
        return {"mcpServers": self._servers, "agents": self._agents, "CLAUDE.md": self._memory}

    def _state(self) -> Table:
        """`.claude.json` lies beside the default home, and inside any other."""
        beside = self._source.name == ".claude"
        return read_json((self._source.parent if beside else self._source) / ".claude.json")

    def _servers(self) -> Iterator[Outcome]:
        if not (self._restricted and (servers := table_at(self._state(), "mcpServers"))):
            return
        known = {server["name"] for server in self._client.call("mcp.list")["servers"]}
        text = json.dumps({"mcpServers": servers})
        for server in self._client.call("mcp.import", {"text": text})["servers"]:
            what = f"mcpServers.{server['name']}"
            if server["name"] in known:
                yield Outcome("kept", what)
            elif server["state"] == "skipped":
                yield Outcome("dropped", what, server["error"])
            else:
                yield Outcome("brought", what, " ".join(server["warnings"]))

    def _agents(self) -> Iterator[Outcome]:
        known = {agent["name"] for agent in self._client.call("agent.list")["agents"]}
        for file in sorted(self._source.glob("agents/**/*.md")) if self._restricted else ():
            what = str(file.relative_to(self._source))
            try:
                name, preset = agents.translate(read_text(file), file)
                if name not in known:
                    self._client.call("agent.save", {"name": name, "preset": preset})
            except (RpcError, HostError, ValueError) as error:
                yield Outcome("dropped", what, str(error))
            else:
                yield Outcome("kept" if name in known else "brought", what)
                known.add(name)

    def _memory(self) -> Iterator[Outcome]:
        if text := read_text(self._source / "CLAUDE.md").strip():
            yield self._add_instructions("CLAUDE.md", text)
        for name in re.findall(r"(?<!\S)@([\w~./-]+\.md)\b", text):
            yield Outcome(
                "dropped", f"@{name} in CLAUDE.md", "copy its text into hostd's AGENTS.md"
            )
