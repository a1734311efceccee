"""Servers that a client, such as an editor, attaches to one session. They are never saved."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial

from runtime_bridge import Caller, RuntimeBridge

from .entry import plain_name


@dataclass(frozen=True, slots=True)
class _Attachment:
    bridge: RuntimeBridge
    tables: dict[str, object]


class Attachments:
    """The attached servers of all clients.

    Identical entries share one server. Different entries with the same name get a numbered suffix.
    """

    def __init__(self, bridge: RuntimeBridge, on_change: Callable[[], None]) -> None:
        self._bridge = bridge
        self._on_change = on_change
        self._held: dict[tuple[Caller, str], _Attachment] = {}

    @property
    def tables(self) -> dict[str, object]:
        return {name: table for each in self._held.values() for name, table in each.tables.items()}

    def sessions_of(self, name: str) -> set[str]:
        return {session for (_, session), each in self._held.items() if name in each.tables}

    def replace(self, caller: Caller, session_id: str, given: Mapping[str, object]) -> list[str]:
        """Replace the servers that the caller has attached to a session, and return their names."""
        key = caller, session_id
        attachment = self._held.get(key) or self._begin(key)
        attachment.tables.clear()
        for written, table in given.items():
            taken = self.tables
            names = _variants(plain_name(written))
            attachment.tables[next(n for n in names if taken.get(n, table) == table)] = table
        if not given:
            del self._held[key]
            attachment.bridge.release()
        self._on_change()
        return list(attachment.tables)

    def _begin(self, key: tuple[Caller, str]) -> _Attachment:
        """Create an attachment that ends when the plugin unloads or the caller disconnects."""
        bridge, tie = self._bridge.child("attachment"), key[0].bridge.child("subscription:mcp")
        self._held[key] = attachment = _Attachment(bridge, {})
        tie.defer(bridge.release)
        bridge.defer(tie.release)
        bridge.defer(partial(self._end, key, attachment))
        return attachment

    def _end(self, key: tuple[Caller, str], attachment: _Attachment) -> None:
        if self._held.get(key) is attachment:
            del self._held[key]
            if not self._bridge.closed:
                self._on_change()


def _variants(name: str) -> Iterator[str]:
    yield name
    yield from (f"{name[:58]}-{number}" for number in itertools.count(2))
