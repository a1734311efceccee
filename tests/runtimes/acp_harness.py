"""The real DeepSeek Harness as the runtime `dsh`, with a scripted model behind it."""

import json
import sys
from pathlib import Path

from hostd.testing import Call

RUNTIME = "dsh"
PLUGIN = "acp"


def config(model):
    """TOML for `ScratchHost`. The harness speaks Anthropic Messages, and adds /v1 by itself."""
    return f"""
[harnesses.dsh]
command = {json.dumps(str(Path(sys.executable).with_name("dsh")))}
args = ["acp"]

[harnesses.dsh.env]
DSH_TELEMETRY_DISABLED = "1"
DEEPSEEK_BASE_URL = "{model.url.removesuffix("/v1")}"
DEEPSEEK_API_KEY = "scripted"
"""


def shell(command):
    """What the model says to have the harness run a command line by itself."""
    return Call("bash", {"command": command, "description": "Run a command"})


def host_tool(alias, arguments):
    """What the model says to have the harness call one of hostd's tools."""
    return Call(f"mcp__hostd__{alias}", arguments)
