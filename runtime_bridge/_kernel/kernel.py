"""One Host's root scope, registry and generations."""

from __future__ import annotations

import asyncio
import itertools
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextvars import Context
from functools import partial
from pathlib import Path
from typing import Any

from .._api.tables import LISTENERS
from .._events import Event
from .._process.fork_server import ForkServer
from .._strays.loop import LoopWatch, prune
from .._strays.system import watch_threads_and_processes
from .registry import Registry
from .resource import DEADLINE, Problem
from .scope import Activation, Scope
from .tasks import Timer

ReadConfig = Callable[[Sequence[str]], Mapping[str, Any]]
OnProblem = Callable[[Scope, Problem, BaseException | None], None]


class Kernel:
    """Closing `root` ends all that the Host ever acquired."""

    def __init__(
        self,
        data_root: Path,
        read_config: ReadConfig,
        on_problem: OnProblem,
        deadline: float = DEADLINE,
    ) -> None:
        self.data_root = data_root
        self.read_config = read_config
        self.on_problem = on_problem
        self.deadline = deadline
        self.loop = asyncio.get_running_loop()
        self.registry = Registry()
        self.fork_server = ForkServer()
        self._generations = itertools.count(1)
        self._published: dict[str, Scope] = {}
        self.root = Scope(self, None, "host", Activation("host", 0, published=True))
        self.context: Context = self.root.context()

        self.watch = LoopWatch.of(self.loop)
        self.root.defer(partial(self.watch.detach, self))
        self.watch.attach(self)
        watch_threads_and_processes()
        self.root.defer(self.fork_server.aclose)

    def activate(self, parent: Scope, owner: str, source: str = "") -> Scope:
        """A scope for a new generation of `owner`. Nothing in it shows until it is published."""
        return parent.child(owner, activation=Activation(owner, next(self._generations), source))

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
        self.registry.generation_switched()

    def retire(self, scope: Scope) -> None:
        """Hide a generation for good and stop its timers. Its running calls go on."""
        if not scope.activation.retired:
            self._stop_serving(scope)
            self.registry.generation_switched()

    def _stop_serving(self, scope: Scope) -> None:
        activation = scope.activation
        if activation.published:
            del self._published[activation.owner]
        activation.published, activation.retired = False, True
        activation.staged.clear()
        activation.settings_model = None  # a context that outlives it must not keep its code
        for timer in [held for held in scope.walk() if isinstance(held, Timer)]:
            timer.release()

    def emit(self, event: Event) -> None:
        """Hand an event to those who listen for its type, without waiting for them."""
        for topic in (event["type"], "*"):
            for listener in self.registry.all(LISTENERS, topic):
                listener.value.send(event)

    def call_later(self, seconds: float, callback: Callable[..., object], *args: Any) -> Any:
        """A bare timer in the Host's context, for a resource that clears it when it ends."""
        return self.loop.call_later(seconds, callback, *args, context=self.context.copy())

    def census(self) -> dict[str, Any]:
        prune(self.root)
        items = [
            {
                "kind": resource.kind,
                "name": resource.name,
                "owner": holder.activation.owner,
                "generation": holder.activation.generation,
                "scope": resource.scope.path,
                "depth": sum(1 for _ in resource.scope.lineage()),
                "site": resource.site,
            }
            for resource in self.root.walk()
            for holder in [resource if isinstance(resource, Scope) else resource.scope]
        ]
        return {"counts": dict(Counter(item["kind"] for item in items)), "items": items}
