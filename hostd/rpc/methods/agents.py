"""What an editor of agents needs to know: every key of an agent, and the tools to choose from."""

from dataclasses import dataclass

from runtime_bridge import protocol
from runtime_bridge.kernel import TOOLS, Registry

from ...config.preset import Preset
from ...policy.schema import Budget, Rule


class _Described(Preset):
    """An agent's settings."""

    # `Preset` leaves these two to the policy, which is a layer above it.
    rules: tuple[Rule, ...] = ()  # type: ignore[assignment]
    budget: Budget | None = None  # type: ignore[assignment]


@dataclass(eq=False)
class AgentMethods:
    """Handles `agent.options`."""

    _registry: Registry

    def options(self) -> protocol.AgentOptions:
        """The JSON schema of an agent's settings, and the names of the tools that exist now."""
        schema = _Described.model_json_schema()
        for key in ("name", "format"):
            del schema["properties"][key]
        tools = {tool.name for tool in self._registry.all(TOOLS) if not tool.value.discovery}
        return {"schema": schema | {"required": []}, "tools": sorted(tools)}
