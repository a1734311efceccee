"""The real Codex as the runtime `codex`, with a scripted model behind it."""

import json
import os
from importlib.util import find_spec
from pathlib import Path

import pytest

from hostd.testing import Call

RUNTIME = PLUGIN = "codex"


def program():
    """The locked version, whatever is on PATH."""
    if package := find_spec("codex_cli_bin"):
        return str(Path(package.origin).parent / "bin" / "codex")
    missing = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
    return missing("Codex is missing: pip install openai-codex-cli-bin")


def config(model, settings="", command=None):
    return f"[plugins.codex]\ncommand = {json.dumps(str(command or program()))}\n{settings}\n"


def shell(command, **options):
    """Codex waits as long as it can before the model hears that the command still runs."""
    return Call("exec_command", {"cmd": command, "yield_time_ms": 30_000, **options})


def host_tool(alias, arguments):
    return Call(alias, arguments)


def patch(*lines, tool="apply_patch"):
    return Call(tool, {"input": "\n".join(["*** Begin Patch", *lines, "*** End Patch"])})


async def doctor(host):
    checks = (await host.call("host.doctor"))["checks"]
    return next(check for check in checks if check["name"] == "codex")
