"""The agents of a home: one file each, one scope each, and every earlier revision."""

import hashlib
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, NonNegativeInt, PositiveInt, ValidationError

from runtime_bridge import (
    Caller,
    Conflict,
    HostError,
    InvalidArguments,
    NotFound,
    RuntimeBridge,
    read_text,
    write_atomically,
)
from runtime_bridge.kernel import (
    MAX_TEXT_FILE,
    TOOLS,
    Scope,
    Stamp,
    ensure_format,
    explain,
    invalid,
    parse_toml,
    stamp,
    storage_error,
)
from runtime_bridge.protocol import (
    AgentChanged,
    AgentFile,
    AgentRevisions,
    Agents,
    AgentSummary,
    AgentText,
    Empty,
)

from .editing import with_value
from .preset import FORMAT, MODEL_ROUTES, Preset, names_tool

POLL_INTERVAL = 0.5

_NAME = re.compile(r"\w[\w.-]{0,63}")


@dataclass(slots=True)
class Agent:
    """The loading state of one agent's file."""

    loaded: Stamp = None
    scope: Scope | None = None
    preset: Preset | None = None
    revision: int = 0
    error: str | None = None
    retry: bool = False
    """The error is not in the file's text, so it may pass without an edit."""


class AgentStore:
    """Loads, saves and versions the agents' files.

    An edit, by RPC or in an editor, is a new generation. A bad file keeps the last good one.
    """

    def __init__(
        self, scope: Scope, folder: Path, policy_error: Callable[[Preset, Path], str | None]
    ) -> None:
        self._policy_error = policy_error
        self._scope = scope
        self._folder = folder
        self._agents: dict[str, Agent] = {}
        self._polled: dict[str, Stamp] = {}
        RuntimeBridge(scope).every(POLL_INTERVAL, self._poll)
        self.refresh()

    def preset(self, name: str) -> Preset:
        """The published revision, after any edit that was saved a moment ago."""
        self._follow_file(name)
        if entry := self._scope.kernel.registry.get(MODEL_ROUTES, name):
            return entry.value
        if agent := self._agents.get(name):
            raise HostError(agent.error or "", kind="invalid_config")
        raise self._not_found(name)

    def refresh(self) -> None:
        for name in self._stamps() | dict.fromkeys(self._agents):
            self._follow_file(name)

    def list_agents(self) -> Agents:
        """Every agent, with the revision in force and what is wrong with its file, if anything."""
        self.refresh()
        kept = {file.parent.name for file in self._folder.glob("revisions/*/1.toml")}
        return {
            "agents": [self._describe(name) for name in sorted(self._agents)],
            "deleted": sorted(filter(_NAME.fullmatch, kept - self._agents.keys())),
        }

    def get(self, name: str, revision: PositiveInt | None = None) -> AgentFile:
        """An agent's settings and the text of its file: as in force, or at an earlier revision."""
        if revision is None:
            self.preset(name)  # which raises if there is none in force
            revision = self._agents[name].revision
        text = read_text(path := self._revision_path(name, revision))
        if not path.exists():
            raise NotFound(f"The agent {name} has no revision {revision}. See agent.revisions.")
        preset = {}
        with suppress(HostError):  # a text with an error is kept when it is written over
            parsed = self._parsed(name, text, path)
            preset = parsed.model_dump(exclude={"name", "format"}, exclude_unset=True)
        return {"name": name, "revision": revision, "preset": preset, "text": text}

    def save(
        self,
        caller: Caller,
        name: str,
        preset: dict[str, Any],
        revision: NonNegativeInt | None = None,
    ) -> AgentSummary:
        """Create an agent, or give it these settings and no others. Comments are kept.

        With a `revision`, only if that one is in force. 0 means that there is no such agent yet.
        """
        self._follow_file(name)  # so that an edit saved a moment ago is kept as a revision
        agent = self._agents.get(name)
        if revision == 0 and agent:
            raise Conflict(f"There is an agent named {name} already.")
        if revision and revision != (agent and agent.revision):
            raise Conflict(f"The agent {name} changed meanwhile. Read it again, and redo the edit.")
        text = read_text(path := self._path(name))
        try:
            old = parse_toml(text, path)
        except HostError:
            text, old = "", {}
        if preset.get("tools") != old.get("tools"):
            self._check_letter_case(preset.get("tools"))
        new = {"format": FORMAT, **preset, "name": None}
        for key in new | old:
            if new.get(key) != old.get(key):
                text = with_value(text, [key], new.get(key))
        return self._write(name, text, caller)

    def read(self, name: str) -> AgentText:
        """An agent's file as it is now, even if it has an error."""
        self._follow_file(name)
        if name not in self._agents:
            raise self._not_found(name)
        text = read_text(path := self._path(name))
        return {"path": str(path), "text": text, "revision": _digest(text)}

    def write(
        self,
        caller: Caller,
        name: str,
        text: Annotated[str, Field(max_length=MAX_TEXT_FILE)],
        revision: str | None = None,
    ) -> AgentSummary:
        """Replace an agent's file, if the text is valid and agent.read's `revision` is current."""
        if revision not in (None, _digest(read_text(self._path(name)))):
            raise Conflict(f"The agent {name} changed meanwhile. Read it again, and redo the edit.")
        return self._write(name, text, caller)

    def revisions(self, name: str) -> AgentRevisions:
        """An agent's revisions, oldest first. They outlast its deletion."""
        self._follow_file(name)
        if not (numbers := self._revision_numbers(name)):
            raise self._not_found(name)
        return {"revisions": [{"revision": n, "time": self._saved_at(name, n)} for n in numbers]}

    def restore(self, caller: Caller, name: str, revision: PositiveInt) -> AgentSummary:
        """Put an earlier revision in force again, as a new one."""
        return self._write(name, self.get(name, revision)["text"], caller)

    def delete(self, caller: Caller, name: str) -> Empty:
        """Remove an agent. agent.restore brings it back."""
        self._follow_file(name)
        if name not in self._agents:
            raise self._not_found(name)
        try:
            self._path(name).unlink()
        except OSError as error:
            raise storage_error(self._path(name), error) from None
        self._follow_file(name, by=caller.name)
        return {}

    def _write(self, name: str, text: str, caller: Caller) -> AgentSummary:
        self._parsed(name, text, path := self._path(name))
        replaced = {}
        with suppress(HostError):  # a broken file may be written over, but not a newer one
            replaced = parse_toml(read_text(path), path)
        ensure_format(path, replaced.get("format"), FORMAT)
        self._follow_file(name)
        if name in self._agents and self._agents[name].error:
            with suppress(HostError):
                self._keep_revision(name, read_text(path))  # so that the broken text is not lost
        write_atomically(path, text)
        self._follow_file(name, by=caller.name)
        return self._describe(name)

    def _check_letter_case(self, patterns: object) -> None:
        """`Shell` would leave an agent without tools. Other unknown names may come later."""
        known = [tool.name for tool in self._scope.kernel.registry.all(TOOLS)]
        for pattern in map(str, patterns if isinstance(patterns, list) else ()):
            exact, lower = (
                any(names_tool(p, t) for t in known) for p in (pattern, pattern.lower())
            )
            if lower and not exact:
                raise InvalidArguments(f"tools: there is no {pattern}. Write {pattern.lower()}.")

    def _poll(self) -> None:
        earlier, self._polled = self._polled, self._stamps()
        if self._polled == earlier:  # else an editor may be halfway through saving
            self.refresh()

    def _follow_file(self, name: str, *, by: str | None = None) -> None:
        """`by` names the client that has just written it."""
        now = stamp(path := self._path(name))
        agent = self._agents.get(name) or Agent()
        unchanged, before = now == agent.loaded and not by, agent.error
        if unchanged and not agent.retry:
            return
        agent.loaded, agent.retry = now, False
        if now is None:
            del self._agents[name]
            if agent.scope:
                agent.scope.release()
        else:
            self._agents[name] = agent
            try:
                self._activate(name, agent, read_text(path))
            except HostError as error:
                agent.error = str(error)
                agent.retry = "errno" in error.details or error.kind == "storage"
        if unchanged and agent.error == before:
            return
        self._scope.kernel.emit(
            AgentChanged(type="agent.changed", name=name, revision=agent.revision, by=by)
        )

    def _activate(self, name: str, agent: Agent, text: str) -> None:
        preset = self._parsed(name, text, self._path(name))
        revision = self._keep_revision(name, text)
        agent.error = None
        if revision == agent.revision:
            return
        kernel, old = self._scope.kernel, agent.scope
        agent.scope = kernel.generations.activate(self._scope, f"agent:{name}")
        kernel.registry.add(agent.scope, MODEL_ROUTES, name, preset)
        kernel.generations.publish(agent.scope)
        agent.preset, agent.revision = preset, revision
        if old:
            old.release()

    def _keep_revision(self, name: str, text: str) -> int:
        last = max(self._revision_numbers(name), default=0)
        if last and read_text(self._revision_path(name, last)) == text:
            return last
        write_atomically(self._revision_path(name, last + 1), text)
        return last + 1

    def _describe(self, name: str) -> AgentSummary:
        agent = self._agents[name]
        return {
            "name": name,
            "description": agent.preset.description if agent.preset else "",
            "revision": agent.revision,
            "generation": agent.scope.activation.generation if agent.scope else None,
            "error": agent.error,
        }

    def _stamps(self) -> dict[str, Stamp]:
        with suppress(OSError):
            files = self._folder.glob("*.toml")
            return {file.stem: stamp(file) for file in files if _NAME.fullmatch(file.stem)}
        return {}

    def _path(self, name: str) -> Path:
        if not _NAME.fullmatch(name):
            raise InvalidArguments("An agent's name has up to 64 letters, digits, dots and dashes.")
        return self._folder / f"{name}.toml"

    def _revision_path(self, name: str, revision: int) -> Path:
        return self._folder / "revisions" / self._path(name).stem / f"{revision}.toml"

    def _revision_numbers(self, name: str) -> list[int]:
        files = self._revision_path(name, 0).parent.glob("*.toml")
        return sorted(int(file.stem) for file in files if file.stem.isdecimal())

    def _saved_at(self, name: str, revision: int) -> str:
        modified = self._revision_path(name, revision).stat().st_mtime
        return datetime.fromtimestamp(modified, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")

    def _not_found(self, name: str) -> NotFound:
        known = ", ".join(sorted(self._stamps())) or "none"
        return NotFound(f"There is no agent {name!r} in {self._folder} (there are: {known}).")

    def _parsed(self, name: str, text: str, path: Path) -> Preset:
        tables = parse_toml(text, path)
        ensure_format(path, tables.get("format"), FORMAT)
        try:
            preset = Preset.model_validate(tables | {"name": name})
        except ValidationError as error:
            keys = ", ".join(key for key in Preset.model_fields if key != "name")
            raise invalid(path, f"{explain(error)}. An agent's keys are: {keys}.") from None
        if error_text := self._policy_error(preset, path):
            raise HostError(error_text, kind="invalid_config")
        return preset


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()
