"""What an agent's file says."""

from fnmatch import fnmatchcase
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from runtime_bridge.kernel import Table

from .overrides import Overrides
from .schema import LenientApprovalPolicy, LenientSandboxMode

FORMAT = 1


class Preset(BaseModel):
    """One agent's settings. For a key that is left out, config.toml decides."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    format: Literal[1] = 1
    name: str
    description: str = ""
    title: str = ""
    """Of its sessions, unless they are given one."""
    instructions: str = ""
    runtime: str | None = None
    model: str | None = None
    model_provider: str | None = None
    model_reasoning_effort: str | None = None
    approval_policy: LenientApprovalPolicy | None = None
    sandbox_mode: LenientSandboxMode | None = None
    tools: list[str] | None = None
    """Patterns of the tools that it may use."""
    mcp_servers: list[str] | None = None
    """The servers whose tools it may use. If given, it decides for those tools, not `tools`."""
    rules: list[dict[str, Any]] = []
    """As in policy.toml."""
    budget: dict[str, Any] = {}
    config: Overrides = {}
    """Other keys of config.toml."""

    @property
    def overrides(self) -> dict[str, Any]:
        """All that it changes in config.toml."""
        effort = self.model_reasoning_effort
        return self.config | ({"model_reasoning_effort": effort} if effort else {})

    @property
    def policy(self) -> dict[str, Any]:
        """Its tables that are read as policy.toml's are."""
        tables = {"rules": self.rules, "budget": self.budget}
        return {name: table for name, table in tables.items() if table}

    def may_use(self, tool: str, *, discovery: bool = False) -> bool:
        """Whether the agent may use a tool. `discovery` is the tool's `Tool.discovery`."""
        if discovery:
            return self.mcp_servers != []
        server, dot, _ = tool.partition(".")
        if dot and self.mcp_servers is not None:
            return server in self.mcp_servers
        return self.tools is None or any(names_tool(pattern, tool) for pattern in self.tools)


def names_tool(pattern: str, tool: str) -> bool:
    """Whether a pattern covers a tool. What is said of `apply_patch` holds for its stand-ins."""
    stands_in = tool in ("edit_file", "write_file")
    return fnmatchcase(tool, pattern) or (stands_in and fnmatchcase("apply_patch", pattern))


MODEL_ROUTES: Table[Preset] = Table("model route")
"""Each agent's scope binds its name here, so a session sees only the published revision."""
