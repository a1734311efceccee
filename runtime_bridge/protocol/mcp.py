"""Results of `mcp.*`."""

from typing_extensions import TypedDict


class McpTool(TypedDict):
    """A tool of an MCP server."""

    name: str
    description: str
    read_only: bool


class McpState(TypedDict):
    """The state of an MCP server."""

    name: str
    state: str
    error: str | None
    warnings: list[str]


class McpServer(McpState):
    """An MCP server and its tools."""

    transport: str | None
    target: str
    """Its command or URL, with secrets hidden."""
    network: str | None
    protocol: str | None
    workspaces: list[str]
    tools: list[McpTool]
    skipped: dict[str, str]
    """The tools that were left out, each with the reason."""


class McpServers(TypedDict):
    """MCP servers."""

    servers: list[McpServer]


class ImportedMcpServer(McpServer):
    """A server that an import added."""

    secrets: list[str]
    """The names of the secrets that were moved to auth.json."""


class McpImport(TypedDict):
    """The servers found by an import. One that was not added has the state `skipped`."""

    servers: list[ImportedMcpServer | McpState]


class McpLog(TypedDict):
    """The last lines that a server logged, with secrets hidden."""

    lines: list[str]


class McpLogin(TypedDict):
    """An OAuth login: the page to open, and the loopback port that the browser returns to."""

    url: str
    state: str
    port: int
