"""Where hooks come from: the user's files, and the copy of a project's that the user trusted."""

import hashlib
import os
from pathlib import Path

from runtime_bridge import (
    Audit,
    Caller,
    Check,
    Conflict,
    HostError,
    InvalidArguments,
    RuntimeBridge,
    hookimpl,
    read_text,
    repository_root,
    write_atomically,
)
from runtime_bridge.protocol import Empty, ProjectHooks

from .file import HookFile, joined, parse

PROJECT_FILES = (
    ".hostd/hooks.json",
    ".codex/hooks.json",
    ".codex/config.toml",
    ".claude/settings.json",
    ".claude/settings.local.json",
)


class Sources:
    """Reads the hooks in force, and handles `hooks.get` and `hooks.trust`."""

    def __init__(self, bridge: RuntimeBridge, own_files: list[Path], notifier: HookFile) -> None:
        self._notifier = notifier
        self._bridge = bridge
        self._own_files = own_files
        self._copies = bridge.data_dir

    def project_of(self, cwd: Path) -> Path:
        """The nearest repository with trusted hooks, so that `git init` in it removes none."""
        root = repository_root(cwd)
        outer = (up for up in root.parents if os.path.lexists(up / ".git") and up != Path.home())
        return next((each for each in (root, *outer) if self._copy(each).exists()), root)

    def in_force(self, project: Path) -> list[HookFile]:
        """A project's own file is never run, so an agent can neither add nor remove a hook."""
        own = [_read(file, of_project=False) for file in self._own_files]
        return [*own, _read(self._copy(project), of_project=True), self._notifier]

    def get(self, cwd: str) -> ProjectHooks:
        """A project's command hooks, and whether the user trusts them as they are now."""
        project = _project(cwd)
        files = (project / name for name in PROJECT_FILES)
        read = {file: _read(file, of_project=True) for file in files if file not in self._own_files}
        paths, found = [str(file) for file in read if read[file].text], joined(read.values())
        return {
            "path": paths[0] if paths else str(project / PROJECT_FILES[0]),
            "paths": paths,
            "text": found.text,
            "revision": hashlib.sha256(found.text.encode()).hexdigest(),
            "trusted": found.text == read_text(self._copy(project)),
            "skipped": list(found.skipped),
        }

    async def trust(self, caller: Caller, cwd: str, revision: str | None) -> Empty:
        """Trust a project's hooks at the `revision` that was shown. Null takes that back."""
        audit: Audit = await self._bridge.require("audit")
        project, current = _project(cwd), self.get(cwd) if revision else None
        if current and current["revision"] != revision:
            raise Conflict(f"The hooks of {project} changed after they were shown. Look again.")
        what = "hooks.trusted" if current else "hooks.distrusted"
        audit.record("setting", what=what, project=project, by=caller.name, sha256=revision)
        if current and current["text"]:
            write_atomically(self._copy(project), current["text"])
        else:
            self._copy(project).unlink(missing_ok=True)
        return {}

    @hookimpl
    def hostd_doctor(self) -> list[Check]:
        checks = []
        for number, file in enumerate(self._own_files):
            try:
                checks += [Check("hooks", "warning", line) for line in _read(file, False).skipped]
            except HostError as error:
                checks.append(Check("hooks", "error", str(error)))
            if number and not file.exists():
                checks.append(Check("hooks", "warning", f"{file} does not exist."))
        return checks

    def _copy(self, project: Path) -> Path:
        return self._copies / f"{hashlib.sha256(os.fsencode(project)).hexdigest()[:32]}.json"


def _read(file: Path, of_project: bool) -> HookFile:
    regular = os.path.isfile(file)  # noqa: PTH113 (pathlib raises where it may not look)
    return parse(read_text(file), file, of_project=of_project) if regular else HookFile()


def _project(cwd: str) -> Path:
    if not (os.path.isabs(cwd) and os.path.isdir(cwd)):  # noqa: PTH112, PTH117
        raise InvalidArguments(f"{cwd[:500]!r} is not the absolute path of a folder that exists.")
    return repository_root(Path(cwd).resolve())
