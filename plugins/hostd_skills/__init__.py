"""Skills: the model sees each one's description, and loads its instructions when it needs them."""

import difflib
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from runtime_bridge import (
    Check,
    HostError,
    Limits,
    NotFound,
    Prompt,
    RuntimeBridge,
    ToolContext,
    TurnInfo,
    hookimpl,
    read_text,
    repository_root,
)
from runtime_bridge.protocol import CommandAlias, SkillList, SkillSummary

from .arguments import fill
from .catalog import (
    PROJECT_FOLDERS,
    PROJECT_PROMPTS,
    Skill,
    SkillCatalog,
    project_folders,
    read_skills,
)
from .front_matter import split
from .guard import SkillGuard
from .restrictions import Restrictions

INDEX_CHARACTERS = 16_000

_INLINE_COMMAND = re.compile(r"(?<!\S)!`[^`\s]|^```!", re.MULTILINE)


class Settings(BaseModel):
    """The table `[plugins.skills]`."""

    model_config = ConfigDict(extra="forbid")

    folders: list[str] = Field(["~/.agents/skills"], description="More folders of skills.")
    prompts: list[str] = Field([], description="More folders of Markdown prompts.")
    disabled: list[str] = Field([], description="Names or paths of skills to leave out.")


@hookimpl
async def hostd_setup(bridge: RuntimeBridge) -> None:
    home = Path((await bridge.call("host.info"))["home"])
    settings = bridge.settings(Settings)
    folders = [home / Path(folder).expanduser() for folder in ("skills", *settings.folders)]
    prompts = [home / Path(folder).expanduser() for folder in ("prompts", *settings.prompts)]
    skills = Skills(bridge, SkillGuard(bridge), home, folders, prompts, settings.disabled)
    bridge.add_command("skill", skills.start)
    bridge.add_hooks(skills)
    bridge.add_tool("skill", skills.load, read_only=True)
    bridge.add_method("skill.list", skills.list_skills)


@dataclass(eq=False)
class Skills:
    """The `skill` tool, the `skill.list` method, and the index of skills in the prompt."""

    _bridge: RuntimeBridge
    _guard: SkillGuard
    _home: Path
    _own_folders: list[Path]
    _own_prompts: list[Path]
    _disabled: list[str]

    async def start(self, session_id: str, text: str) -> Prompt:
        """start a skill or a prompt: /skill NAME [ARGUMENTS]"""
        name, *rest = text.split(maxsplit=1) or [""]
        cwd = Path((await self._bridge.call("session.get", {"session_id": session_id}))["cwd"])
        skill = _named(name, self._for_user(cwd))
        return Prompt(fill(await self._begin(skill, session_id), "".join(rest)))

    @hookimpl
    def hostd_commands(self, cwd: Path) -> list[CommandAlias]:
        return [
            CommandAlias(name=name, summary=skill.description, command="skill")
            for name, skill in self._for_user(cwd).items()
        ]

    def list_skills(self, cwd: str | None = None) -> SkillList:
        """The user's skills, and with `cwd` that project's; and why any were left out."""
        catalog = self._catalog(Path(cwd) if cwd else None)
        skills = [
            SkillSummary(name=skill.name, description=skill.description, path=str(skill.path))
            for skill in catalog.skills.values()
        ]
        return {"skills": skills, "problems": catalog.problems}

    async def load(
        self,
        context: ToolContext,
        name: str,
        file: Annotated[str | None, Field(description="Another file of the skill.")] = None,
    ) -> str:
        """Load a skill's instructions."""
        catalog = self._catalog(context.cwd, context.limits)
        # The instructions of a skill that the user has started may name its other files.
        folders = {key: each for key, each in catalog.skills.items() if not each.is_prompt}
        other_file = file is not None and Path(file).name.lower() != "skill.md"
        skill = _named(name, folders if other_file else catalog.for_model)
        folder = skill.path.parent.resolve()
        if file is None:
            return await self._begin(skill, context.session_id)
        path = (folder / file).resolve()
        own = self._is_in_the_home(skill.path)
        if not (path.is_relative_to(folder) and (own or context.limits.can_read(path))):
            raise HostError(f"{file[:200]} is not among the skill's files.")
        if not path.is_file():
            raise NotFound(f"The skill has no file {file[:200]}.")
        return read_text(path)

    @hookimpl
    def hostd_instructions(self, turn: TurnInfo) -> str | None:
        if turn.compact or not (skills := self._catalog(turn.cwd, turn.limits).for_model):
            return None
        share = INDEX_CHARACTERS // len(skills)
        lines = (f"- {name}: {skills[name].description[:share]}" for name in sorted(skills))
        return "\n".join([read_text(Path(__file__).parent / "prompts" / "index.md"), *lines])

    @hookimpl
    def hostd_doctor(self) -> list[Check]:
        return [Check("skills", "warning", problem) for problem in self._catalog(None).problems]

    async def _begin(self, skill: Skill, session_id: str) -> str:
        """Put a skill's restrictions in force, and return its instructions."""
        text = read_text(skill.path)
        await self._guard.add(session_id, Restrictions.of(skill.name, text))
        return _instructions(skill, text)

    def _for_user(self, cwd: Path) -> dict[str, Skill]:
        project = repository_root(cwd)

        def may_read(path: Path) -> bool:
            """An agent could leave a link to a hidden file in the project."""
            return self._is_own(path) or path.resolve().is_relative_to(project)

        skills = self._read(cwd, may_read).skills
        return {name: skill for name, skill in skills.items() if skill.for_user}

    def _is_in_the_home(self, path: Path) -> bool:
        """Whether the skill is in hostd's home, where only the user can write.

        Anywhere else, a symlink could point to a file that the sandbox hides.
        """
        return self._is_own(path) and path.is_relative_to(self._home)

    def _is_own(self, path: Path) -> bool:
        return any(map(path.is_relative_to, (*self._own_folders, *self._own_prompts)))

    def _catalog(self, cwd: Path | None, limits: Limits | None = None) -> SkillCatalog:
        def may_read(path: Path) -> bool:
            return not limits or self._is_in_the_home(path) or limits.can_read(path)

        return self._read(cwd, may_read)

    def _read(self, cwd: Path | None, may_read: Callable[[Path], bool]) -> SkillCatalog:
        folders = [*(project_folders(cwd, PROJECT_FOLDERS) if cwd else ()), *self._own_folders]
        prompts = [*(project_folders(cwd, PROJECT_PROMPTS) if cwd else ()), *self._own_prompts]
        return read_skills(dict.fromkeys(folders), dict.fromkeys(prompts), may_read, self._disabled)


def _named(name: str, skills: dict[str, Skill]) -> Skill:
    if name not in skills:
        near = ", ".join(difflib.get_close_matches(name[:100], skills, 10, 0)) or "none"
        raise NotFound(f"There is no skill {name[:100]!r}. Similar names: {near}.")
    return skills[name]


def _instructions(skill: Skill, text: str) -> str:
    body, folder = split(text)[1], str(skill.path.parent.resolve())
    if _INLINE_COMMAND.search(body):  # Claude Code runs those itself; here they pass the gate
        body += "\n\n" + read_text(Path(__file__).parent / "prompts" / "commands.md").strip()
    if skill.is_prompt:
        return body
    return f"# Skill {skill.name}, in {folder}\n\n{body.replace('${CLAUDE_SKILL_DIR}', folder)}"
