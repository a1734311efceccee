"""Assembles what the model is told besides the history: the same text for as long as possible."""

import os
import platform
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import webencodings

from runtime_bridge import Limits, TurnInfo, repository_root
from runtime_bridge.kernel import MAX_TEXT_FILE, Registry

from ..gate.call_environment import CallEnvironment
from ..gate.sandboxing import Sandboxing
from ..home import Home
from ..hooks import call_hooks

SMALL_WINDOW_NOTES = 2_000

_NAMES = ("AGENTS.override.md", "AGENTS.md", "CLAUDE.md")


@dataclass(eq=False)
class Instructions:
    """Writes a turn's instructions: environment, sandbox, config, agent, AGENTS.md and plugins."""

    _home: Home
    _registry: Registry
    _sandboxing: Sandboxing

    async def for_turn(self, env: CallEnvironment, turn: TurnInfo) -> str:
        config = env.config
        budget = SMALL_WINDOW_NOTES if turn.compact else config.project_doc_max_bytes
        sections = [
            prompt("environment").format(cwd=env.cwd, system=platform.system()),
            None if turn.compact else self._about_the_sandbox(turn),
            config.developer_instructions,
            env.agent.instructions if env.agent else None,
            env.session.state.settings.instructions,
            *project_notes(self._home.path, env.cwd, env.limits, budget),
        ]
        added = await call_hooks(self._registry, "hostd_instructions", env.mask, turn=turn)
        sections += [result.value for result in added]
        return "\n\n".join(dict.fromkeys(filter(None, sections)))

    def _about_the_sandbox(self, turn: TurnInfo) -> str:
        names = [f"sandbox-{turn.limits.mode}"]
        if turn.limits.mode != "danger-full-access":
            leaving = "sandbox-never" if turn.approval_policy == "never" else "sandbox-escalate"
            names.append(leaving if self._sandboxing.provided else "sandbox-missing")
        return " ".join(map(prompt, names)).format(policy=turn.approval_policy)


@cache
def prompt(name: str) -> str:
    return (Path(__file__).parents[1] / "prompts" / f"{name}.md").read_text("utf-8").strip()


def project_notes(home: Path, cwd: Path, limits: Limits, max_bytes: int) -> list[str]:
    """AGENTS.md from the home, then from the repository's root down to `cwd`.

    Past `max_bytes` the most general ones are cut, since the nearest matter most.
    """
    if not (max_bytes := min(max_bytes, MAX_TEXT_FILE)):
        return []
    notes = []
    for path in reversed([*_notes_in([home]), *filter(limits.can_read, _notes_in(_down_to(cwd)))]):
        try:
            with path.open("rb") as file:
                data = file.read(max_bytes + 1)
        except OSError as error:
            notes.append(f"# Instructions from {path}\n\n[Cannot be read: {error.strerror}.]")
            continue
        text = re.sub(r"\r\n?", "\n", webencodings.decode(data[:max_bytes], "utf-8")[0]).strip()
        if len(data) > max_bytes:
            text += "\n\n[Cut off here. Read the file for the rest.]"
        max_bytes = max(max_bytes - len(data), 0)
        if text:
            notes.append(f"# Instructions from {path}\n\n{text}")
    return notes[::-1]


def _down_to(cwd: Path) -> list[Path]:
    depth = len(cwd.parts) - len(repository_root(cwd).parts)
    return [*reversed(cwd.parents[:depth]), cwd]


def _notes_in(folders: list[Path]) -> Iterator[Path]:
    for folder in folders:
        spellings = (spelling for name in _NAMES for spelling in (name, name.lower()))
        if found := next(filter(os.path.isfile, map(folder.joinpath, spellings)), None):
            yield found
