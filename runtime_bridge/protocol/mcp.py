"""Results of `mcp.*`."""

from typing import Any, Literal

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

    id: str
    """What the other methods take as `name`. For a project's own server it is `NAME@FOLDER`."""
    origin: Literal["config", "project", "client"]
    transport: str | None
    target: str
    """Its command or URL, with secrets hidden."""
    network: str | None
    protocol: str | None
    project: str | None
    """The folder whose sessions it serves, if not all."""
    workspaces: list[str]
    tools: list[McpTool]
    skipped: dict[str, str]
    """The tools that were left out, each with the reason."""


class McpServers(TypedDict):
    """MCP servers."""

    servers: list[McpServer]


class ProjectMcpServer(TypedDict):
    """An entry in a project's own file."""

    name: str
    path: str
    entry: dict[str, Any]
    """As hostd reads it, with the keys of config.toml."""
    warnings: list[str]
    revision: str
    trusted: bool
    allowed_hosts: list[str] | None
    """What it may reach from the sandbox. Null for a URL, or if the user lifted the sandbox."""


class ProjectMcpServers(TypedDict):
    """A project's own MCP servers, and what in its files could not be read."""

    servers: list[ProjectMcpServer]
    problems: list[str]


class ImportedMcpServer(McpServer):
    """A server that an import added."""

    secrets: list[str]
    """The names of the secrets that were moved to auth.json."""


class McpImport(TypedDict):
    """The servers found by an import. One that was not added has the state `skipped`."""

    servers: list[ImportedMcpServer | McpState]


class McpSchema(TypedDict):
    """The JSON schema of a server's entry in config.toml."""

    schema: dict[str, Any]


class McpLog(TypedDict):
    """The last lines that a server logged, with secrets hidden."""

    lines: list[str]


class McpLogin(TypedDict):
    """An OAuth login: the page to open, and the loopback port that the browser returns to."""

    url: str
    state: str
    port: int
