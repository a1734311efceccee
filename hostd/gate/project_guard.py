"""Looks at a project before and after each call, and while background commands run.

It learns the secrets in .env files and key files, so that they are masked. And where the kernel
cannot protect git's hooks and config, or a writable home from new dotfiles, it sets a change aside
until the user approves it. If the Host is killed first, the next call in the project does that.
"""

import os
import stat
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from weakref import WeakKeyDictionary, WeakValueDictionary

import anyio
import anyio.to_thread

from runtime_bridge import Action, Process, RuntimeBridge, is_within
from runtime_bridge.kernel import Scope

from ..audit.trail import AuditTrail
from ..home import Home
from ..policy.store import project_file
from ..policy.verdicts import PolicyVerdict
from ..sessions.session import Session
from . import env_files, git_controls, secret_files
from .authorizer import Authorizer
from .call_environment import CallEnvironment, shown
from .git_controls import SetAside, Snapshot
from .project_scan import ENV_FILE, MAX_FOLDERS, ProjectScanner
from .sandboxing import Sandboxing
from .watch_journal import HEARTBEAT, Baseline, WatchJournal, abandoned

INTERVAL = 0.25
"""Seconds between two looks during a background command, or more if a look is slow."""

_MAX_SHARE_OF_TIME = 0.1
_CLOCK_TICK_NS = 20_000_000  # by which a file's time may lag
_MAX_NAMED = 10
_TOO_LARGE = (
    "[{root} has more than {limit:,} folders, and only the nearest are searched. In the others,"
    " git's hooks and config are not protected unless the project's index has their repository, and"
    " .env files are masked only once a call names them. Tell the user: a session in a smaller"
    " folder has no such gap.]"
)


@dataclass(eq=False)
class _Root:
    """The accepted state of the git controls below one folder. All who work there share it."""

    path: Path
    journals: Path
    accepted: Snapshot = field(default_factory=dict)
    blind_before: int = 0
    """If the first search was cut short, its time: what is older may have been missed."""
    began: int = 0
    """A little before the first search. A later Host may see more files, and spares older ones."""
    approved: set[Path] = field(default_factory=set)
    """Files that an approved patch is about to write."""
    watches: set["ProjectWatch"] = field(default_factory=set)
    lock: anyio.Lock = field(default_factory=anyio.Lock)


class ProjectGuard:
    """Starts the watches on projects, and holds what they share."""

    def __init__(
        self, home: Home, authorizer: Authorizer, audit: AuditTrail, sandboxing: Sandboxing
    ) -> None:
        self._home = home
        self.authorizer = authorizer
        self.audit = audit
        self.scanner = ProjectScanner()
        self._sandboxing = sandboxing
        self._turns: set[Scope] = set()
        self._roots: WeakValueDictionary[Path, _Root] = WeakValueDictionary()
        self._too_large: WeakKeyDictionary[Session, set[Path]] = WeakKeyDictionary()

    async def watch(
        self, env: CallEnvironment, action: Action, during: Scope, *, unsandboxed: bool
    ) -> "ProjectWatch":
        """Watch an allowed action until `during` has closed."""
        limits, effects = env.limits, action.effects
        own = (path for path in limits.writable if path not in (limits.temp, limits.cache))
        paths = dict.fromkeys((env.context.project, *own))
        roots = [self._root(path) for path in paths]
        trusted = limits.mode == "danger-full-access" or (unsandboxed and not effects.writes)
        mounted = effects.kind == "command" and await self._sandboxing.enforces_read_only()
        protected = {path: _inode(path) for path in limits.read_only if mounted}
        watch = ProjectWatch(self, env, action, roots, protected, trusted=trusted)
        during.defer(watch.close)
        for root in roots:
            async with root.lock:
                if not root.watches:
                    await watch.finish_abandoned(root)
                    root.began = time.time_ns() - _CLOCK_TICK_NS
                files, complete = await watch.look(root)
                if not root.watches:
                    root.accepted, root.approved = files, set()
                    root.blind_before = 0 if complete else time.time_ns()
                root.watches.add(watch)
                root.approved.update(effects.writes if unsandboxed else ())
        watch.keep_journals(RuntimeBridge(during))
        return watch

    def _root(self, path: Path) -> _Root:
        if (root := self._roots.get(path)) is None:
            root = self._roots[path] = _Root(path, project_file(self._home, path, "watches"))
        return root

    def note_too_large(self, session: Session, root: Path) -> None:
        """Tell a session, once, that a part of a folder is not watched."""
        if root not in (told := self._too_large.setdefault(session, set())):
            told.add(root)
            session.notes.append(_TOO_LARGE.format(root=root, limit=MAX_FOLDERS))

    async def watch_turn(self, env: CallEnvironment, action: Action, *, unsandboxed: bool) -> None:
        """Watch until the turn ends, for an action that its runtime runs at a time of its own."""
        if env.scope not in self._turns:
            self._turns.add(env.scope)
            env.scope.defer(lambda: self._turns.discard(env.scope))
            bridge = RuntimeBridge(env.scope)
            bridge.spawn((await self.watch(env, action, env.scope, unsandboxed=False)).poll, bridge)
        for root in self._roots.values():
            root.approved.update(action.effects.writes if unsandboxed else ())


