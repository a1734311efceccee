"""The registry: everything that can be looked up by name.

An entry is visible only while its scope's generation is the published one. So switching generations
is one step, and a late write by an old generation is never seen.
"""

from __future__ import annotations

import asyncio
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from ..protocol.errors import Conflict
from .context import current_scope
from .resource import Resource
from .scope import Scope

T = TypeVar("T")


@dataclass(frozen=True)
class Table(Generic[T]):
    """One kind of registry entry, with the type of its values."""

    kind: str
    exclusive: bool = True
    """Whether a key can have only one owner."""


class Entry(Resource, Generic[T]):
    """A value in the registry, which is removed when its scope closes."""

    def __init__(
        self, registry: Registry, scope: Scope, kind: str, key: str, value: T, site: str | None
    ) -> None:
        super().__init__(scope, kind, key, site)
        self._registry = registry
        self.value = value
        self.private = False
        """Whether `get` falls back to this entry while its generation is not published."""

    def release(self) -> None:
        if not self.ended:
            self._end()
            self._registry._remove(self)


class Registry:
    """Maps a table and a key to the entries that scopes have added."""

    def __init__(self) -> None:
        self._tables: defaultdict[str, dict[str, list[Entry[Any]]]] = defaultdict(dict)
        self._watchers: defaultdict[str, dict[Resource, Callable[[], None]]] = defaultdict(dict)
        self._restarting: dict[asyncio.Event, dict[tuple[str, str], Entry[Any]]] = {}

    def add(
        self,
        scope: Scope,
        table: Table[T],
        key: str,
        value: T,
        site: str | None = None,
        *,
        private: bool = False,
    ) -> Entry[T]:
        """Add an entry that `scope` owns. Raise `Conflict` if an exclusive key is taken."""
        scope.ensure_open()
        mine = scope.activation
        if table.exclusive and not mine.retired:
            for claim in self.claims(table, key):
                theirs = claim.scope.activation
                if theirs is mine or theirs.owner != mine.owner:
                    raise Conflict(
                        f"{mine.owner} cannot add the {table.kind} {key!r}: {theirs.owner} added it"
                        f" at {claim.site}. Rename one of them, or unload the other."
                    )
        entry = Entry(self, scope, table.kind, key, value, site)
        entry.private = private
        scope.register(entry)
        self._tables[table.kind].setdefault(key, []).append(entry)
        self._changed(table.kind)
        return entry

    def _remove(self, entry: Entry[Any]) -> None:
        table = self._tables[entry.kind]
        table[entry.name].remove(entry)
        if not table[entry.name]:
            del table[entry.name]
        self._changed(entry.kind)

    def get(self, table: Table[T], key: str) -> Entry[T] | None:
        """Return the visible entry for a key, if there is one."""
        entries = self._tables[table.kind].get(key, ())
        for entry in entries:
            if entry.scope.activation.published:
                return entry
        return next((entry for entry in entries if entry.private), None)

    async def find(self, table: Table[T], key: str) -> Entry[T] | None:
        """Return the entry as `get` does, but first wait if the key's owner is restarting."""
        while held := self.held(table, key):
            await held[1].wait()
        return self.get(table, key)

    def held(self, table: Table[T], key: str) -> tuple[Entry[T], asyncio.Event] | None:
        """If the key's owner is restarting, return its old entry and the event to wait for.

        The owner's own code never waits, since the restart may depend on it.
        """
        caller = current_scope.get()
        for restarted, entries in self._restarting.items():
            entry = entries.get((table.kind, key))
            if entry and not (caller and caller.activation.owner == entry.scope.activation.owner):
                return entry, restarted
        return None

    @contextmanager
    def holding(self, resources: Iterable[Resource]) -> Iterator[None]:
        """Make `find` wait for the key of each entry among `resources`, until the block ends."""
        restarted = asyncio.Event()
        self._restarting[restarted] = {
            (entry.kind, entry.name): entry for entry in resources if isinstance(entry, Entry)
        }
        try:
            yield
        finally:
            del self._restarting[restarted]
            restarted.set()

    def all(self, table: Table[T], key: str | None = None) -> list[Entry[T]]:
        """Return the visible entries of a table, or those of one key."""
        keys = self._tables[table.kind]
        groups = keys.values() if key is None else [keys.get(key, [])]
        return [entry for group in groups for entry in group if entry.scope.activation.published]

    def has_any(self, table: Table[Any]) -> bool:
        """Return whether the table has an entry, visible or not."""
        return bool(self._tables[table.kind])

    def claims(self, table: Table[T], key: str) -> list[Entry[T]]:
        """Return the entries for a key that are visible, or will be once their setup ends."""
        entries = self._tables[table.kind].get(key, ())
        return [entry for entry in entries if not entry.scope.activation.retired]

    def watch(self, scope: Scope, table: Table[Any], on_change: Callable[[], None]) -> Resource:
        """Call `on_change`, which must not raise, whenever a lookup may have a new answer."""
        return _Watch(scope, self._watchers[table.kind], table.kind, on_change)

    def generation_switched(self) -> None:
        """Notify every watcher, since any lookup may now have a new answer."""
        for kind in list(self._watchers):
            self._changed(kind)

    def _changed(self, kind: str) -> None:
        for on_change in list(self._watchers[kind].values()):
            on_change()


class _Watch(Resource):
    """A subscription to the changes of one table."""

    def __init__(
        self,
        scope: Scope,
        watchers: dict[Resource, Callable[[], None]],
        name: str,
        on_change: Callable[[], None],
    ) -> None:
        super().__init__(scope, "watch", name)
        scope.register(self)
        self._watchers = watchers
        watchers[self] = on_change

    def release(self) -> None:
        self._watchers.pop(self, None)
        self._end()
