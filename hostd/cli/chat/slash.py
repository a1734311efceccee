"""The slash commands, by name. One whose method the daemon lacks is not offered."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from difflib import get_close_matches
from functools import partial
from importlib.resources import files
from typing import TYPE_CHECKING, NamedTuple

from hostd.client import Client, ClientError
from hostd.client.terminal import one_line

from . import history, keys, reports, settings

if TYPE_CHECKING:
    from .chat import Chat


class Command(NamedTuple):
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


async def _prompt(name: str, chat: Chat, more: str) -> None:
    prompt = (files(__package__) / "prompts" / f"{name}.md").read_text(encoding="utf-8")
    await chat.send(f"{prompt}\n{more}".strip())


async def _of_plugin(name: str, chat: Chat, text: str) -> None:
    with chat.view.working():
        result = await chat.here.call("command.run", name=name, text=text)
    if result["text"]:
        chat.view.say(result["text"])
    if result["prompt"]:
        await chat.send(result["prompt"])


async def _exit(chat: Chat, _: str) -> None:
    chat.leave()


COMMANDS = {
    "model": Command("choose the model", settings.model),
    "runtime": Command("choose what runs the turns", settings.runtime),
    "agent": Command("choose a named preset", settings.agent),
    "approvals": Command("choose what needs approval", settings.approvals),
    "sandbox": Command("choose what commands may change", settings.sandbox),
    "add-dir": Command("allow writing in another folder: /add-dir DIR", settings.add_dir),
    "ps": Command("list background commands; /ps stop ID", reports.ps, "background.list"),
    "diff": Command("show what changed in this session", reports.diff, "rewind.diff"),
    "review": Command("have the uncommitted changes reviewed", partial(_prompt, "review")),
    "init": Command("have an AGENTS.md written", partial(_prompt, "init")),
    "compact": Command("summarise the history, to free the window", history.compact),
    "rewind": Command("go back to before a turn", history.rewind, "rewind.apply"),
    "undo": Command("undo the last rewind", history.undo, "rewind.undo"),
    "fork": Command("continue in a copy of this session", history.fork),
    "new": Command("begin a new session", history.new),
    "resume": Command("go to an earlier session", history.resume),
    "cd": Command("move this session to another folder: /cd DIR", history.move),
    "export": Command("save this session as Markdown: /export FILE", history.export),
    "memory": Command("show what is remembered; /memory forget", reports.memory, "memory.get"),
    "mcp": Command("list the MCP servers", reports.mcp, "mcp.list"),
    "skills": Command("list the skills", reports.skills, "skill.list"),
    "status": Command("show this session's settings", reports.status),
    "verbose": Command("switch between short and full output", _verbose),
    "help": Command("list commands and keys", _help),
    "exit": Command("exit the chat", _exit),
}

_CODEX_NAMES = {"permissions": "approvals", "clear": "new", "memories": "memory", "quit": "exit"}


def summaries(chat: Chat) -> dict[str, str]:
    """Return the help line of each command that the daemon makes available."""
    known = COMMANDS | chat.plugin_commands
    return {name: each.summary for name, each in known.items() if each.needs in chat.methods}


async def load(chat: Chat, client: Client) -> None:
    """Ask the daemon what it offers. A plugin's command with a taken name is `/PLUGIN:NAME`."""
    chat.plugin_commands = {}
    if "command.list" in chat.methods:
        for added in (await client.command_list())["commands"]:
            name, plugin = added["name"], added["owner"].removeprefix("plugin:")
            command = Command(one_line(added["summary"]), partial(_of_plugin, name))
            chat.plugin_commands[f"{plugin}:{name}" if name in COMMANDS else name] = command
    chat.view.composer.suggestions.commands = summaries(chat)


async def _is_skill(chat: Chat, name: str) -> bool:
    if "skill.list" not in chat.methods:
        return False
    found = await chat.here.client.call("skill.list", {"cwd": chat.here.session["cwd"]})
    return any(skill["name"] == name.removeprefix("prompts:") for skill in found["skills"])


async def run(chat: Chat, name: str, argument: str) -> None:
    await load(chat, chat.here.client)  # a plugin may have come or gone
    known = COMMANDS | chat.plugin_commands
    begun = [each for each in summaries(chat) if each.startswith(name)]
    meant = begun[0] if len(begun) == 1 else _CODEX_NAMES.get(name, name)
    if name not in known and name not in _CODEX_NAMES and await _is_skill(chat, name):
        name, argument = "skill", f"{name.removeprefix('prompts:')} {argument}"
    if not (command := known.get(name) or known.get(meant)):
        near = get_close_matches(name, summaries(chat), n=1)
        hint = f"Did you mean /{near[0]}?" if near else "/help lists them."
        raise ClientError(f"There is no command /{name}. {hint}")
    if command.needs not in chat.methods:
        raise ClientError(f"/{name} needs a plugin that is not loaded. See `hostd plugin list`.")
    await command.run(chat, argument.strip())