@dataclass(eq=False)
class ProjectWatch:
    """The watch on one action's folders."""

    _guard: ProjectGuard
    _env: CallEnvironment
    _action: Action
    _roots: Sequence[_Root]
    _protected: dict[Path, int | None]
    """What the kernel keeps the action from changing, for as long as it has this inode."""
    trusted: bool
    """The user let the action out of the sandbox, so its changes stand."""
    _polled: bool = False
    _pending: list[SetAside] = field(default_factory=list)
    _inherited: bool = False
    """Some of the pending changes are from a Host that was killed."""
    _journals: dict[_Root, WatchJournal] = field(default_factory=dict)

    def prolonged(self, owner: RuntimeBridge) -> "ProjectWatch":
        """A watch for what outlives the call. Make it before the process, so that it ends after."""
        watch = replace(self, _pending=[], _polled=True, _inherited=False, _journals={})
        for root in () if self.trusted else self._roots:
            root.watches.add(watch)
        owner.defer(watch.close)
        watch.keep_journals(owner)
        return watch

    def keep_journals(self, owner: RuntimeBridge) -> None:
        """Leave what a later Host needs to finish this watch, until its last look."""
        if not self.trusted:
            roots = (r for r in self._roots if is_within(r.path, self._env.limits.writable))
            self._journals = {root: WatchJournal(root.journals) for root in roots}
        if self._journals:
            self._write_journals()
            owner.every(HEARTBEAT, self._touch_journals)

    async def finish_abandoned(self, root: _Root) -> None:
        """Take the last look of each watch whose Host was killed."""
        for baseline, ended in abandoned(root.journals):
            root.accepted, root.approved = baseline.accepted, set()
            root.blind_before = baseline.blind_before
            files, _ = await self.look(root)
            in_time = {path: new for path, new in files.items() if new.changed <= ended}
            self._compare(root, in_time, baseline.writable, baseline.protected)
            root.accepted, self._inherited = {}, bool(self._pending)

    async def poll(self, owner: RuntimeBridge, process: Process | None = None) -> None:
        """Keep looking until the process has ended, or else until `owner` closes."""
        env = replace(self._env, scope=self._env.session.scope, turn_id=None)
        self._polled, pause, ended = True, INTERVAL, self.trusted
        while not ended:
            with anyio.move_on_after(pause):
                await (process.wait_ended() if process else anyio.sleep_forever())
                ended = True
            began = time.monotonic()
            await self._sweep(last=ended)
            pause = max(INTERVAL, (time.monotonic() - began) / _MAX_SHARE_OF_TIME)
            if changes := self._take_pending():
                owner.spawn(self._ask_later, env, changes)

    async def close(self) -> None:
        """Look a last time."""
        try:
            await self._sweep(last=True)
        finally:
            while self._journals:
                self._journals.popitem()[1].close()
        if self._polled and (changes := self._take_pending()):
            self._env.session.notes.append(_still_aside(changes, ""))

    async def review(self) -> list[str]:
        """Ask about what was set aside, and return what to tell the model."""
        changes = self._take_pending()
        return [await self._ask(self._env, changes)] if changes else []

    async def look(self, root: _Root) -> tuple[Snapshot, bool]:
        """Learn the secrets below a root. Return its controls, and whether that is all of them."""
        limits, session = self._env.limits, self._env.session
        began = _began(session)
        writable = limits.writable or (root.path,)

        def read() -> tuple[Snapshot, bool, list[tuple[str, str]], list[str]]:
            found = self._guard.scanner.search(root.path, limits)
            files = git_controls.snapshot(root.path, found, (root.path, *writable))
            for home in (home for home in limits.homes if home.is_relative_to(root.path)):
                files |= git_controls.dotfiles(home, limits, root.accepted)
            first = root is self._roots[0]
            named = (
                secret_files.named_by(self._action.effects, self._env.cwd, limits) if first else []
            )
            dotenv = [*found.env_files, *(file for file in named if ENV_FILE.fullmatch(file.name))]
            dotenv += (file for file, content in files.items() if content.is_config)
            keys = secret_files.keys_in([*named, *found.key_files], limits)
            not_keys = list(secret_files.not_keys_in([*named, *found.key_files], began))
            return files, found.complete, [*env_files.secrets_of(dotenv), *keys], not_keys

        files, complete, secrets, not_keys = await anyio.to_thread.run_sync(read)
        session.hide_secrets(secrets)
        session.spare(not_keys)
        if not complete:
            self._guard.note_too_large(session, root.path)
        return files, complete

    async def _sweep(self, *, last: bool) -> None:
        for root in (root for root in self._roots if self in root.watches):
            try:
                async with root.lock:
                    files, _ = await self.look(root)
                    if self.trusted:
                        root.accepted = files
                    elif last or not any(watch.trusted for watch in root.watches):
                        self._compare(root, files, self._env.limits.writable, self._mounted())
            finally:
                if last:
                    root.watches.discard(self)
                    if journal := self._journals.pop(root, None):
                        journal.close()
        self._write_journals()

    def _touch_journals(self) -> None:
        for journal in self._journals.values():
            journal.touch()

    def _write_journals(self) -> None:
        limits = self._env.limits
        for root, journal in self._journals.items():
            protected = self._mounted()
            accepted = {
                # A dotfile may hold secrets, and only that it exists is compared.
                path: replace(old, data=b"")
                if path.parent in limits.homes and not stat.S_ISLNK(old.mode)
                else old
                for path, old in root.accepted.items()
                if not is_within(path, protected)
            }
            journal.write(
                Baseline(accepted, root.blind_before or root.began, limits.writable, protected)
            )

    def _compare(
        self, root: _Root, files: Snapshot, writable: Sequence[Path], protected: Sequence[Path]
    ) -> None:
        for path, new in files.items():
            old = root.accepted.get(path)
            if new == old or not is_within(path, writable) or is_within(path, protected):
                continue
            missed = old is None and new.changed < root.blind_before
            if (
                missed
                or path in root.approved
                or git_controls.is_harmless(path, old, new, writable)
            ):
                root.approved.discard(path)
                root.accepted[path] = new
                continue
            try:
                change = git_controls.set_aside(path, old, new, writable)
            except OSError as error:
                root.accepted[path] = new  # the next command outside the sandbox still names it
                note = f"[{path} changed, and could not be set aside: {error.strerror}."
                self._env.session.notes.append(f"{note} Tell the user: a program may run it.]")
                continue
            if change.left:
                root.accepted[path] = change.left
            self._pending.append(change)
            record = {"call_id": self._action.call_id, "file": path, "kept_at": change.kept_at}
            self._guard.audit.note("set_aside", self._env.identity | record, self._env.mask)

    def _mounted(self) -> list[Path]:
        """The paths that the kernel still protects."""
        return [path for path, inode in self._protected.items() if inode and inode == _inode(path)]

    def _take_pending(self) -> list[SetAside]:
        changes, self._pending = self._pending, []
        return changes

    async def _ask_later(self, env: CallEnvironment, changes: list[SetAside]) -> None:
        note = _still_aside(changes, "")
        try:
            note = await self._ask(env, changes)
        finally:
            env.session.notes.append(note)

    async def _ask(self, env: CallEnvironment, changes: list[SetAside]) -> str:
        names = _listed([change.path for change in changes])
        who = "It, or a command that ran when hostd was killed," if self._inherited else "It"
        self._inherited = False
        reason = f"{who} changed {names}, which a program would run or obey outside the sandbox."
        question = {**shown(self._action), "diff": "".join(change.diff for change in changes)}
        verdict = await self._guard.authorizer.ask_midway(
            env, question, PolicyVerdict("ask", reason)
        )
        if verdict.decision != "allow":
            env.note_denial(question, verdict.reason, unattended=verdict.unattended)
            return _still_aside(changes, verdict.reason.removeprefix(reason).strip())
        left = []
        for change in changes:
            left.append(change)
            with suppress(OSError):
                if git_controls.apply(change):
                    left.pop()
                    for root in self._roots:
                        root.accepted[change.path] = change.wanted
        self._write_journals()
        if left:
            return _still_aside(left, "A file changed while the approval waited.")
        return f"[The user approved the change to {names}.]"


def _still_aside(changes: Sequence[SetAside], why: str) -> str:
    paths, kept = zip(*((change.path, change.kept_at) for change in changes), strict=True)
    return (
        f"[The change to {_listed(paths)} has no effect, since a program would run or obey it"
        f" outside the sandbox. {why + ' ' if why else ''}It was set aside as {_listed(kept)},"
        " where the user can review it and rename it.]"
    )


def _listed(paths: Sequence[Path]) -> str:
    more = len(paths) - _MAX_NAMED
    return ", ".join(map(str, paths[:_MAX_NAMED])) + (f" and {more} more" if more > 0 else "")


def _began(session: Session) -> float:
    with suppress(ValueError):
        return datetime.fromisoformat(session.state.created or "").timestamp()
    return 0


def _inode(path: Path) -> int | None:
    with suppress(OSError):
        return os.lstat(path).st_ino
    return None
