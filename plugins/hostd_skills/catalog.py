"""Finds skills, which are folders with a SKILL.md, and prompts, which are Markdown files."""

import os
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path

from runtime_bridge import HostError, read_text, repository_root

from .front_matter import load, split

PROJECT_FOLDERS = (".agents/skills", ".hostd/skills", ".codex/skills", ".claude/skills")
PROJECT_PROMPTS = (".hostd/prompts", ".codex/prompts", ".claude/commands")
MAX_SKILLS = 1_000
MAX_NAME = 64
MAX_DESCRIPTION = 1_024
MAX_DEPTH = 6
MAX_FOLDERS = 2_000

_SPELLINGS = ("SKILL.md", "skill.md", "Skill.md", "SKILL.MD")
_FALSE = ("false", "no", "off", "0")


@dataclass(frozen=True, slots=True)
class Skill:
    """A skill's name and description, and the path of its instructions."""

    name: str
    description: str
    path: Path
    for_model: bool = True
    """If false, only the user can start it."""
    for_user: bool = True
    is_prompt: bool = False
    """Whether it is one file, with no folder of its own."""


@dataclass(slots=True)
class SkillCatalog:
    """The skills that were found, and the reasons why others were skipped."""

    skills: dict[str, Skill] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)

    @property
    def for_model(self) -> dict[str, Skill]:
        """The skills that the model may load."""
        return {name: skill for name, skill in self.skills.items() if skill.for_model}


def project_folders(cwd: Path, names: Collection[str]) -> Iterator[Path]:
    """Return those of these folders that exist from `cwd` up to the repository root, in order."""
    upwards = [cwd, *cwd.parents]
    top = upwards.index(repository_root(cwd))
    paths = (f"{folder}/{name}" for folder in upwards[: top + 1] for name in names)
    return map(Path, filter(os.path.isdir, paths))


def read_skills(
    folders: Iterable[Path],
    prompts: Iterable[Path],
    may_read: Callable[[Path], bool],
    disabled: Collection[str],
) -> SkillCatalog:
    """Collect the skills and prompts in these folders. If two have one name, the first wins.

    `disabled` holds names, and paths of a skill's folder or file.
    """
    catalog = SkillCatalog()
    off = {os.path.realpath(os.path.expanduser(each)) for each in disabled if "/" in each}  # noqa: PTH111
    files = [(path, "") for top in folders for path in _walk(top, _skill_in, catalog)]
    files += [
        (p, _prompt_name(p, top)) for top in prompts for p in _walk(top, _prompts_in, catalog)
    ]
    for path, prompt_name in files:
        if not may_read(path) or off.intersection(map(os.path.realpath, (path, path.parent))):
            continue
        if len(catalog.skills) == MAX_SKILLS:
            catalog.problems.append(f"{path}: past the limit of {MAX_SKILLS} skills")
            break
        try:
            skill = _read_skill(path, prompt_name, path.stat().st_ctime_ns)
            if skill.for_model and not _allows_implicit_use(path.parent / "agents/openai.yaml"):
                skill = replace(skill, for_model=False)
            if skill.name not in disabled and not (prompt_name and path.stem in disabled):
                catalog.skills.setdefault(skill.name, skill)
        except (HostError, OSError) as error:
            catalog.problems.append(str(error))
    return catalog


def _walk(
    top: Path, files_in: Callable[[Path], list[Path]], catalog: SkillCatalog
) -> Iterator[Path]:
    """Search a folder level by level. It follows links, and skips hidden folders."""
    if not os.path.isdir(top):  # noqa: PTH112 (pathlib may raise)
        return
    waiting, seen = deque([(top, 0)]), set[str]()
    while waiting:
        folder, depth = waiting.popleft()
        if (real := os.path.realpath(folder)) in seen:
            continue
        if len(seen) == MAX_FOLDERS:
            catalog.problems.append(f"{top}: only {MAX_FOLDERS} of its folders are searched")
            return
        seen.add(real)
        with suppress(OSError):
            yield from (found := files_in(folder))
            # What lies inside a skill belongs to it, such as the SKILL.md of an example.
            if depth < MAX_DEPTH and not (depth and found and found[0].name in _SPELLINGS):
                below = (p for p in sorted(folder.glob("[!.]*")) if p.name != "node_modules")
                waiting.extend((path, depth + 1) for path in filter(os.path.isdir, below))


def _skill_in(folder: Path) -> list[Path]:
    return list(filter(os.path.isfile, (folder / name for name in _SPELLINGS)))[:1]


def _prompts_in(folder: Path) -> list[Path]:
    return list(filter(os.path.isfile, sorted(folder.glob("[!.]*.[mM][dD]"))))


def _prompt_name(path: Path, top: Path) -> str:
    """`git/commit.md` is `git:commit`, as in Claude Code."""
    return ":".join(path.relative_to(top).with_suffix("").parts)


@lru_cache(maxsize=4 * MAX_SKILLS)
def _read_skill(path: Path, prompt_name: str, _changed_at: int) -> Skill:
    is_prompt = bool(prompt_name)
    fields, body = split(read_text(path))
    description = fields.get("description") or (body.partition("\n")[0] if is_prompt else "")
    if not description:
        raise HostError(f"{path}: start it with three lines: ---, description: WHEN TO USE IT, ---")
    name = prompt_name or fields.get("name") or path.parent.name
    return Skill(
        name.encode(errors="replace").decode()[:MAX_NAME],
        description[:MAX_DESCRIPTION],
        path,
        for_model=not is_prompt and fields.get("disable-model-invocation", "no").lower() in _FALSE,
        for_user=fields.get("user-invocable", "yes").lower() not in _FALSE,
        is_prompt=is_prompt,
    )


def _allows_implicit_use(file: Path) -> bool:
    """Read Codex's file beside a skill. A setting that cannot be read counts as a no."""
    text = read_text(file) if os.path.isfile(file) else ""  # noqa: PTH113 (pathlib may raise)
    if "allow_implicit_invocation" not in text.lower():
        return True
    match load(text.lower()):
        case {"policy": {"allow_implicit_invocation": str(allowed)}}:
            return allowed in ("true", "yes", "on")
        case document:
            return isinstance(document, dict)
