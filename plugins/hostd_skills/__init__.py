"""Skills: the model sees each one's description, and loads its instructions when it needs them."""

import difflib
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from runtime_bridge import (
    Check,
    HostError,
    Limits,
    NotFound,
    RuntimeBridge,
    ToolContext,
    TurnInfo,
    hookimpl,
    read_text,
)
from runtime_bridge.protocol import SkillList, SkillSummary

from .catalog import SkillCatalog, project_folders, read_skills, split

INDEX_CHARACTERS = 16_000


class Settings(BaseModel):
    """The table `[plugins.skills]`."""

    model_config = ConfigDict(extra="forbid")

    folders: list[str] = Field(["~/.agents/skills"], description="More folders of skills.")


@hookimpl
async def hostd_setup(bridge: RuntimeBridge) -> None:
    home = Path((await bridge.call("host.info"))["home"])
    more = [home / Path(folder).expanduser() for folder in bridge.settings(Settings).folders]
    skills = Skills(home, [home / "skills", *more])
    bridge.add_hooks(skills)
    bridge.add_tool("skill", skills.load, read_only=True)
    bridge.add_method("skill.list", skills.list_skills)


@dataclass(eq=False)
class Skills:
    """The `skill` tool, the `skill.list` method, and the index of skills in the prompt."""

    _home: Path
    _own_folders: list[Path]

    def list_skills(self, cwd: str | None = None) -> SkillList:
        """The user's skills, and with `cwd` that project's; and why any were left out."""
        catalog = self._catalog(Path(cwd) if cwd else None)
        skills = [
            SkillSummary(name=skill.name, description=skill.description, path=str(skill.path))
            for skill in catalog.skills.values()
        ]
        return {"skills": skills, "problems": catalog.problems}

    def load(
        self,
        context: ToolContext,
        name: str,
        file: Annotated[str | None, Field(description="Another file of the skill.")] = None,
    ) -> str:
        """Load a skill's instructions."""
        skills = self._catalog(context.cwd, context.limits).skills
        if not (skill := skills.get(name)):
            near = ", ".join(difflib.get_close_matches(name[:100], skills, 10, 0)) or "none"
            raise NotFound(f"There is no skill {name[:100]!r}. Similar names: {near}.")
        folder = skill.path.parent.resolve()
        if file is None:
            return f"# Skill {name}, in {folder}\n\n{split(read_text(skill.path))[1]}"
        path = (folder / file).resolve()
        own = self._is_in_the_home(skill.path)
        if not (path.is_relative_to(folder) and (own or context.limits.can_read(path))):
            raise HostError(f"{file[:200]} is not among the skill's files.")
        if not path.is_file():
            raise NotFound(f"The skill has no file {file[:200]}.")
        return read_text(path)

    @hookimpl
    def hostd_instructions(self, turn: TurnInfo) -> str | None:
        if turn.compact or not (skills := self._catalog(turn.cwd, turn.limits).skills):
            return None
        share = INDEX_CHARACTERS // len(skills)
        lines = (f"- {name}: {skills[name].description[:share]}" for name in sorted(skills))
        return "\n".join([read_text(Path(__file__).parent / "prompts" / "index.md"), *lines])

    @hookimpl
    def hostd_doctor(self) -> list[Check]:
        return [Check("skills", "warning", problem) for problem in self._catalog(None).problems]

    def _is_in_the_home(self, path: Path) -> bool:
        """Whether the skill is in hostd's home, where only the user can write.

        Anywhere else, a symlink could point to a file that the sandbox hides.
        """
        return path.parents[1] in self._own_folders and path.is_relative_to(self._home)

    def _catalog(self, cwd: Path | None, limits: Limits | None = None) -> SkillCatalog:
        def may_read(path: Path) -> bool:
            return not limits or self._is_in_the_home(path) or limits.can_read(path)

        folders = [*(project_folders(cwd) if cwd else ()), *self._own_folders]
        return read_skills(dict.fromkeys(folders), may_read)
