"""A stand-in for GitHub's MCP server. It files pull requests in a bare repository on this machine.

Usage: github.py REPOSITORY
"""

import json
import subprocess
import sys
from pathlib import Path

from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError

server = MCPServer("local stand-in for GitHub")


@server.tool()
def create_pull_request(title: str, head: str, base: str, body: str = "") -> str:
    """Open a pull request on a local stand-in. Nothing reaches GitHub."""
    repository = Path(sys.argv[1])
    argv = ["git", "rev-list", "--end-of-options", f"{base}..{head}"]
    commits = subprocess.run(argv, cwd=repository, capture_output=True, text=True).stdout.split()
    if not commits:
        raise ToolError(f"{head} has no commits that {base} lacks. Push it first.")
    (folder := repository / "pulls").mkdir(exist_ok=True)
    number = len(list(folder.iterdir())) + 1
    pull = {"title": title, "body": body, "head": head, "base": base, "commits": commits}
    (folder / f"{number}.json").write_text(json.dumps(pull))
    return f"Opened pull request #{number} on the local stand-in. Nothing reached GitHub."


if __name__ == "__main__":
    server.run()
