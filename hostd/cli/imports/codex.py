"""Imports a Codex home. It does not change Codex's files or overwrite hostd's."""

import json
import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from hostd.cli.commands.login import is_stored
from hostd.cli.describe import plural
from hostd.cli.imports.importer import (
    Importer,
    Part,
    has_other_model,
    joined,
    read_json,
    read_toml,
)
from hostd.client import ClientError, Disconnected
from hostd.translation.codex import config, rules
from hostd.translation.codex.rollouts import Rollout
from hostd.translation.plan import ImportPlan, ReportLine, Table, table_at
from runtime_bridge import read_text

_KEY = "OPENAI_API_KEY"
_MAX_FORKS = 100
_LEFT_BEHIND = {
    "archived_sessions": "move one to sessions/ to import it",
    "history.jsonl": "the chat keeps its own history of what was typed",
    "agents": "write each as an agent",
    ".credentials.json": "log in again with `hostd mcp login NAME`",
}


class CodexImporter(Importer):
    """Imports each part of a Codex home through the daemon."""

    prompts = "prompts"
    project_folder = ".codex"
    _uses_openai = False
    _may_use_a_key = True

    def _plan(self) -> ImportPlan:
        codex = read_toml(self._source / "config.toml")
        for file in sorted(self._source.glob("*.config.toml")):
            name = file.name.removesuffix(".config.toml")
            codex["profiles"] = table_at(codex, "profiles") | {name: read_toml(file)}
        plan = config.translate(codex)
        _add_hooks_and_rules(codex, self._source, plan)
        for name, why in _LEFT_BEHIND.items():
            if (self._source / name).exists():
                plan.note("dropped", name, why)
        other_model = has_other_model(read_toml(self._home.config), plan.settings)
        self._uses_openai = not other_model and config.provider(plan.settings) == "openai"
        self._may_use_a_key = plan.settings.get("runtime") != "codex"
        return plan

    def _known_projects(self) -> dict[str, bool]:
        codex = read_toml(self._source / "config.toml")
        paths = filter(os.path.isabs, table_at(codex, "projects"))
        return {path: config.is_trusted(codex, path) for path in paths}

    def _project_plans(self, folder: Path) -> tuple[ImportPlan, ImportPlan]:
        users = read_toml(self._source / "config.toml")
        users = {key: value for key, value in users.items() if key not in ("profiles", "projects")}
        given = read_toml(file := folder / ".codex/config.toml")
        own = config.translate(codex := config.for_project(users, given))
        config.add_hooks(codex, str(file), table_at(given, "hooks"), own)
        _add_hooks_and_rules(codex, folder / ".codex", own)
        return own, config.translate(users)

    def _parts(self) -> dict[str, Part]:
        return {
            "login": self._login,
            "AGENTS.md": self._instructions,
            "memory": self._memory,
            "sessions": self._sessions,
        }

    def _login(self) -> Iterator[ReportLine]:
        auth = read_json(self._source / "auth.json")
        if not self._may_use_a_key:
            auth.pop(_KEY, None)
        stored = is_stored(self._client, _KEY)
        if auth.get(_KEY) and stored:
            yield ReportLine("kept", _KEY)
        elif auth.get(_KEY):
            self._client.call("credentials.set", {"name": _KEY, "value": auth[_KEY]})
            yield ReportLine("brought", _KEY)
        elif auth.get("tokens"):
            yield self._chatgpt_login(has_key=stored or bool(os.environ.get(_KEY)))
        elif self._uses_openai and not (stored or os.environ.get(_KEY)):
            yield ReportLine("dropped", "login", "it is not in auth.json: run `hostd login openai`")

    def _chatgpt_login(self, *, has_key: bool) -> ReportLine:
        runtime = read_toml(self._home.config).get("runtime")
        if runtime == "codex":
            return ReportLine("kept", "runtime")
        if runtime or has_key or not self._uses_openai:
            return ReportLine("dropped", "ChatGPT login", "hostd already has a model configured")
        self._client.call("config.set", {"key": "runtime", "value": "codex"})
        return ReportLine("brought", "ChatGPT login", 'as runtime = "codex": only Codex can use it')

    def _instructions(self) -> Iterator[ReportLine]:
        texts = (
            (n, read_text(self._source / n).strip()) for n in ("AGENTS.override.md", "AGENTS.md")
        )
        for rank, (name, text) in enumerate(pair for pair in texts if pair[1]):
            if rank:
                yield ReportLine("dropped", name, "Codex reads the override in its place")
            else:
                yield self._add_instructions(name, text)

    def _memory(self) -> Iterator[ReportLine]:
        for file in sorted(self._source.glob("memories/[!.]*")):
            name = f"memories/{file.name}"
            if file.name not in ("MEMORY.md", "memory_summary.md"):
                yield ReportLine("dropped", name, "Codex's working notes")
                continue
            ours, text = self._client.call("memory.get"), read_text(file).strip()
            if set(text.splitlines()) <= set(ours["text"].splitlines()):
                yield ReportLine("kept", name)
            else:
                section = f"# From Codex\n\n{text}"  # or it would join the last project's facts
                edit = {"text": joined(ours["text"], section), "revision": ours["revision"]}
                self._client.call("memory.set", edit)
                yield ReportLine("brought", name)

    def _sessions(self) -> Iterator[ReportLine]:
        known = {s["session_id"] for s in self._client.list_sessions(limit=100_000)["sessions"]}
        counts, dropped = Counter[Literal["brought", "kept"]](), Counter[str]()
        for file in sorted(self._source.glob("sessions/**/rollout-*")):
            if file.stem[-36:] in known:  # its name ends with its ID
                counts["kept"] += 1
                continue
            try:
                dropped += self._session(file)
                counts["brought"] += 1
            except Disconnected:
                raise
            except (ClientError, OSError) as error:
                yield ReportLine("dropped", file.name, str(error))
        for verdict, count in counts.items():
            yield ReportLine(verdict, plural(count, "session"))
        for what, count in dropped.items():
            yield ReportLine("dropped", "in sessions", f"{what}: {count:,}")

    def _session(self, file: Path) -> Counter[str]:
        if file.suffix != ".jsonl":
            raise ClientError("it is compressed: unpack it, and import again")
        rollout = Rollout(self._lines(file))
        if isinstance(source := rollout.meta.get("source"), dict) and "subagent" in source:
            raise ClientError("it is a sub-agent's")
        if not (rollout.items and "cwd" in rollout.meta):
            raise ClientError("it holds no conversation that can be read")
        session_id = file.stem[-36:]
        identity = {"session_id": session_id, "cwd": rollout.meta["cwd"], "origin": "codex"}
        self._client.call("session.import", identity | {"items": rollout.items})
        self._client.close_session(session_id)
        then = file.stat().st_mtime  # sessions are listed by this time, so keep the original
        os.utime(self._home.sessions / session_id / "rollout.jsonl", (then, then))
        return rollout.dropped

    def _lines(self, file: Path, size: int = -1, depth: int = 0) -> list[bytes]:
        """Read a rollout. A fork's file has only its own turns, so prepend its parent's lines."""
        with file.open("rb") as opened:
            first, *rest = opened.read(size).split(b"\n")
        try:
            base = json.loads(first)["payload"]["history_base"]
            name, end = f"rollout-*{base['thread_id']}.jsonl", int(base["end_byte_offset"])
        except (ValueError, KeyError, TypeError):
            return [first, *rest]
        if depth > _MAX_FORKS or not (
            origin := next(self._source.glob(f"*sessions/**/{name}"), None)
        ):
            raise ClientError(f"it is a fork of {base['thread_id']}, which cannot be read")
        return [first, *self._lines(origin, end, depth + 1), *rest]


def _add_hooks_and_rules(codex: Table, folder: Path, plan: ImportPlan) -> None:
    config.add_hooks(codex, "hooks.json", table_at(read_json(folder / "hooks.json"), "hooks"), plan)
    for file in sorted(folder.glob("rules/*.rules")):
        rules.add(f"rules/{file.name}", read_text(file), plan)
