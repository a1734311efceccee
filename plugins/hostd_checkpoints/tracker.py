"""Opens and settles windows, so that the record says who changed what.

A command can change any file, so its folder is scanned before it starts and after it ends. An edit
names its files, so only those are read.
"""

import hashlib
import math
import os
import sqlite3
import time
from collections.abc import AsyncIterator, Collection, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from weakref import WeakValueDictionary

import anyio
import anyio.to_thread

from runtime_bridge import HostError, RuntimeBridge, status_of

from .git import head_of
from .locks import locked
from .objects import Objects
from .record import REWIND, Record
from .saving import TooLarge, read_files
from .scan import Scan
from .versions import Change, is_within
from .windows import LATE, Window, attribute, unscanned

SCAN_TIMEOUT = 100.0
REST_AFTER_TOO_LARGE = 600.0
SHORT_COMMAND = 1.0
MAX_WAIT_FOR_OTHERS = 3.0
BACKGROUND_POLL = 0.5
OTHER_HOSTS_POLL = 0.02

FAILURES = (HostError, OSError, sqlite3.Error)
"""What keeps a checkpoint from being taken, such as a full disk or a damaged database."""


class Tracker:
    """Keeps the record of changes. Except for `follow`, it needs the `Objects` to be in use."""

    def __init__(self, bridge: RuntimeBridge, record: Record, objects: Objects, home: Path) -> None:
        self._bridge = bridge
        self._record = record
        self._objects = objects
        self._home = str(home)
        self._queues: WeakValueDictionary[str, anyio.Lock] = WeakValueDictionary()
        self._refusals: dict[str, tuple[float, float, str]] = {}
        """For a folder that is too large: until when, the time of its rules, and the message."""
        self._a_window_ended = anyio.Event()
        self.active: set[str] = set()
        """The actions that this generation knows to be running."""

    async def open_folder(self, window: Window) -> None:
        """Scan a folder and open a window on it. Raises `HostError` if it cannot be covered."""
        root = Path(window.root)
        if Path.home().resolve().is_relative_to(root):
            raise HostError(
                f"{root} is or contains your home folder, which other programs also change."
            )
        until, tidied, problem = self._refusals.get(window.root, (0, 0, ""))
        if time.time() < until and tidied == _last_tidied(root):  # finding out again is slow
            raise TooLarge(problem)
        deadline = time.time() + MAX_WAIT_FOR_OTHERS
        async with self._locked(window.root):
            while time.time() < deadline and self._short_command_runs(window):
                with anyio.move_on_after(OTHER_HOSTS_POLL):
                    await self._a_window_ended.wait()
            try:
                await self._scan(window.root, window)
            except TooLarge as error:
                problem = f"{root} is too large. {error}"
                until = time.time() + REST_AFTER_TOO_LARGE
                self._refusals[window.root] = until, _last_tidied(root), problem
                raise TooLarge(problem) from None
            self._record.open_window(replace(window, background=False))
            if window.background:
                self._record.open_window(window)

    async def open_edit(self, window: Window, paths: Collection[str]) -> None:
        """Save the files that are about to be written, and open a window on them."""
        await self.settle(paths)
        missing = await anyio.to_thread.run_sync(_missing_folders, paths)
        found = await read_files(self._objects, Path(window.root), {*paths, *missing})
        files = {path: (file.version, file.ignored) for path, file in found.items()}
        self._record.open_window(replace(window, files=files))

    async def sync(self, action: str) -> None:
        """Write an action's record and saved files to disk, so that they outlive a power cut."""
        edits = (w.files for w in self._record.unsettled() if w.action == action and w.files)
        blobs = {version.blob for files in edits for version, _ in files.values() if version.blob}
        await anyio.to_thread.run_sync(self._objects.sync, blobs)
        await anyio.to_thread.run_sync(self._record.sync)

    def end(self, action: str, call_id: str | None = None) -> list[Window]:
        """End the windows of one call, or of all an action's calls. Returns them."""
        own = (w for w in self._record.unsettled() if w.action == action and not w.background)
        windows = [window for window in own if call_id in (None, window.call_id)]
        for window in windows:
            self._record.end_window(window, time.time())
        self._a_window_ended.set()
        self._a_window_ended = anyio.Event()
        return windows

    async def settle(self, paths: Collection[str]) -> None:
        """Record what the windows on these paths, above them or below them have changed so far."""
        roots = {window.root for window in self._record.unsettled()}
        places = set(paths)
        above = {root for root in roots if any(is_within(path, {root}) for path in places)}
        for root in sorted(above | {root for root in roots if is_within(root, places)}):
            async with self._locked(root):
                await self._scan(root)

    async def settle_ended(self, windows: Iterable[Window]) -> None:
        """Record the changes of windows that have ended, unless another scan has done so."""
        for window in windows:
            async with self._locked(window.root):
                if window.files is not None:
                    await self._settle_edits(window.root)
                elif any(each.id == window.id for each in self._record.unsettled()):
                    await self._scan(window.root)

    async def follow(self, windows: Sequence[Window]) -> None:
        """Settle a background command's windows once it exits, so that later changes are clear."""
        while windows and await self._is_running(windows[0]):
            await anyio.sleep(BACKGROUND_POLL)
        async with self._objects.in_use():
            await self.settle_ended(windows)

    async def survey(self, root: str, hidden: Collection[str]) -> Sequence[Change]:
        """Return all that is in a folder now, as additions. Nothing is recorded."""
        scan = Scan(self._objects, Path(root), {self._home, *hidden})
        await anyio.to_thread.run_sync(partial(scan.run, strict=False))
        return scan.changes

    @asynccontextmanager
    async def _locked(self, root: str) -> AsyncIterator[None]:
        name = hashlib.sha256(os.fsencode(root)).hexdigest()[:16]
        lock_file = self._bridge.data_dir / "locks" / name
        async with self._queues.setdefault(root, anyio.Lock()), locked(lock_file):
            yield

    def _short_command_runs(self, window: Window) -> bool:
        """Whether another session has just begun a command here.

        Nothing tells apart the changes of two commands that overlap, so short ones take turns.
        """
        return any(
            other.root == window.root
            and other.ended == math.inf
            and other.started > time.time() - SHORT_COMMAND
            and not (other.background or other.files or other.actions.keys() & window.actions)
            for other in self._record.unsettled()
        )

    async def _scan(self, root: str, opening: Window | None = None) -> None:
        await self._end_abandoned()
        await self._settle_edits(root)
        windows = self._on_folder(root)
        if not (concerned := [*windows, opening] if opening else windows):
            return
        hidden = set.intersection(*(set(window.hidden) for window in concerned)) | {self._home}
        previous = self._record.baseline(root)
        listings = self._record.summaries(root, previous), partial(self._record.listing, root)
        scan = Scan(self._objects, Path(root), hidden, previous, *listings)
        with anyio.move_on_after(SCAN_TIMEOUT) as timeout:
            # After a command, a part of its changes is better than none: the rest is named.
            await anyio.to_thread.run_sync(partial(scan.run, strict=not windows))
        if timeout.cancelled_caught:
            raise TooLarge(f"Reading it took over {SCAN_TIMEOUT:g} s.")
        windows = self._on_folder(root)  # again, for those that have ended meanwhile
        changes = list(self._unexplained(scan, root)) if windows and scan.changes else []
        recent = self._record.windows_open_after(previous.time) if changes else []
        owned = attribute(changes, previous.time, windows, [w for w in recent if w.files is None])
        settled = [window for window in windows if window.ended <= scan.baseline.time]
        left_out = unscanned(scan.unscanned, previous.time, windows, scan.baseline.time)
        self._record.add_scan(root, scan, [*owned, *left_out], settled)

    def _on_folder(self, root: str) -> list[Window]:
        return [w for w in self._record.unsettled() if w.root == root and w.files is None]

    def _unexplained(self, scan: Scan, root: str) -> Iterator[Change]:
        """Yield a scan's changes, without the part that edits account for."""
        head, edits = head_of(Path(root)), self._record.edits_since(scan.previous.time)
        being_edited = {path for window in self._record.unsettled() for path in window.files or ()}
        for change in scan.changes:
            before = edits[change.path].after if change.path in edits else change.before
            if before != change.after and change.path not in being_edited:
                yield replace(change, before=before, head=head)

    async def _settle_edits(self, root: str) -> None:
        for window in self._record.unsettled():
            if window.root != root or window.files is None or window.ended == math.inf:
                continue
            known = {path for path, (before, _) in window.files.items() if before.is_file}
            if any(path.endswith("/.gitignore") for path in window.files):
                known.clear()
            found = await read_files(self._objects, Path(root), window.files, known)
            head, changes = head_of(Path(root)), []
            for path, (before, ignored) in window.files.items():
                if (file := found[path]).version != before:
                    late = file.status and file.status.st_ctime > window.ended
                    doubt = LATE if late and not file.version.is_folder else ""
                    change = Change(
                        path, before, file.version, time.time(), ignored or file.ignored
                    )
                    changes.append(replace(change, exact=True, doubt=doubt, head=head))
            owned = ((name, change) for name in window.actions.values() for change in changes)
            self._record.add_changes(owned, [window])

    async def _end_abandoned(self) -> None:
        """End the windows of background commands that have exited, and of Hosts that died."""
        for window in self._record.unsettled():
            if window.ended == math.inf and not await self._is_running(window):
                # Nobody knows when a dead Host's call ended, so all that it did is in doubt.
                self._record.end_window(
                    window, time.time() if window.background else window.started
                )

    async def _is_running(self, window: Window) -> bool:
        if window.pid != os.getpid():
            with suppress(OSError):
                os.kill(window.pid, 0)
                return True
            return False
        if window.background:
            unsettled = self._record.unsettled()
            call = (
                w for w in unsettled if (w.action, w.call_id) == (window.action, window.call_id)
            )
            if any(not w.background and w.ended == math.inf for w in call):  # it is being started
                return True
        elif window.action in self.active:
            return True
        session = {"session_id": window.session_id}
        try:
            if window.background:
                return bool((await self._bridge.call("background.list", session))["commands"])
            running = (await self._bridge.call("session.get", session))["running"]
        except HostError as error:  # unless the session is gone, nobody can tell
            return error.kind != "not_found"
        return bool(running) and not window.action.startswith(REWIND)


def _missing_folders(paths: Collection[str]) -> set[str]:
    folders = {folder for path in paths for folder in Path(path).parents}
    return {str(folder) for folder in folders if status_of(folder) is None}


def _last_tidied(root: Path) -> float:
    """When a file last changed that decides how much of the folder must be copied."""
    files = (root, root / ".gitignore", root / ".git" / "index")
    return max((file.stat().st_mtime for file in files if file.exists()), default=0)
