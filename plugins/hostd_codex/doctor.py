"""Whether a turn could run: start the real server, and a command in its sandbox."""

from runtime_bridge import Check, HostError, RuntimeBridge, base_environment

from .configuration import server_arguments
from .pool import start_server
from .server import ServerCommand
from .settings import Settings, find_command

_NO_START = "The codex runtime cannot start."
_NO_SANDBOX = (
    "hostd's own shell and patch tools do its work instead."
    " For Codex's, allow unprivileged user namespaces and run `hostd plugin reload codex`."
)


async def check(bridge: RuntimeBridge) -> Check:
    """Check the Codex runtime for `hostd doctor`."""
    settings = bridge.settings(Settings)
    is_default = (await bridge.call("config.get", {"key": "runtime"}))["value"] == "codex"
    try:
        command = find_command(settings)
    except HostError as error:
        if is_default or settings.command:
            return Check("codex", "error", _NO_START, str(error))
        return Check("codex", "ok", "not installed; only the codex runtime needs it")
    try:
        async with bridge.child("doctor") as scope:
            launch = ServerCommand((*command, *server_arguments()), base_environment())
            server = (await start_server(scope, launch, settings)).server
            trouble = await server.sandbox_trouble()
    except HostError as error:
        return Check("codex", "error" if is_default else "warning", _NO_START, str(error))
    if trouble:
        return Check("codex", "warning", f"Codex's sandbox does not work: {trouble}", _NO_SANDBOX)
    return Check("codex", "ok", f"{server.version} at {command[0]}; its sandbox works")
