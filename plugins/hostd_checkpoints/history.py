"""Works out how to bring back the git history that an agent destroyed.

Nothing in a git folder is deleted but a damaged cache, and a branch only moves forward. So no
commit is lost, whoever made it.
"""

import io
import os
import re
import stat
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import anyio.lowlevel
import anyio.to_thread

from runtime_bridge import HostError, status_of

from .damage import GIT_CACHE, has_checksum, is_damaged_cache, repaired_packed_refs
from .git import common_dir_of, read_bytes, refs_of
from .objects import Objects
from .reversal import LOST, NO_COPY
from .saving import GIT_OBJECT, File
from .versions import ABSENT, REF, Change, Version, is_within, parent_of

STAYS = "It is one of git's own files, and stays as it is now."

_BRANCHES = "refs/heads/"
_STASH, _STASH_LOG = "refs/stash", "logs/refs/stash"
_SETTINGS = ("config", "description", "hooks/", "info/exclude", "info/attributes")
_RESTORED_IF_OVERWRITTEN = ("lfs/objects/", "objects/info/alternates", "sharedindex.", *_SETTINGS)
_ALWAYS_NEEDED = ("objects/", "lfs/", "reftable/", *_RESTORED_IF_OVERWRITTEN)
_CHANGES_WHAT_GIT_DOES = re.compile(
    r"config(\.worktree)?|hooks/.*(?<!\.sample)|info/(exclude|attributes|grafts|sparse-checkout)"
    r"|objects/info/alternates|shallow|commondir|gitdir|reftable/tables\.list"
    r"|(MERGE|CHERRY_PICK|REVERT)_HEAD|rebase-(merge|apply)"
)
_COMMIT = re.compile("[0-9a-f]{40,64}")
_PLAIN_FILE = stat.S_IFREG | 0o644


