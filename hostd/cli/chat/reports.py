"""The slash commands that show something."""

from __future__ import annotations

from typing import TYPE_CHECKING

from hostd.cli.describe import abbreviated, background_rows, model_name, plural, tokens, window
from hostd.client import ClientError

from .history import show_changes
from .leaving import stop_commands
from .menu import Option, Question

if TYPE_CHECKING:
    from .chat import Chat


async def status(chat: Chat, _: str) -> None:
    """`/status`: show the session's settings, cost and commands, and the daemon's warnings."""
    here = chat.here
    await here.refresh()
    session, model, info = here.session, here.model, await here.client.info()
    size, used = model["context_window"] if model else None, session["window_used"]
    named = model and model_name(model)
    usage, planning = session["usage"], session.get("mode") == "plan"
    unpriced = ", at an unknown price" if usage.get("cost") is None else ""
    rows = {
        "title": session["title"] or "none yet",
        "session": f"{here.id}, {plural(len(session['turns']), 'turn')}",
        "folder": abbreviated(session["cwd"]),
        "model": named or here.model_problem or "the runtime's own",
        "effort": (model and model["reasoning_effort"]) or "the model's default",
        "used": f"{tokens(usage)}{unpriced}" if tokens(usage) else "nothing yet",
        "window": f"{used:,} tokens" + (f" of {size:,}: {window(used, size)}" if size else ""),
        "runtime": session.get("runtime"),
        "agent": session.get("agent") or "none",
        "sandbox": "read-only, in plan mode" if planning else session.get("sandbox_mode"),
        "approvals": session.get("approval_policy"),
        "daemon": f"hostd {info['version']}, process {info['pid']}, {abbreviated(info['home'])}",
    }
    if "memory.status" in chat.methods:
        learning = (await here.client.memory_status(session_id=here.id)).get("usage", {})
        if spent := tokens(learning):
            rows["used"] = f"{rows['used']}; for memory, {spent}"
    running = background_rows(await chat.background_commands(here.id))
    lines = [f"{id}: {command} {urls.strip('-')}" for id, urls, command in running]
    chat.view.table([*rows.items(), *(("background", line) for line in lines or ["none"])])
    problems = [check["detail"] for check in (await here.client.call("host.health"))["checks"]]
    _warn(chat, list(dict.fromkeys(info["warnings"] + problems)))


async def diff(chat: Chat, _: str) -> None:
    """`/diff`: show the files that changed in this session."""
    changes = await chat.here.call("rewind.diff")
    chat.view.say(f"{plural(len(changes['files']), 'file')} changed in this session.")
    show_changes(chat.view, changes)


async def mcp(chat: Chat, _: str) -> None:
    """`/mcp`: list the MCP servers."""
    client, here = chat.here.client, {"cwd": str(chat.here.folder)}
    servers = (await client.call("mcp.list", here))["servers"]
    project = await client.call("mcp.project", here)
    rows = [(s["name"], s["state"], plural(len(s.get("tools", ())), "tool")) for s in servers]
    untrusted = (server["name"] for server in project["servers"] if not server["trusted"])
    rows += [(name, "not trusted", "run `hostd trust` in a shell") for name in untrusted]
    if rows:
        chat.view.table(rows)
    else:
        chat.view.say("No MCP server is configured. `hostd mcp --help` says how to add one.")
    errors = [f"{server['name']}: {server['error']}" for server in servers if server["error"]]
    _warn(chat, errors + project["problems"])


async def skills(chat: Chat, _: str) -> None:
    """`/skills`: list the skills."""
    found = await chat.here.client.call("skill.list", {"cwd": chat.here.session["cwd"]})
    if found["skills"]:
        chat.view.table((skill["name"], skill["description"]) for skill in found["skills"])
    else:
        chat.view.say("There are no skills. A skill is a folder with a SKILL.md.")
    _warn(chat, found["problems"])


async def memory(chat: Chat, action: str) -> None:
    """`/memory`: list the remembered facts, or choose one to forget."""
    if action not in ("", "forget"):
        raise ClientError("Use /memory or /memory forget. `hostd memory edit` opens the file.")
    remembered = await chat.here.client.call("memory.get")
    if not remembered["facts"]:
        chat.view.say("Nothing is remembered yet.")
    elif not action:
        chat.view.say(abbreviated(remembered["path"]))
        for fact in remembered["facts"]:
            where = f" ({abbreviated(fact['project'])})" if fact["project"] else ""
            chat.view.scrollback.line(f"- {fact['text']}{where}")
    else:
        facts = [Option(fact["id"], fact["text"]) for fact in remembered["facts"]]
        if chosen := await chat.view.menu.ask(Question("Forget which?", facts)):
            await chat.here.client.call("memory.forget", {"ids": [chosen]})
            chat.view.say("Forgotten.")


def _warn(chat: Chat, warnings: list[str]) -> None:
    for warning in warnings:
        chat.view.scrollback.line(warning, "yellow")


async def ps(chat: Chat, argument: str) -> None:
    """`/ps`: list the session's background commands, or stop some of them."""
    action, *ids = argument.split() or [""]
    if action and not (action == "stop" and ids and all(id.isdecimal() for id in ids)):
        raise ClientError("Use /ps to list background commands, and /ps stop ID to stop one.")
    for id in ids:
        await chat.here.call("background.stop", id=int(id))
    if commands := (await chat.here.call("background.list"))["commands"]:
        chat.view.table(background_rows(commands))
    else:
        chat.view.say("No background command is running.")


async def stop(chat: Chat, _: str) -> None:
    """`/stop`: stop all of the session's background commands."""
    commands = await chat.background_commands(chat.session_id)
    await stop_commands(chat.here.client, commands)
    chat.view.say(f"Stopped {plural(len(commands), 'background command')}.")
