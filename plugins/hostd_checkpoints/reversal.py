"""Works out how to reverse changes on the files as they are now, as `git revert` does."""

import os
import stat
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import anyio.lowlevel
import anyio.to_thread

from runtime_bridge import status_of

from .git import head_of
from .objects import Objects
from .saving import File, read_files
from .unscanned import changed_folders
from .versions import ABSENT, Change, Version, parent_of

CHANGED_SINCE = "It was changed afterwards, in a way that cannot be merged."
IGNORED = "Git ignores it, so a program of yours may be using it."
OTHER_BRANCH = "Another branch is checked out now."
NO_COPY = "No copy was saved: it is too large, or could not be read."
NO_COPY_OF_FOLDER = "Its content was not saved: it is a large ignored folder, or could not be read."
CHANGED_INSIDE = "Something in it has changed since, and a large ignored folder has no copy."
NEW_IGNORED_FOLDER = "It is a new folder that git ignores, so it stays."
LOST = "Its saved copy is lost."
IN_THE_WAY = "Other files are in its way. Move them first."


@dataclass(slots=True)
class Reversal:
    """What reversing some changes would do. All paths are absolute."""

    now: dict[str, File] = field(default_factory=dict)
    targets: dict[str, Version] = field(default_factory=dict)
    conflicts: dict[str, str] = field(default_factory=dict)
    not_covered: dict[str, str] = field(default_factory=dict)
    overlapped: dict[str, tuple[Version, Version]] = field(default_factory=dict)
    """The agent's own change to each file that is a conflict only because of a later one."""
    secret: set[str] = field(default_factory=set)
    """The paths whose content must enter no diff."""


async def reverse(
    objects: Objects, root: Path, changes: Sequence[Change], overwrite: Collection[str] = ()
) -> Reversal:
    """Plan to reverse changes, which are given oldest first. It writes only to the store."""
    chains = await anyio.to_thread.run_sync(_chains, changes)
    plan = Reversal(await read_files(objects, root, chains))
    versions = [v for chain in chains.values() for each in chain for v in (each.before, each.after)]
    lost = await objects.fetch({version.blob for version in versions if version.blob})
    head = head_of(root)
    new_ignored = {path for path, chain in chains.items() if _is_new_ignored_folder(chain)}
    for path, chain in chains.items():
        now = plan.now[path]
        if now.ignored or any(change.ignored for change in chain):
            plan.secret.add(path)
        if parent_of(path) in new_ignored and _is_risky(chain[-1]):
            continue
        if reason := _why_not_covered(chain, now.version, lost):
            plan.not_covered[path] = reason
        elif path in new_ignored and now.version.exists:
            plan.not_covered[path] = NEW_IGNORED_FOLDER
        else:
            await _reverse_one(objects, plan, chain, head, forced=path in overwrite)
        await anyio.lowlevel.checkpoint()
    await anyio.to_thread.run_sync(_drop_what_does_not_fit, plan)
    for path in await anyio.to_thread.run_sync(changed_folders, changes):
        plan.not_covered.setdefault(path, CHANGED_INSIDE)
    return plan


def _chains(changes: Iterable[Change]) -> dict[str, list[Change]]:
    """Group changes by path, and join those that follow each other with nothing in between."""
    chains: dict[str, list[Change]] = defaultdict(list)
    for change in (change for change in changes if not change.unscanned_since):
        chain = chains[change.path]
        if chain and chain[-1].after == change.before:
            last = chain.pop()
            change = replace(
                change,
                before=last.before,
                ignored=last.ignored or change.ignored,
                exact=all(each.exact or not _is_risky(each) for each in (last, change)),
                doubt=last.doubt or change.doubt,
            )
        if change.before != change.after:
            chain.append(change)
    return {path: chain for path, chain in chains.items() if chain}


def _is_risky(change: Change) -> bool:
    """Whether a command changed an ignored file. The user's own programs write to such files."""
    return change.ignored and not change.exact and change.after.exists


def _is_new_ignored_folder(chain: Sequence[Change]) -> bool:
    return not chain[0].before.exists and chain[-1].after.is_folder and _is_risky(chain[-1])


def _why_not_covered(chain: Sequence[Change], now: Version, lost: Collection[str]) -> str:
    if now == chain[0].before and len(chain) == 1:
        return ""
    for change in chain:
        for version in (change.before, change.after):
            if not version.saved and version.is_folder:
                return NO_COPY_OF_FOLDER
        if not change.before.saved:
            return NO_COPY
        if change.before.blob in lost:
            return LOST
    return "" if now.saved else NO_COPY  # no undo could bring it back


async def _reverse_one(
    objects: Objects, plan: Reversal, chain: Sequence[Change], head: str, *, forced: bool
) -> None:
    path = chain[0].path
    now = target = plan.now[path].version
    doubt = overlap = ""
    for change in reversed(chain):
        if target == change.before:
            continue
        doubt = doubt or change.doubt
        doubt = doubt or (IGNORED if _is_risky(change) and not change.after.is_folder else "")
        if target == change.after:
            target = change.before
        elif path not in plan.secret and (merged := await _merged(objects, change, target)):
            target = merged
        else:
            overlap, target = CHANGED_SINCE, chain[0].before
            doubt = doubt or next((each.doubt for each in chain if each.doubt), "")
            break
    if target == now:
        return
    switched = head and chain[-1].head and head != chain[-1].head
    if switched and not (now == chain[-1].after and now.exists):
        overlap = OTHER_BRANCH
    if forced or not (doubt or overlap):
        plan.targets[path] = target
    elif now.is_folder and not target.exists:
        return  # its files say more
    else:
        plan.conflicts[path] = doubt or overlap
        if not doubt:
            plan.overlapped[path] = chain[0].before, chain[-1].after


async def _merged(objects: Objects, change: Change, now: Version) -> Version | None:
    """Reverse a change in a file that has changed again, unless both touched the same lines."""
    before, after = change.before, change.after
    if not all(each.is_file and each.saved for each in (before, after, now)):
        return None
    mode = now.mode ^ ((before.mode ^ after.mode) & ~(now.mode ^ after.mode))
    if now.content in (after.content, before.content):
        return Version(mode, before.content)
    if before.content == after.content:
        return Version(mode, now.content)
    if await objects.fetch([after.content, now.content]):
        return None
    merged = await objects.merge(after.content, now.content, before.content)
    return Version(mode, merged) if merged else None


def _drop_what_does_not_fit(plan: Reversal) -> None:
    """Keep the folders that would not be empty, and create nothing below a file or a link."""
    targets = plan.targets
    for path in sorted(targets, reverse=True):
        if plan.now[path].version.is_folder and not targets[path].is_folder:
            inside = (f"{path}/{name}" for name in os.listdir(path))  # noqa: PTH208
            if any(targets.get(each) != ABSENT for each in inside) and targets.pop(path).exists:
                plan.not_covered[path] = IN_THE_WAY
    blocked: dict[str, bool] = {"": False}
    for path in sorted(targets):
        if targets[path].exists and _is_blocked(parent_of(path), targets, blocked):
            del targets[path]
            plan.not_covered[path] = IN_THE_WAY


def _is_blocked(folder: str, targets: Mapping[str, Version], known: dict[str, bool]) -> bool:
    if folder not in known:
        if folder in targets:
            fits = targets[folder].is_folder
        else:
            fits = not (status := status_of(Path(folder))) or stat.S_ISDIR(status.st_mode)
        known[folder] = not fits or _is_blocked(parent_of(folder), targets, known)
    return known[folder]
