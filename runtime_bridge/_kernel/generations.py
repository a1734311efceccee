"""Generations: the successive versions of one owner, such as a plugin that is reloaded.

A generation is *staged* while its setup runs, then *published*, and finally *retired*. An owner
has at most one published generation, and only that one's registry entries are visible.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from .tasks import Task, Timer

if TYPE_CHECKING:
    from .scope import Scope


@dataclass(eq=False, slots=True)
class Activation:
    """The state of one generation of one owner. A scope and its descendants share it."""

    owner: str
    generation: int
    """Its number. The Host's own activation has 0."""
    source: str = ""
    """The file or folder of the owner's code, to tell its lines from a library's."""
    published: bool = False
    retired: bool = False
    staged: list[Task | Timer] = field(default_factory=list)
    """The tasks and timers that start when this generation is published."""
    exclusive: bool = False
    """Whether a reload must close this generation before it sets up the next."""
    metadata: dict[str, Any] = field(default_factory=dict)
    """What other layers record about this generation. It is cleared on retiring."""

    def wrote(self, file: str) -> bool:
        """Return whether `file` is part of the owner's own code."""
        return bool(self.source) and f"{file}/".startswith(f"{self.source}/")


class Generations:
    """Numbers the generations of one Host, and tracks which one each owner has published."""

    def __init__(self, on_switch: Callable[[], None]) -> None:
        self._on_switch = on_switch
        self._numbers = itertools.count(1)
        self._published: dict[str, Scope] = {}

    def activate(self, parent: Scope, owner: str) -> Scope:
        """Create the scope of a new, staged generation of `owner`. Closing it retires it."""
        activation = Activation(owner, next(self._numbers))
        return parent.child(owner, activation=activation, on_closing=self.retire)

    def publish(self, scope: Scope) -> None:
        """Switch lookups to this generation and start its tasks and timers, in one step."""
        scope.ensure_open()
        activation = scope.activation
        old = self._published.get(activation.owner)
        if activation.retired or (old and old.activation.generation >= activation.generation):
            raise RuntimeError(f"{activation.owner} has published a newer generation")
        if old:
            self._stop_serving(old)
        activation.published = True
        self._published[activation.owner] = scope
        while activation.staged:
            activation.staged.pop(0).start()
        self._on_switch()

    def retire(self, scope: Scope) -> None:
        """Stop a generation from serving, with no successor."""
        if not scope.activation.retired:
            self._stop_serving(scope)
            self._on_switch()

    def _stop_serving(self, scope: Scope) -> None:
        """Hide a generation permanently and stop its timers. Its running calls continue."""
        activation = scope.activation
        if activation.published:
            del self._published[activation.owner]
        activation.published, activation.retired = False, True
        activation.staged.clear()
        activation.metadata.clear()  # a context that outlives the plugin must not keep its code
        for timer in [held for held in scope.walk() if isinstance(held, Timer)]:
            timer.release()
