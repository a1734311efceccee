"""The slash commands that every client can offer: the Host's own, plugins', and their aliases."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from difflib import get_close_matches
from functools import partial
from pathlib import Path

from runtime_bridge import Caller, InvalidArguments, NotFound, protocol
from runtime_bridge.kernel import COMMAND_PREFIX, METHODS, Registry, call_method

from ...config.schema import Environment
from ...hooks import call_hooks
from ...sessions.state import ApprovalMode
from ...sessions.store import SessionStore
from ...turns.instructions import prompt
from ...turns.review import Reviews
from ...turns.review_target import Target
from .modes import ModeMethods
from .params import Name
from .sessions import SessionMethods


@dataclass(frozen=True, slots=True)
class Invocation:
    """One use of a command. `text` is what the user typed after its name."""

    caller: Caller
    session_id: str
    text: str
    env: Environment | None
    approvals: ApprovalMode | None


@dataclass(frozen=True, slots=True)
class PluginCommand:
    """A slash command, and the plugin that it comes from."""

    summary: str
    run: Callable[[Invocation], Awaitable[protocol.CommandResult]]
    owner: str = "host"


@dataclass(eq=False)
class CommandMethods:
    """Handles `command.list` and `command.run`."""

    _registry: Registry
    _store: SessionStore
    _sessions: SessionMethods
    _modes: ModeMethods
    _reviews: Reviews

    async def list_commands(self, session_id: str | None = None) -> protocol.SlashCommands:
        """The slash commands. With `session_id`, also the prompts and skills of its folder."""
        commands = self._commands()
        if session_id:
            await self._add_aliases(commands, session_id)
        listed = [
            protocol.SlashCommand(name=name, summary=each.summary, owner=each.owner)
            for name, each in sorted(commands.items())
        ]
        return {"commands": listed}

    async def run(
        self,
        caller: Caller,
        session_id: str,
        name: Name,
        text: str = "",
        env: Environment | None = None,
        approvals: ApprovalMode | None = None,
    ) -> protocol.CommandResult:
        """Run a slash command. `text` is what the user typed after its name."""
        await self._registry.find(METHODS, COMMAND_PREFIX + name)  # its plugin may be restarting
        commands = self._commands()
        if name not in commands:
            await self._add_aliases(commands, session_id)
        owners = {f"{_plugin(c)}:{key}": c for key, c in commands.items() if c.owner != "host"}
        codex_name = name.removeprefix("prompts:")
        if not (command := commands.get(name) or owners.get(name) or commands.get(codex_name)):
            near = get_close_matches(name[:100], commands, n=1)
            hint = f" Did you mean /{near[0]}?" if near else ""
            raise NotFound(f"There is no command /{name[:100]}.{hint}", command=name[:100])
        return await command.run(Invocation(caller, session_id, text.strip(), env, approvals))

    def _commands(self) -> dict[str, PluginCommand]:
        commands = {
            "plan": PluginCommand(
                "plan before changing anything: /plan [TASK|accept|off]", self._plan
            ),
            "review": PluginCommand(
                "find faults: /review [against BRANCH|commit ID]", self._review
            ),
            "init": PluginCommand("have an AGENTS.md written", _init),
            "rename": PluginCommand("give this session a title: /rename TITLE", self._rename),
        }
        for method in self._registry.all(METHODS):
            if method.name.startswith(COMMAND_PREFIX):
                summary = method.value.description.partition("\n")[0]
                run = partial(self._call, method.name, "")
                command = PluginCommand(summary, run, method.scope.activation.owner)
                _add(commands, method.name.removeprefix(COMMAND_PREFIX), command)
        return commands

    async def _add_aliases(self, commands: dict[str, PluginCommand], session_id: str) -> None:
        session = await self._store.get(session_id)
        cwd = Path(session.state.settings.cwd)
        for found in await call_hooks(self._registry, "hostd_commands", session.mask(), cwd=cwd):
            for alias in found.value:
                run = partial(self._call, COMMAND_PREFIX + alias["command"], alias["name"])
                _add(commands, alias["name"], PluginCommand(alias["summary"], run, found.owner))

    async def _call(self, method: str, alias: str, use: Invocation) -> protocol.CommandResult:
        params = {"session_id": use.session_id, "text": f"{alias} {use.text}".strip()}
        result: protocol.CommandResult = await call_method(
            self._registry, method, params, use.caller
        )
        return result

    async def _plan(self, use: Invocation) -> protocol.CommandResult:
        word = use.text.lower()
        if word == "accept":
            started = await self._modes.accept_plan(use.session_id, None, use.env, use.approvals)
            return {"text": None, "prompt": None, "turn_id": started["turn_id"]}
        if word == "off":
            await self._sessions.update(use.session_id, mode="default")
            return {"text": "Plan mode is off.", "prompt": None}
        await self._sessions.update(use.session_id, mode="plan")
        text = "Plan mode: nothing changes until you accept a plan. /plan off leaves it."
        return {"text": text, "prompt": None if word in ("", "on") else use.text}

    async def _review(self, use: Invocation) -> protocol.CommandResult:
        target = Target.parse(use.text)
        turn = await self._reviews.start(use.session_id, target, use.env, use.approvals)
        return {"text": None, "prompt": None, "turn_id": turn.id}

    async def _rename(self, use: Invocation) -> protocol.CommandResult:
        if not use.text:
            raise InvalidArguments("Give the title: /rename TITLE")
        session = await self._sessions.update(use.session_id, title=use.text)
        return {"text": f"This session is now called {session['title']!r}.", "prompt": None}


async def _init(use: Invocation) -> protocol.CommandResult:
    return {"text": None, "prompt": f"{prompt('init')}\n{use.text}".strip()}


def _add(commands: dict[str, PluginCommand], name: str, command: PluginCommand) -> None:
    """Add a plugin's command. If its name is taken, it is `PLUGIN:NAME`."""
    commands[f"{_plugin(command)}:{name}" if name in commands else name] = command


def _plugin(command: PluginCommand) -> str:
    return command.owner.removeprefix("plugin:")
