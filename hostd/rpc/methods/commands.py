"""The RPC methods with which a client offers plugins' slash commands."""

from runtime_bridge import Caller, NotFound, protocol
from runtime_bridge.kernel import COMMAND_PREFIX, METHODS, Registry, call_method

from .params import Name


class CommandMethods:
    """Handles `command.list` and `command.run`."""

    def __init__(self, registry: Registry) -> None:
        self._registry = registry

    def list_commands(self) -> protocol.SlashCommands:
        """The slash commands that plugins have added."""
        commands = [
            protocol.SlashCommand(
                name=method.name.removeprefix(COMMAND_PREFIX),
                summary=method.value.description.partition("\n")[0],
                owner=method.scope.activation.owner,
            )
            for method in self._registry.all(METHODS)
            if method.name.startswith(COMMAND_PREFIX)
        ]
        return {"commands": sorted(commands, key=lambda command: command["name"])}

    async def run(
        self, caller: Caller, session_id: str, name: Name, text: str = ""
    ) -> protocol.CommandResult:
        """Run a plugin's slash command. `text` is what the user typed after its name."""
        method, params = COMMAND_PREFIX + name, {"session_id": session_id, "text": text}
        if not await self._registry.find(METHODS, method):
            raise NotFound(f"There is no command /{name}. command.list lists them.")
        result: protocol.CommandResult = await call_method(self._registry, method, params, caller)
        return result
