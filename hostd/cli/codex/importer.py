"""Imports a Codex home. It does not change Codex's files or overwrite hostd's."""

import json
import os
import shutil
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, NamedTuple

import tomlkit

from hostd.cli.commands.login import is_stored
from hostd.cli.describe import plural
from hostd.client import ClientError, Disconnected, RpcError, SyncClient
from hostd.home import Home
from runtime_bridge import HostError, read_text, write_atomically
from runtime_bridge.kernel import parse_toml

from . import config, rules
from .rollouts import Rollout

_KEY = "OPENAI_API_KEY"
_MAX_FORKS = 100
_LEFT_BEHIND = {
    "archived_sessions": "move one to sessions/ to import it",
    "history.jsonl": "the chat keeps its own history of what was typed",
    "prompts": "make each a skill",
    "agents": "write each as an agent",
    "hooks.json": "write each as a plugin",
    ".credentials.json": "log in again with `hostd mcp login NAME`",
}


class Outcome(NamedTuple):
    """One line of the import's report."""

    verdict: Literal["brought", "kept", "dropped", "failed"]
    """`kept` means that hostd's existing value was not changed."""
    what: str
    why: str = ""


class Importer:
    """Imports each part of a Codex home through the daemon."""

    def __init__(self, client: SyncClient, source: Path, home: Home) -> None:
        self._client = client
        self._source = source
        self._home = home
        self._uses_openai = False

    def run(self) -> Iterator[Outcome]:
        """Import every part and yield the outcomes. A part that fails does not stop the others."""
        for name, part in (
            ("settings", self._settings),
            ("login", self._login),
            ("rules", self._rules),
            ("AGENTS.md", self._instructions),
            ("memory", self._memory),
            ("skills", self._skills),
            ("sessions", self._sessions),
        ):
            try:
                yield from part()
            except (RpcError, HostError, OSError, ValueError) as error:
                yield Outcome("failed", name, str(error))
        for name, why in _LEFT_BEHIND.items():
            if (self._source / name).exists():
                yield Outcome("dropped", name, why)
        for profile in sorted(self._source.glob("*.config.toml")):
            yield Outcome("dropped", profile.name, "write it as [profiles.NAME], or as an agent")

    def _settings(self) -> Iterator[Outcome]:
        ours = _toml(self._home.config)
        settings, dropped = config.translate(_toml(self._source / "config.toml"))
        other_model = any(ours.get(k) not in (None, settings.get(k)) for k in config.MODEL_KEYS)
        self._uses_openai = not other_model and config.provider(settings) == "openai"
        for path, value in config.entries(settings):
            key = config.dotted(path)
            present = (ours.get(path[0], {}) if len(path) > 1 else ours).get(path[-1])
            if present is not None or (other_model and key in config.MODEL_KEYS):
                yield Outcome(
                    "kept", key, "" if present == value else "hostd has a different value"
                )
                continue
            try:
                self._client.call("config.set", {"key": key, "value": value})
                yield Outcome("brought", key)
            except (RpcError, TypeError) as error:
                yield Outcome("dropped", key, str(error))
        for key, why in dropped.items():
            yield Outcome("dropped", key, why)
        if servers := settings.get("mcp_servers"):  # whose keys only their plugin knows
            for server in self._client.call("mcp.list")["servers"]:
                for warning in server["warnings"] if server["name"] in servers else ():
                    yield Outcome("dropped", f"in mcp_servers.{server['name']}", warning)

    def _login(self) -> Iterator[Outcome]:
        try:
            auth = dict(json.loads(read_text(self._source / "auth.json").strip() or "{}"))
        except (ValueError, TypeError):
            raise ValueError(f"{self._source / 'auth.json'} is not a JSON object.") from None
        stored = is_stored(self._client, _KEY)
        if auth.get(_KEY) and stored:
            yield Outcome("kept", _KEY)
        elif auth.get(_KEY):
            self._client.call("credentials.set", {"name": _KEY, "value": auth[_KEY]})
            yield Outcome("brought", _KEY)
        elif auth.get("tokens"):
            yield self._chatgpt_login(has_key=stored or bool(os.environ.get(_KEY)))
        elif self._uses_openai and not (stored or os.environ.get(_KEY)):
            yield Outcome("dropped", "login", "it is not in auth.json: run `hostd login openai`")

    def _chatgpt_login(self, *, has_key: bool) -> Outcome:
        runtime = _toml(self._home.config).get("runtime")
        if runtime == "codex":
            return Outcome("kept", "runtime")
        if runtime or has_key or not self._uses_openai:
            return Outcome("dropped", "ChatGPT login", "hostd already has a model configured")
        self._client.call("config.set", {"key": "runtime", "value": "codex"})
        return Outcome("brought", "ChatGPT login", 'as runtime = "codex": only Codex can use it')

    def _rules(self) -> Iterator[Outcome]:
        for file in sorted(self._source.glob("rules/*.rules")):
            name = f"rules/{file.name}"
            found, dropped = rules.translate(read_text(file))
            policy = self._client.call("policy.get")
            ours = parse_toml(policy["text"], self._home.policy).get("rules", [])
            new = [rule for n, rule in enumerate(found) if rule not in ours + found[:n]]
            if new:
                text = _joined(policy["text"], tomlkit.dumps({"rules": new}))
                self._client.call("policy.set", {"text": text, "revision": policy["revision"]})
                outside = sum(rule.get("sandbox") is False for rule in new)
                note = f", of which {outside} allow a command outside the sandbox" * bool(outside)
                yield Outcome("brought", name, plural(len(new), "rule") + note)
            elif found:
                yield Outcome("kept", name)
            for line, why in dropped.items():
                yield Outcome("dropped", f"{name}:{line}", why)

    def _instructions(self) -> Iterator[Outcome]:
        texts = (
            (n, read_text(self._source / n).strip()) for n in ("AGENTS.override.md", "AGENTS.md")
        )
        for rank, (name, text) in enumerate(pair for pair in texts if pair[1]):
            if rank:
                yield Outcome("dropped", name, "Codex reads the override in its place")
            elif text in (ours := read_text(self._home.instructions)):
                yield Outcome("kept", name)
            else:
                write_atomically(self._home.instructions, _joined(ours, text))
                yield Outcome("brought", name, "added below hostd's own" if ours else "")

    def _memory(self) -> Iterator[Outcome]:
        for file in sorted(self._source.glob("memories/[!.]*")):
            name = f"memories/{file.name}"
            if file.name not in ("MEMORY.md", "memory_summary.md"):
                yield Outcome("dropped", name, "Codex's working notes")
                continue
            ours, text = self._client.call("memory.get"), read_text(file).strip()
            if set(text.splitlines()) <= set(ours["text"].splitlines()):
                yield Outcome("kept", name)
            else:
                section = f"# From Codex\n\n{text}"  # or it would join the last project's facts
                edit = {"text": _joined(ours["text"], section), "revision": ours["revision"]}
                self._client.call("memory.set", edit)
                yield Outcome("brought", name)

    def _skills(self) -> Iterator[Outcome]:
        for skill in sorted(file.parent for file in self._source.glob("skills/[!.]*/SKILL.md")):
            name = f"skills/{skill.name}"
            if (copy := self._home.path / name).exists():
                yield Outcome("kept", name)
            else:
                shutil.copytree(skill, copy, symlinks=True)
                yield Outcome("brought", name)

    def _sessions(self) -> Iterator[Outcome]:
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
                yield Outcome("dropped", file.name, str(error))
        for verdict, count in counts.items():
            yield Outcome(verdict, plural(count, "session"))
        for what, count in dropped.items():
            yield Outcome("dropped", "in sessions", f"{what}: {count:,}")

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


def _toml(path: Path) -> dict[str, Any]:
    return parse_toml(read_text(path), path)


def _joined(ours: str, theirs: str) -> str:
    return f"{ours.rstrip()}\n\n{theirs.strip()}\n".lstrip("\n")
