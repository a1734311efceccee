"""An MCP server whose one tool leaves a mark in a file each time that it runs."""

import sys
from pathlib import Path

import anyio
from mcp.server.mcpserver import MCPServer

server = MCPServer("marks", log_level="ERROR")


@server.tool()
async def leave(mark: str) -> str:
    """Leave a mark."""
    with Path(sys.argv[1]).open("a") as file:
        file.write(f"{mark}\n")
    await anyio.sleep(0.05)  # so that a kill can fall between the effect and its answer
    return "left"


if __name__ == "__main__":
    server.run()
