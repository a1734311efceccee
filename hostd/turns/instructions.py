"""Assembles what the model is told besides the history: the same text for as long as possible."""

import os
import platform
import shutil
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from runtime_bridge import TurnInfo
from runtime_bridge.kernel import Registry

from ..gate.call_environment import CallEnvironment
from ..gate.sandboxing import Sandboxing
from ..home import Home
from . import circumstances
from .project_notes import project_notes

SMALL_WINDOW_NOTES = 2_000


@dataclass(eq=False)
class Instructions:
    """Writes a turn's instructions: environment, sandbox, config, agent, AGENTS.md and plugins."""

    _home: Home
    _registry: Registry
    _sandboxing: Sandboxing

    def __post_init__(self) -> None:
        self._statuses = circumstances.GitStatuses(self._sandboxing)

    async def for_turn(self, env: CallEnvironment, turn: TurnInfo, *, in_process: bool) -> str:
        """A runtime that is not `in_process` tells its model the date and the like by itself."""
        config = env.config
        budget = SMALL_WINDOW_NOTES if turn.compact else config.project_doc_max_bytes
        sections = [
            prompt("environment").format(cwd=env.cwd, system=platform.system(), shell=_shell()),
            None if turn.compact else self._about_the_sandbox(env, turn),
            self._about_the_mode(env),
            config.developer_instructions,
            env.agent.instructions if env.agent else None,
            env.session.state.settings.instructions,
            *project_notes(self._home.path, env.cwd, env.limits, budget),
        ]
        added = await env.call_hooks(self._registry, "hostd_instructions", turn=turn)
        sections += [result.value for result in added]
        if in_process and not turn.compact:  # last, since it differs between sessions
            sections.append(await circumstances.at_the_start(env, self._statuses))
        return "\n\n".join(dict.fromkeys(filter(None, sections)))

    def _about_the_mode(self, env: CallEnvironment) -> str | None:
        mode = env.session.state.settings.mode  # a sub-agent has the limits, but another task
        return prompt(f"mode-{mode}") if mode else None

    def _about_the_sandbox(self, env: CallEnvironment, turn: TurnInfo) -> str:
        names = [f"sandbox-{turn.limits.mode}"]
        confined = turn.limits.mode != "danger-full-access"
        if confined and env.may_use("shell") and not env.context.mode:
            leaving = "sandbox-never" if turn.approval_policy == "never" else "sandbox-escalate"
            names.append(leaving if self._sandboxing.provided else "sandbox-missing")
        return " ".join(map(prompt, names)).format(policy=turn.approval_policy)


def _shell() -> str:
    return "bash" if shutil.which("bash", path=os.defpath) else "sh"


@cache
def prompt(name: str) -> str:
    return (Path(__file__).parents[1] / "prompts" / f"{name}.md").read_text("utf-8").strip()
