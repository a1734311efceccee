"""A git repository of hostd's own, whose work tree is the user's folder. A snapshot is a tree.

It borrows the objects and the stat cache of the user's repository, so a snapshot copies only
what is not committed. It never runs `git add` or `git status`: they would enter nested
repositories, whose configuration the agent can write.
"""

import fcntl
import os
import shutil
import stat
import tempfile
import time
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import anyio
import anyio.to_thread

from runtime_bridge import HostError, RuntimeBridge

from .git import Git
from .survey import (
    Repository,
    TooLarge,
    among,
    in_the_way,
    sort_out,
    still_there,
    unlike_their_blobs,
    untouched_since,
)

MAX_DIFF = 1 << 20
MAX_PATHS_IN_ARGV = 100

_CHANGES = {"A": "added", "D": "deleted"}
_EXACT_BYTES = "* -text -filter -ident -working-tree-encoding !eol !diff\n"


@dataclass(frozen=True, slots=True)
class Snapshot:
    tree: str
    left_out: Sequence[str]
    """Files and folders that it does not cover: hidden, too large, or nested repositories."""
    time: float


class Shadow:
    def __init__(self, bridge: RuntimeBridge, folder: Path, root: Path) -> None:
        self._bridge = bridge
        self._folder = folder
        self._root = root
        self._git = Git(bridge, folder, root)

    @asynccontextmanager
    async def locked(self) -> AsyncIterator[None]:
        """Needed around all else: another generation of the plugin, or Host, may be at work."""
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with (self._folder / "lock").open("w") as lock:
            while True:
                with suppress(BlockingIOError):
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                await anyio.sleep(0.02)
            (self._folder / "index.lock").unlink(missing_ok=True)  # of a git that was killed
            yield

    async def snapshot(self, hidden: Sequence[str]) -> Snapshot:
        if Path.home().resolve().is_relative_to(self._root):
            raise HostError(
                f"{self._root} is or contains your home folder, which other programs also change."
            )
        if not self._root.is_dir():
            raise HostError(f"{self._root} does not exist. Create it again to restore its files.")
        repository = Repository.at(self._root)
        if (self._folder / "ready").exists():
            try:
                return await self._update(repository, hidden)
            except TooLarge:  # the repository may hold them by now, as after a pull
                if not repository:
                    raise
        await self._create()
        if repository:
            await self._borrow(repository)
        (self._folder / "ready").touch()
        return await self._update(repository, hidden)

    async def comparable_with(self, then: Snapshot) -> Snapshot:
        """The folder now, as far as `then` covers it, whatever has been ignored since."""
        now = await self.snapshot(then.left_out)
        changes = await self.changes(then.tree, now.tree)
        added = [path for path, change in changes.items() if change == "added"]
        passed_over = await self._older_than(then, now, added)
        if any(Path(path).name == ".gitignore" for path in changes):
            passed_over += await self._ignored_in(then.tree, added)
        elif added:
            passed_over += await _ignored(self._git, added)
        missed = [path for path, change in changes.items() if change == "deleted"]
        missed = await anyio.to_thread.run_sync(still_there, self._root, missed)
        if not (passed_over or missed):
            return now
        await self._forget(passed_over)
        await self._copy(missed)
        return Snapshot(await self._write_tree(), [*now.left_out, *passed_over], now.time)

    async def changes(self, old: str, new: str) -> dict[str, str]:
        return _by_path(await self._git.paths("diff-tree", "-r", "-z", "--name-status", old, new))

    async def diff(self, old: str, new: str) -> str:
        await self._ensure_stored(old, new)
        patch = await self._git.run("diff-tree", "-r", "-p", old, new, limit=MAX_DIFF + 1)
        ending = "\n[The diff is cut off.]\n" if len(patch) > MAX_DIFF else ""
        return patch[:MAX_DIFF].decode(errors="replace") + ending

    async def ensure_switchable(self, now: str, then: str) -> None:
        """git would write over an ignored file without a word, and no undo could bring it back."""
        await self._ensure_stored(now, then)
        changes = await self.changes(now, then)
        if path := await anyio.to_thread.run_sync(in_the_way, self._root, changes):
            raise HostError(f"{path} would be overwritten, and is in no checkpoint. Move it first.")

    async def switch(self, now: str, then: str, cwd: Path) -> None:
        """Make the files those of `then`. It changes nothing if one has changed since `now`."""
        changes = await self.changes(now, then)
        modes = {
            self._root / path: status.st_mode
            for path, change in changes.items()
            if change == "modified"
            and stat.S_ISREG((status := (self._root / path).lstat()).st_mode)
        }
        # git removes each folder that it empties, except the one that it runs in.
        spared = cwd if cwd.is_dir() and cwd.resolve().is_relative_to(self._root) else None
        with anyio.CancelScope(shield=True):  # a caller that goes away must not leave it half done
            await self._git.run("read-tree", "-m", "-u", now, then, cwd=spared)
        for path, mode in modes.items():  # git knows only of the run bit
            if (mode ^ (restored := path.lstat().st_mode)) & 0o100 == 0 and stat.S_ISREG(restored):
                path.chmod(stat.S_IMODE(mode))

    async def prune(self, trees: Iterable[str]) -> None:
        await self._git.run("prune", "--", *trees)

    async def _create(self) -> None:
        for name in ("objects/info", "refs", "info"):
            (self._folder / name).mkdir(parents=True, exist_ok=True)
        (self._folder / "HEAD").write_text("ref: refs/heads/none\n")
        (self._folder / "config").write_text("[core]\nquotePath = false\nlooseCompression = 1\n")
        (self._folder / "info" / "attributes").write_text(_EXACT_BYTES)
        if excludes := await self._git.users_setting("core.excludesFile"):
            await self._git.run("config", "core.excludesFile", excludes)

    async def _borrow(self, repository: Repository) -> None:
        index = self._folder / "index"
        (self._folder / "ready").unlink(missing_ok=True)
        try:
            alternates = self._folder / "objects" / "info" / "alternates"
            alternates.write_bytes(os.fsencode(repository.objects) + b"\n")
            shutil.copy2(repository.index, index)  # its time tells what may be stale
            entries = await self._git.paths("ls-files", "-z", "--stage", "-v")
            blobs = "".join(entry.split(" ", 3)[2] + "\n" for entry in entries).encode()
            sizes = await self._git.run(
                "cat-file", "--buffer", "--batch-check=%(objectsize)", given=blobs
            )
            unlike = await anyio.to_thread.run_sync(
                unlike_their_blobs, self._root, entries, sizes.decode().splitlines()
            )
            await self._forget(unlike)
            await self._git.run("update-index", "-q", "--refresh", accept=1)
        except (HostError, OSError):  # a split index, say: then every file is copied
            index.unlink(missing_ok=True)

    async def _update(self, repository: Repository | None, hidden: Sequence[str]) -> Snapshot:
        started = time.time()
        excludes = [f"--exclude-from={path}" for path in repository.excludes] if repository else []
        touched = _by_path(await self._git.paths("diff-files", "-z", "--name-status"))
        changed = [path for path, change in touched.items() if change != "deleted"]
        new = await self._git.paths("ls-files", "-z", "--others", "--exclude-standard", *excludes)
        wanted, left_out = await anyio.to_thread.run_sync(
            sort_out, self._root, changed, new, hidden, abandon_on_cancel=True
        )
        held = await self._held_among(hidden) if hidden else []
        await self._forget({*touched, *held}.difference(wanted))
        await self._copy(wanted)
        return Snapshot(await self._write_tree(), [*hidden, *left_out], started)

    async def _held_among(self, places: Sequence[str]) -> list[str]:
        few = places if len(places) <= MAX_PATHS_IN_ARGV else []
        listed = await self._git.paths("ls-files", "-z", "--", *(f":(literal){p}" for p in few))
        return list(filter(among(places), listed))

    async def _older_than(self, then: Snapshot, now: Snapshot, added: Sequence[str]) -> list[str]:
        """Files that only seem new: they were ignored, or elsewhere, and `then` has no copy."""
        old = await anyio.to_thread.run_sync(untouched_since, self._root, added, then.time)
        blobs = await self._blobs(then.tree, now.tree) if old else {}
        coming_back = {before for before, _ in blobs.values()}  # as when a folder was renamed
        return [path for path in old if blobs[path][1] not in coming_back]

    async def _blobs(self, old: str, new: str) -> dict[str, list[str]]:
        """For each changed path, its two versions. One that does not exist is all zeros."""
        fields = await self._git.paths("diff-tree", "-r", "-z", old, new)
        pairs = zip(fields[::2], fields[1::2], strict=True)
        return {path: facts.split()[2:4] for facts, path in pairs}

    async def _ignored_in(self, tree: str, paths: Sequence[str]) -> list[str]:
        above = {str(folder / ".gitignore") for path in paths for folder in Path(path).parents}
        names = await self._git.paths("ls-tree", "-r", "-z", "--name-only", tree)
        with tempfile.TemporaryDirectory(dir=self._folder) as past:
            for name in above.intersection(names):
                if (file := Path(past, name).resolve()).is_relative_to(Path(past).resolve()):
                    file.parent.mkdir(parents=True, exist_ok=True)
                    file.write_bytes(await self._git.run("cat-file", "blob", f"{tree}:{name}"))
            return await _ignored(Git(self._bridge, self._folder, Path(past)), paths)

    async def _ensure_stored(self, old: str, new: str) -> None:
        """git removes a file before it finds that the replacement is gone."""
        named = (blob for pair in (await self._blobs(old, new)).values() for blob in pair)
        blobs = "".join(f"{blob}\n" for blob in named if blob.strip("0"))
        if b" missing" in await self._git.run("cat-file", "--batch-check", given=blobs.encode()):
            raise HostError("This checkpoint needs objects that git has pruned from the project.")

    async def _copy(self, paths: Sequence[str]) -> None:
        if paths:
            update = ("update-index", "--add", "--remove", "--replace", "-z", "--stdin")
            await self._git.paths(*update, given=paths)

    async def _forget(self, paths: Iterable[str]) -> None:
        if paths := list(paths):
            await self._git.paths("update-index", "--force-remove", "-z", "--stdin", given=paths)

    async def _write_tree(self) -> str:
        return (await self._git.run("write-tree", "--missing-ok")).decode().strip()


async def _ignored(git: Git, paths: Iterable[str]) -> list[str]:
    literal = (f"./{path}" for path in paths)
    found = await git.paths("check-ignore", "--no-index", "-z", "--stdin", given=literal, accept=1)
    return [path.removeprefix("./") for path in found]


def _by_path(fields: Sequence[str]) -> dict[str, str]:
    pairs = zip(fields[::2], fields[1::2], strict=True)
    return {path: _CHANGES.get(status, "modified") for status, path in pairs}
