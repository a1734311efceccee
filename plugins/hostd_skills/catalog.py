"""Finds the folders that hold a SKILL.md, and reads its front matter."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from runtime_bridge import HostError, read_text, repository_root

PROJECT_FOLDERS = (".agents/skills", ".hostd/skills", ".codex/skills", ".claude/skills")
MAX_SKILLS = 1_000
MAX_NAME = 64
MAX_DESCRIPTION = 1_024

_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.{0,16384}?)\n---[ \t]*(?:\n|\Z)", re.DOTALL)
_FIELD = re.compile(r"^(\w+)[ \t]*:[ \t]*(.*)$", re.MULTILINE)


@dataclass(frozen=True, slots=True)
class Skill:
    """A skill's name and description, and the path of its SKILL.md."""

    name: str
    description: str
    path: Path


@dataclass(slots=True)
class SkillCatalog:
    """The skills that were found, and the reasons why others were skipped."""

    skills: dict[str, Skill] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)


def project_folders(cwd: Path) -> Iterator[Path]:
    """Return the skill folders from `cwd` up to the repository root, nearest first."""
    upwards = [cwd, *cwd.parents]
    top = upwards.index(repository_root(cwd))
    return (folder / name for folder in upwards[: top + 1] for name in PROJECT_FOLDERS)


def read_skills(folders: Iterable[Path], may_read: Callable[[Path], bool]) -> SkillCatalog:
    """Collect the skills in these folders. If two have the same name, the first wins."""
    catalog = SkillCatalog()
    for path in filter(may_read, (path for folder in folders for path in _files_in(folder))):
        if len(catalog.skills) == MAX_SKILLS:
            catalog.problems.append(f"{path}: past the limit of {MAX_SKILLS} skills")
            break
        try:
            skill = _read_skill(path, path.stat().st_ctime_ns)
            catalog.skills.setdefault(skill.name, skill)
        except (HostError, OSError) as error:
            catalog.problems.append(str(error))
    return catalog


def split(text: str) -> tuple[dict[str, str], str]:
    """Split a SKILL.md into the text fields of its front matter, and its body."""
    import yaml

    text = re.sub(r"\r\n?", "\n", text)
    if not (found := _FRONT_MATTER.match(text)):
        return {}, text.strip()
    try:
        pairs = yaml.load(found[1], yaml.BaseLoader).items()  # this loader makes only strings
    except (yaml.YAMLError, AttributeError, RecursionError):
        pairs = _FIELD.findall(found[1])  # people write "description: Use when: ...", unquoted
    fields = {
        key.lower(): " ".join(value.split()) for key, value in pairs if isinstance(value, str)
    }
    return fields, text[found.end() :].strip()


def _files_in(folder: Path) -> Iterator[Path]:
    with suppress(OSError):
        for skill in sorted(folder.iterdir()):
            spellings = (skill / name for name in ("SKILL.md", "skill.md", "Skill.md", "SKILL.MD"))
            if path := next(filter(os.path.isfile, spellings), None):  # Path.is_file may raise
                yield path


@lru_cache(maxsize=4 * MAX_SKILLS)
def _read_skill(path: Path, _changed_at: int) -> Skill:
    fields, _ = split(read_text(path))
    if not fields.get("description"):
        raise HostError(f"{path}: start it with three lines: ---, description: WHEN TO USE IT, ---")
    name = fields.get("name") or path.parent.name.encode(errors="replace").decode()
    return Skill(name[:MAX_NAME], fields["description"][:MAX_DESCRIPTION], path)
