"""The `worktree.*` methods: a git worktree and branch for one session, for parallel work."""

import os
import secrets
from contextlib import suppress
from pathlib import Path

import anyio

from runtime_bridge import HostError, InvalidArguments, RuntimeBridge, repository_root
from runtime_bridge.protocol import Worktree, WorktreeRemoval

from .git import Git, common_dir_of, git_dir_of

BRANCH_PREFIX = "hostd/"

_CACHES = ("__pycache__", "node_modules")
_MARKS_OF_A_CACHE = ("CACHEDIR.TAG", "pyvenv.cfg")


class Worktrees:
    """Creates worktrees, and removes those that hold no work."""

    def __init__(self, bridge: RuntimeBridge) -> None:
        self._bridge = bridge
        # Not in the Host's home, which an agent cannot read, nor in a cache, which may be cleared.
        data = Path(os.environ.get("XDG_DATA_HOME") or "~/.local/share").expanduser()
        self._folder = data.resolve() / "hostd" / "worktrees"
        self._one_at_a_time = anyio.Lock()  # git fails on a worktree that is half made

    async def create(self, cwd: str) -> Worktree:
        """Check out the HEAD of a folder's repository in a new worktree, on a new branch."""
        if not (Path(cwd).is_absolute() and Path(cwd).is_dir()):
            raise InvalidArguments(f"{cwd[:500]} is not the absolute path of a folder.")
        folder = Path(cwd).resolve()
        root = repository_root(folder)
        git = Git(self._bridge, root, {})
        if not ((root / ".git").exists() and await git.succeeds("rev-parse", "--verify", "HEAD")):
            raise InvalidArguments(
                f"A worktree needs a git repository with a commit: {cwd} has none."
            )
        token = secrets.token_hex(4)
        path, branch = self._folder / f"{root.name[:40]}-{token}", BRANCH_PREFIX + token
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        async with self._one_at_a_time:
            try:
                await git.run("worktree", "add", "-q", "-b", branch, str(path), "HEAD")
            except HostError:
                await git.succeeds("branch", "-D", branch)
                raise
        (inside := path / folder.relative_to(root)).mkdir(parents=True, exist_ok=True)
        return {"path": str(path), "branch": branch, "cwd": str(inside)}

    async def remove(self, path: str) -> WorktreeRemoval:
        """Remove a worktree and its branch, unless it holds work. `reason` then says which."""
        folder = Path(path)
        if folder.parent != self._folder or not (folder / ".git").is_file():
            raise InvalidArguments(f"{path[:500]} is not a worktree that worktree.create made.")
        branch = BRANCH_PREFIX + folder.name.rpartition("-")[2]
        main = Git(self._bridge, common_dir_of(git_dir_of(folder)), {})
        async with self._one_at_a_time:
            if reason := await self._work_in(folder, branch, main):
                return {"removed": False, "reason": reason}
            await main.run("worktree", "remove", path)
            await main.succeeds("branch", "-D", branch)
        return {"removed": True, "reason": None}

    async def _work_in(self, folder: Path, branch: str, main: Git) -> str | None:
        if await self._is_in_use(folder):
            return "a session is running in it"
        git = Git(self._bridge, folder, {})
        # Submodules are not entered: the agent can write their configuration.
        options = ("--untracked-files=normal", "--ignored=matching", "--ignore-submodules=all")
        for entry in await git.fields("status", "--porcelain", "-z", "--no-renames", *options):
            if not (entry.startswith("!!") and _is_cache(folder / entry[3:])):
                return "it has uncommitted files"
        for entry in await git.fields("ls-files", "-z", "-v", "--stage"):
            fields, _, name = entry.partition("\t")
            tag, mode = fields.split()[:2]
            if mode == "160000" and (folder / name / ".git").exists():
                return "it has a submodule"
            if tag != "H" and os.path.lexists(folder / name):  # assume-unchanged, skip-worktree
                return "it has files that git was told not to check for changes"
        tips = ("--ignore-missing", await git.text("rev-parse", "HEAD"), f"refs/heads/{branch}")
        others = ("HEAD", f"--exclude={branch}", "--branches", "--remotes", "--tags")
        if await main.text("rev-list", "-1", *tips, "--not", *others):
            return "it has commits that are on no other branch"
        return None

    async def _is_in_use(self, folder: Path) -> bool:
        sessions = (await self._bridge.call("session.list", {"limit": 1_000}))["sessions"]
        inside = {s["session_id"]: s for s in sessions if Path(s["cwd"]).is_relative_to(folder)}
        with suppress(HostError):
            commands = (await self._bridge.call("background.list"))["commands"]
            if any(command["session_id"] in inside for command in commands):
                return True
        return any(session["running"] for session in inside.values())


def _is_cache(path: Path) -> bool:
    return path.name in _CACHES or any((path / name).exists() for name in _MARKS_OF_A_CACHE)
