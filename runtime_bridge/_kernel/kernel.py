"""Creates the kernel's parts for one Host, and gives each the others that it needs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from contextvars import Context
from typing import TYPE_CHECKING, Any

from .context import enter_scope
from .generations import Activation, Generations
from .listeners import LISTENERS
from .registry import Registry
from .scope import Scope
from .services import Services
from .supervisor import DEADLINE, Supervisor

if TYPE_CHECKING:
    from .resource import Resource
    from .supervisor import OnProblem


class Kernel:
    """One Host's root scope, registry and generations. Closing `root` ends all its resources."""

    def __init__(
        self, on_problem: OnProblem, deadline: float = DEADLINE, registry: Registry | None = None
    ) -> None:
        context = Context()
        supervisor = Supervisor(context, deadline, on_problem)
        self.root = Scope(self, supervisor, None, "host", Activation("host", 0, published=True))
        context.run(enter_scope, self.root)
        self.registry = registry or Registry()
        self.generations = Generations(self.registry.generation_switched)
        self.services = Services(self.root, self.registry, self.emit)

    def emit(self, event: Mapping[str, Any]) -> None:
        """Queue an event for the listeners of its type, without waiting for them."""
        for topic in (event["type"], "*"):
            for listener in self.registry.all(LISTENERS, topic):
                listener.value.send(dict(event))

    def census(self) -> dict[str, Any]:
        """List every resource that the Host owns, depth first, and count them by kind."""
        self.root.prune()
        items = list(map(self.describe, self.root.walk()))
        return {"counts": dict(Counter(item["kind"] for item in items)), "items": items}

    @staticmethod
    def describe(resource: Resource) -> dict[str, Any]:
        """Return a resource's item in the census."""
        holder = resource if isinstance(resource, Scope) else resource.scope
        return {
            "kind": resource.kind,
            "name": resource.name,
            "owner": holder.activation.owner,
            "generation": holder.activation.generation,
            "scope": resource.scope.path,
            "depth": sum(1 for _ in resource.scope.lineage()),
            "site": resource.site,
        }
