"""The slash commands, by name. One whose method the daemon lacks is not offered."""

from __future__ import annotations

import os
from collections.abc import Awaitable, Callable
from difflib import get_close_matches
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from hostd.client import Client, ClientError, RpcError
from hostd.client.terminal import one_line

from . import history, keys, leaving, reports, settings

if TYPE_CHECKING:
    from .chat import Chat


class ChatCommand(NamedTuple):
    """A slash command. It is offered only if the daemon has the RPC method in `needs`."""

    summary: str
    run: Callable[[Chat, str], Awaitable[None]]
    needs: str = "rpc.discover"


async def _help(chat: Chat, _: str) -> None:
    chat.view.table((f"/{name}", summary) for name, summary in summaries(chat).items())
    chat.view.table(keys.HELP)


async def _verbose(chat: Chat, _: str) -> None:
    verbose = chat.view.transcript.verbose = not chat.view.transcript.verbose
    chat.view.say(f"Reasoning and output are {'shown in full' if verbose else 'folded'}.")


async def _in_the_host(name: str, chat: Chat, text: str) -> None:
    if name == "review":  # which starts a turn by itself
        await chat.here.introduce_model()
    with chat.view.working():
        result = await chat.here.call("command.run", name=name, text=text, env=os.environ)
    if result["text"]:
        chat.view.say(result["text"])
    if result["prompt"]:
        await chat.send(result["prompt"])


COMMANDS = {
    "model": ChatCommand("choose the model and its effort", settings.model),
    "effort": ChatCommand("choose how much the model reasons", settings.effort),
    "runtime": ChatCommand("choose what runs the turns", settings.runtime),
    "agent": ChatCommand("choose a named preset", settings.agent),
    "approvals": ChatCommand("choose what needs approval", settings.approvals),
    "sandbox": ChatCommand("choose what commands may change", settings.sandbox),
    "add-dir": ChatCommand("allow writing in another folder: /add-dir DIR", settings.add_dir),
    "ps": ChatCommand("list background commands; /ps stop ID", reports.ps, "background.list"),
    "stop": ChatCommand("stop all background commands", reports.stop, "background.stop"),
    "diff": ChatCommand("show what changed in this session", reports.diff, "rewind.diff"),
    "compact": ChatCommand("summarise the history, to free the window", history.compact),
    "rewind": ChatCommand("go back to before a turn", history.rewind, "rewind.apply"),
    "undo": ChatCommand("undo the last rewind", history.undo, "rewind.undo"),
    "fork": ChatCommand("continue in a copy of this session", history.fork),
    "new": ChatCommand("begin a new session", history.new),
    "resume": ChatCommand("go to an earlier session", history.resume),
    "cd": ChatCommand("move this session to another folder: /cd DIR", history.move),
    "export": ChatCommand("save this session as Markdown: /export FILE", history.export),
    "copy": ChatCommand("put the last answer on the clipboard", history.copy_answer),
    "memory": ChatCommand("show what is remembered; /memory forget", reports.memory, "memory.get"),
    "mcp": ChatCommand("list the MCP servers", reports.mcp, "mcp.list"),
    "skills": ChatCommand("list the skills", reports.skills, "skill.list"),
    "status": ChatCommand(
        "show this session's settings, cost and background commands", reports.status
    ),
    "verbose": ChatCommand("switch between short and full output", _verbose),
    "help": ChatCommand("list commands and keys", _help),
    "exit": ChatCommand("exit the chat", leaving.exit_chat),
}

_OTHER_NAMES = {
    "permissions": "approvals",
    "clear": "new",
    "memories": "memory",
    "quit": "exit",
    "pwd": "status",
    "usage": "status",
    "cost": "status",
}


def summaries(chat: Chat) -> dict[str, str]:
    """Return the help line of each command that the daemon makes available."""
    known = COMMANDS | chat.host_commands
    return {name: each.summary for name, each in known.items() if each.needs in chat.methods}


async def load(chat: Chat, client: Client) -> None:
    """Ask the daemon what it offers. A plugin's command with a taken name is `/PLUGIN:NAME`."""
    try:
        listed = await client.command_list(session_id=chat.session_id)
    except RpcError:  # the session was deleted, and /new must still work
        listed = await client.command_list()
    chat.host_commands = {}
    for added in listed["commands"]:
        name, plugin = added["name"], added["owner"].removeprefix("plugin:")
        command = ChatCommand(one_line(added["summary"]), partial(_in_the_host, name))
        chat.host_commands[one_line(f"{plugin}:{name}" if name in COMMANDS else name)] = command
    chat.view.composer.suggestions.commands = summaries(chat)


async def run(chat: Chat, name: str, argument: str) -> None:
    """Run a command. An unknown name is an error, and never reaches the model."""
    await load(chat, chat.here.client)  # a plugin or a prompt may have come or gone
    known = COMMANDS | chat.host_commands
    begun = [each for each in summaries(chat) if each.startswith(name)]
    meanings = (name, name.removeprefix("prompts:"), _OTHER_NAMES.get(name, name.lower()))
    meant = [each for each in meanings if each in known] or begun * (len(begun) == 1)
    if not meant:
        near = get_close_matches(name, summaries(chat), n=1)
        hint = f"Did you mean /{near[0]}?" if near else "/help lists them."
        raise ClientError(f"There is no command /{name}. {hint}")
    if (command := known[meant[0]]).needs not in chat.methods:
        raise ClientError(f"/{name} needs a plugin that is not loaded. See `hostd plugin list`.")
    await command.run(chat, argument.strip())