class History:
    """The plan for one git folder. After `reverse`, its attributes say what to write and why."""

    def __init__(self, objects: Objects, git_dir: Path) -> None:
        self.now: dict[str, File] = {}
        self.targets: dict[str, Version] = {}
        self.not_covered: dict[str, str] = {}
        self.notes: dict[str, str] = {}
        """A sentence for each ref or part, by its name."""
        self._objects = objects
        self._git_dir = git_dir
        self._git = objects.git_with(common_dir_of(git_dir) / "objects")
        self._refs: dict[str, str] = {}
        self._ref_folders: set[str] = set()
        self._moved: set[str] = set()
        """The refs that stay where the agent put them."""
        self._missing: set[str] = set()
        """The values of refs that name no object."""

    async def reverse(self, changes: Sequence[Change]) -> None:
        """Plan for the changes in this git folder, which are given oldest first."""
        self._refs = await anyio.to_thread.run_sync(refs_of, common_dir_of(self._git_dir))
        self._ref_folders = {str(up) for name in self._refs for up in Path(name).parents}
        versions = (version for change in changes for version in (change.before, change.after))
        lost = await self._objects.fetch({version.blob for version in versions if version.blob})
        named = [(each.path.removeprefix(f"{self._git_dir}/"), each) for each in changes[::-1]]
        await self._find_missing({each.after.content for each in changes if each.after.mode == REF})
        wiped = any(name == "HEAD" and not change.after.exists for name, change in named)
        # HEAD depends on the refs, and the index on both.
        for name, change in sorted(named, key=lambda pair: (pair[0] == "index", pair[0] == "HEAD")):
            await anyio.lowlevel.checkpoint()
            if REF in (change.before.mode, change.after.mode):
                await self._reverse_ref(name, change.before.content, change.after.content)
            elif name == "packed-refs":
                await self._repair_packed_refs()
            elif GIT_CACHE.search(change.path):
                await self._remove_damaged_cache(name)
            elif not change.before.exists or _is_stray(name):
                continue
            elif not change.before.saved or {change.before.blob, change.after.blob} & lost:
                self.not_covered[change.path] = LOST if change.before.saved else NO_COPY
            else:
                await self._reverse_file(name, change, wiped=wiped)
        if any(name in (_STASH, _STASH_LOG) for name, _ in named):
            await self._follow_stash_log()
        await self._name_what_stays(named)
        if wiped and self.targets:
            self.notes = {"": "The repository comes back, with its commits, branches and stash."}
        elif self.targets and not self.notes.keys() - self._moved:
            self.notes[""] = "Deleted or changed files of the repository itself come back."

    async def _find_missing(self, values: set[str]) -> None:
        # hostd's repository can look up only ids of SHA-1.
        if asked := "".join(f"{each}\n" for each in values if len(each) == 40 and each.isalnum()):
            with suppress(HostError):
                listed = await self._git.run("cat-file", "--batch-check", given=asked.encode())
                self._missing = set(re.findall(r"\b(\w+) missing", listed.decode()))

    async def _repair_packed_refs(self) -> None:
        """Keep its whole lines, which may be all that holds a commit. Lost refs come back loose."""
        now, content = await self._version("packed-refs"), await self._content("packed-refs")
        repaired = await anyio.to_thread.run_sync(repaired_packed_refs, content)
        if now.exists and not now.is_file:
            self.not_covered[self._file("packed-refs").path] = STAYS
        elif repaired != content:
            self._set("packed-refs", Version(now.mode, self._objects.add(repaired)))
            self.notes["packed-refs"] = "The damaged packed-refs is repaired."

    async def _remove_damaged_cache(self, name: str) -> None:
        chain = ["objects/info/commit-graphs/commit-graph-chain"] if name.endswith(".graph") else []
        for each in (name, *chain):
            file = self._file(each)
            if file.version.is_file and await anyio.to_thread.run_sync(
                is_damaged_cache, Path(file.path)
            ):
                self._set(each, ABSENT)
                self.notes[each] = f"The damaged cache {each} is removed. Git can do without it."

    async def _name_what_stays(self, named: Sequence[tuple[str, Change]]) -> None:
        """Name the changes that are not reversed and that affect git. They come newest first."""
        first, last = dict(named), dict(reversed(named))
        if "HEAD" in first and not first["HEAD"].before.exists:  # a new repository
            return
        for name, change in first.items():
            if change.path in self.targets or change.before == last[name].after:
                continue
            if _CHANGES_WHAT_GIT_DOES.fullmatch(name):
                stays = await self._version(name) != change.before
            elif name in self._refs:
                stays = self._refs[name] in self._missing
            else:
                stays = _is_stray(name) and self._file(name).version.is_file
            if stays:
                self.not_covered.setdefault(change.path, STAYS)

    async def _reverse_ref(self, name: str, old: str, new: str) -> None:
        now, short = self._refs.get(name, ""), name.split("/", 2)[-1]
        if name == _STASH or now == old:
            return
        lost = now == new and (not now or now in self._missing)
        if old and lost and self._has_room(name):
            self._set_ref(name, old)
            self.notes[name] = f"{short} comes back."
        elif name.startswith("refs/tags/") and old and now == new:
            self._set_ref(name, old)
            self.notes[name] = f"The tag {short} moves back."
        elif not name.startswith(_BRANCHES) or old.startswith("ref:"):
            return
        elif not old or await self._contains(new, old) or await self._contains(now, old):
            if now:
                self._moved.add(name)
                self.notes.setdefault(name, f"The agent's commits stay on the branch {short}.")
        elif await self._contains(old, now):
            self._set_ref(name, old)
            self.notes[name] = f"The branch {short} gets its commits back, up to {old[:10]}."
        else:
            self._moved.add(name)
            self.notes[name] = f"The agent's commits stay on the branch {short}."
            self._rescue(short, old)

    async def _follow_stash_log(self) -> None:
        """Point the stash at the newest entry of its reflog, which is where git keeps the list."""
        entries = list(_entries(await self._content(_STASH_LOG)))
        restored = str(self._git_dir / _STASH_LOG) in self.targets
        if entries and (restored or _STASH not in self._refs):
            self._set_ref(_STASH, os.fsdecode(entries[-1].split()[0]))
            self.notes[_STASH] = "The stash comes back."

    def _rescue(self, label: str, commit: str) -> None:
        """Give a branch to commits that the agent has left without one."""
        branch = f"{label.replace('/', '-')}-before-rewind-{commit[:7]}"
        if _BRANCHES + branch not in self._refs:
            self._set_ref(_BRANCHES + branch, commit)
            self.notes[branch] = f"The earlier commits of {label} come back as the branch {branch}."

    async def _reverse_file(self, name: str, change: Change, *, wiped: bool) -> None:
        before, now = change.before, await self._version(name)
        if name.startswith("logs/") and before.is_file:
            if (
                wiped
                or now.exists
                or name == _STASH_LOG
                or name.removeprefix("logs/") in self._refs
            ):
                await self._reverse_log(name, change)
        elif not now.exists:
            # The state of a merge or a rebase must not return once the agent has finished it.
            needed = wiped or name == "index" or name.startswith(_ALWAYS_NEEDED)
            if (needed or name in ("objects", "refs")) and not change.after.exists:
                self._set(name, before)
        elif GIT_OBJECT.search(change.path):
            overwritten = change.after.content != before.content and not change.after.is_borrowed
            if change.after.exists and overwritten and now.is_file:
                self._set(name, before)
        elif not (before.blob and change.after.blob and now.blob):
            return
        elif name == "HEAD":
            await self._reverse_head(change, now)
        elif name == "index":
            await self._reverse_index(change, now)
        elif name.startswith(_RESTORED_IF_OVERWRITTEN) and now == change.after:
            self._set(name, before)

    async def _reverse_log(self, name: str, change: Change) -> None:
        """Put lost entries back into a reflog. The stash is one."""
        before, after = [_entries(await self._read(v)) for v in (change.before, change.after)]
        now = _entries(await self._content(name))
        if lost := before.keys() - after.keys() - now.keys():
            kept = {key: line for key, line in before.items() if key in lost or key in now}
            content = b"".join((kept | now).values())
            self._set(name, Version(change.before.mode, self._objects.add(content)))

    async def _reverse_head(self, change: Change, now: Version) -> None:
        old, new = [os.fsdecode(await self._read(v)).strip() for v in (change.before, change.after)]
        tip = self._refs.get(old.removeprefix("ref: "), "") if old.startswith("ref: ") else old
        # A detached HEAD may be all that holds the agent's commits.
        safe = not _COMMIT.fullmatch(new) or await self._contains(tip, new)
        if now == change.after and tip and safe:
            self._set("HEAD", change.before)
            self.notes["HEAD"] = f"{old.removeprefix(f'ref: {_BRANCHES}')} is checked out again."
        elif now != change.before:
            self._moved.add("HEAD")
            self.notes["HEAD"] = "What is checked out stays, with any commits of the agent."

    async def _reverse_index(self, change: Change, now: Version) -> None:
        """Restore what was staged, unless that would stage the reverse of a commit that stays."""
        head = os.fsdecode(await self._content("HEAD")).strip().removeprefix("ref: ")
        if not await self._is_whole(now) and await self._is_whole(change.before):
            self._set("index", change.before)
            self.notes["index"] = "The damaged index is replaced with the last whole one."
            return
        if self._moved & {"HEAD", head}:
            return
        before, after, current = [await self._staged(v) for v in (change.before, change.after, now)]
        untouched = now == change.after if after is None else after == current
        if before not in (None, after) and untouched:
            self._set("index", change.before)
            self.notes["index"] = "What was staged is restored."

    async def _is_whole(self, index: Version) -> bool:
        return await anyio.to_thread.run_sync(has_checksum, io.BytesIO(await self._read(index)))

    async def _staged(self, index: Version) -> bytes | None:
        """List an index, unless it is damaged or split. `git status` rewrites its bytes."""
        with suppress(HostError):
            async with self._objects.as_files(index.content) as [file]:
                git = self._git.with_env(GIT_INDEX_FILE=file)
                return await git.run("ls-files", "-z", "--stage")
        return None

    async def _contains(self, tip: str, commit: str) -> bool:
        if not (tip.isalnum() and commit.isalnum()):
            return False
        return await self._git.succeeds("merge-base", "--is-ancestor", commit, tip)

    def _has_room(self, name: str) -> bool:
        """Whether no ref is a folder of this one, or the reverse."""
        return not (name in self._ref_folders or is_within(parent_of(name), self._refs))

    def _set_ref(self, name: str, value: str) -> None:
        self._refs[name] = value
        self._set(name, Version(_PLAIN_FILE, self._objects.add(os.fsencode(f"{value}\n"))))

    def _set(self, name: str, version: Version) -> None:
        self.targets[self._file(name).path] = version

    def _file(self, name: str) -> File:
        path = self._git_dir / name
        if str(path) not in self.now:
            self.now[str(path)] = File(str(path), status_of(path))
        return self.now[str(path)]

    async def _version(self, name: str) -> Version:
        """Return what a path will hold, as far as the plan goes now."""
        file = self._file(name)
        if file.version.is_file and not file.version.saved and not GIT_OBJECT.search(file.path):
            content = await anyio.to_thread.run_sync(read_bytes, Path(file.path))
            blob = await anyio.to_thread.run_sync(self._objects.add, content)
            file.version = Version(file.version.mode, blob)
        return self.targets.get(file.path, file.version)

    async def _content(self, name: str) -> bytes:
        return await self._read(await self._version(name))

    async def _read(self, version: Version) -> bytes:
        blob = version.blob
        return await anyio.to_thread.run_sync(self._objects.read, blob) if blob else b""


def _is_stray(name: str) -> bool:
    """Whether a changed file that is no ref is a lock, or lies among the refs."""
    return name.endswith(".lock") or name.startswith("refs/")


def _entries(log: bytes) -> dict[bytes, bytes]:
    """Return a reflog's lines by all but their first field, which dropping an entry rewrites."""
    lines = (line for line in log.split(b"\n") if len(line.split()) > 2)
    return {line.partition(b" ")[2]: line + b"\n" for line in lines}
