"""The one table of everything that can be looked up by name.

An entry is visible only while its scope's generation is the published one. So switching
generations is one step, and a late write by an old generation can never be seen.
"""

from __future__ import annotations

import asyncio
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from ._context import current_scope
from ._errors import Conflict
from ._resource import Resource
from ._scope import Scope

T = TypeVar("T")


@dataclass(frozen=True)
class Table(Generic[T]):
    """Names one kind of entry, and gives its type."""

    kind: str
    exclusive: bool = True
    """A key has one owner. Hooks and listeners are not exclusive."""


class Entry(Resource, Generic[T]):
    def __init__(self, scope: Scope, table: Table[T], key: str, value: T) -> None:
        super().__init__(scope, table.kind, key)
        self.value = value

    def release(self) -> None:
        if not self.ended:
            self._end()
            self.scope.kernel.registry.remove(self)


class Registry:
    def __init__(self) -> None:
        self._tables: defaultdict[str, dict[str, list[Entry[Any]]]] = defaultdict(dict)
        self._watchers: defaultdict[str, dict[Resource, Callable[[], None]]] = defaultdict(dict)
        self._held: dict[tuple[str, str], tuple[str, asyncio.Event]] = {}

    def add(self, scope: Scope, table: Table[T], key: str, value: T) -> Entry[T]:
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
        entry = Entry(scope, table, key, value)
        scope.register(entry)
        self._tables[table.kind].setdefault(key, []).append(entry)
        self._changed(table.kind)
        return entry

    def remove(self, entry: Entry[Any]) -> None:
        table = self._tables[entry.kind]
        table[entry.name].remove(entry)
        if not table[entry.name]:
            del table[entry.name]
        self._changed(entry.kind)

    def get(self, table: Table[T], key: str) -> Entry[T] | None:
        for entry in self._tables[table.kind].get(key, ()):
            if entry.scope.activation.published:
                return entry
        return None

    async def find(self, table: Table[T], key: str) -> Entry[T] | None:
        """As `get`, but waits while the key's owner restarts."""
        while held := self._held.get((table.kind, key)):
            owner, restarted = held
            caller = current_scope.get()
            if caller and caller.activation.owner == owner:
                break
            await restarted.wait()
        return self.get(table, key)

    @contextmanager
    def holding(self, scope: Scope) -> Iterator[None]:
        """Make `find` wait for each key that `scope` has now, until the block ends."""
        keys = {(entry.kind, entry.name) for entry in scope.walk() if isinstance(entry, Entry)}
        hold = scope.activation.owner, asyncio.Event()
        self._held.update(dict.fromkeys(keys, hold))
        try:
            yield
        finally:
            self._held = {key: other for key, other in self._held.items() if other is not hold}
            hold[1].set()

    def all(self, table: Table[T], key: str | None = None) -> list[Entry[T]]:
        """The visible entries of a table, or those of one key."""
        keys = self._tables[table.kind]
        groups = keys.values() if key is None else [keys.get(key, [])]
        return [entry for group in groups for entry in group if entry.scope.activation.published]

    def claims(self, table: Table[T], key: str) -> list[Entry[T]]:
        """The entries for a key that are visible, or will be once their setup ends."""
        entries = self._tables[table.kind].get(key, ())
        return [entry for entry in entries if not entry.scope.activation.retired]

    def watch(self, scope: Scope, table: Table[Any], on_change: Callable[[], None]) -> Resource:
        """Call `on_change`, which must not raise, whenever a lookup may have a new answer."""
        return _Watch(scope, self._watchers[table.kind], table.kind, on_change)

    def generation_switched(self) -> None:
        for kind in list(self._watchers):
            self._changed(kind)

    def _changed(self, kind: str) -> None:
        for on_change in list(self._watchers[kind].values()):
            on_change()


class _Watch(Resource):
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
