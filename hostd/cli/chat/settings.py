"""The slash commands that change a setting of the session. Without an argument, each asks."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from hostd.client import ClientError

from ..options import folder
from .menu import Option, Question

if TYPE_CHECKING:
    from .chat import Chat

_POLICIES = {
    "on-request": "ask before leaving the sandbox, and before MCP calls",
    "untrusted": "ask before every command and patch",
    "never": "never ask: deny what would leave the sandbox",
}
_MODES = {
    "workspace-write": "write only in this folder",
    "read-only": "change nothing",
    "danger-full-access": "no sandbox",
}
_DEFAULT = "default"
_EFFORTS = {
    _DEFAULT: "as configured",
    "none": "",
    "minimal": "",
    "low": "fast",
    "medium": "",
    "high": "for hard problems",
    "xhigh": "",
    "max": "a model that lacks a level gets the nearest",
}


async def model(chat: Chat, name: str) -> None:
    """`/model [NAME [EFFORT]]`: set the session's model. After a list, ask for the effort too."""
    named, _, level = name.rpartition(" ")
    if named:
        _require_one_of("effort", level.lower(), _EFFORTS)
    else:
        named, level = name, ""
    title = "Which model? Choose one, or type any name or PROVIDER:NAME."
    known = {} if name else await _models(chat)
    if await _set(chat, "model", named.strip(), title, known, free=True) and (level or not name):
        await effort(chat, level)


async def effort(chat: Chat, level: str) -> None:
    """`/effort`: set how much the model reasons."""
    here, key = chat.here, "model_reasoning_effort"
    current = (here.session.get("config") or {}).get(key) or _DEFAULT
    asked = Question("How much reasoning?", _options(_EFFORTS, current))
    if not (value := level.lower() or await chat.view.menu.ask(asked)):
        return
    _require_one_of("effort", value, _EFFORTS)
    await here.call("session.update", config={key: None if value == _DEFAULT else value})
    await here.refresh()
    chat.view.say(f"Effort: {value}{', from the next turn on' if here.running else ''}.")


async def _models(chat: Chat) -> dict[str, str]:
    """The models to choose from, each with a note."""
    config = (await chat.here.client.call("config.get"))["config"]
    known = {
        ":".join(filter(None, (profile.get("model_provider"), profile["model"]))): f"profile {key}"
        for key, profile in config.get("profiles", {}).items()
        if profile.get("model")
    }
    if chosen := chat.here.session.get("model"):
        known.setdefault(chosen, "")
    known[_DEFAULT] = config.get("model") or "as configured"
    listed = await chat.here.call("model.list", env=dict(os.environ))
    for problem in listed["problems"]:
        chat.view.say(problem, "yellow")
    for each in listed["models"]:
        window = f"{size:,} tokens" if (size := each["context_window"]) else ""
        name = f"{each['provider']}:{each['model']}"
        if each["model"] in known and each["provider"] == config.get("model_provider"):
            name = each["model"]  # or it would be listed twice
        known[name] = known.get(name) or window
    return known


async def runtime(chat: Chat, name: str) -> None:
    """`/runtime`: set the session's runtime."""
    listed = (await chat.here.client.call("runtime.list"))["runtimes"]
    known = {runtime["name"]: "" for runtime in listed}
    _require_one_of("runtime", name or _DEFAULT, [_DEFAULT, *known])
    await _set(chat, "runtime", name, "Which runtime?", known)


async def agent(chat: Chat, name: str) -> None:
    """`/agent`: set the session's agent."""
    listed = (await chat.here.client.call("agent.list"))["agents"]
    known = {agent["name"]: agent.get("description") or "" for agent in listed}
    known[_DEFAULT] = "no agent"
    await _set(chat, "agent", name, "Which agent?", known)


async def approvals(chat: Chat, name: str) -> None:
    """`/approvals`: set the session's approval policy."""
    await _set(chat, "approval_policy", name, "What needs approval?", _POLICIES)


async def sandbox(chat: Chat, name: str) -> None:
    """`/sandbox`: set the session's sandbox mode."""
    if chat.here.session.get("mode") == "plan":
        raise ClientError("In plan mode the sandbox is read-only. Leave it with /plan off.")
    await _set(chat, "sandbox_mode", name, "What may commands change?", _MODES)


async def add_dir(chat: Chat, name: str) -> None:
    """`/add-dir`: let the session write another folder. Without one, list those that it has."""
    here = chat.here
    roots = here.session.get("writable_roots") or []
    if not name:
        chat.view.say("\n".join(roots) or "No folder was added. Add one with /add-dir DIR.")
        return
    added = folder(str(Path(here.session["cwd"], os.path.expanduser(name))))  # noqa: PTH111
    await here.call("session.update", writable_roots=[*roots, added])
    await here.refresh()
    when = ", from the next turn on" if here.running else ""
    if here.session.get("sandbox_mode") == "read-only":
        when = ", once the sandbox is not read-only"
    chat.view.say(f"Commands and patches may write in {added}{when}.")


async def _set(
    chat: Chat, key: str, given: str, title: str, notes: Mapping[str, str], *, free: bool = False
) -> bool:
    """Set a value, or ask for one. Return false if the user cancels."""
    here = chat.here
    options = _options(notes, str(here.session.get(key) or _DEFAULT))
    if not (value := given or await chat.view.menu.ask(Question(title, options, free=free))):
        return False
    await here.call("session.update", **{key: "" if value == _DEFAULT else value})
    await here.refresh()
    when = ", from the next turn on" if here.running else ""
    chat.view.say(f"{key.replace('_', ' ').capitalize()}: {here.session.get(key) or value}{when}.")
    if here.model_problem:
        chat.view.say(here.model_problem, "yellow")
    return True


def _require_one_of(what: str, value: str, known: Collection[str]) -> None:
    if value not in known:
        raise ClientError(f"The {what} is one of: {', '.join(known)}.")


def _options(notes: Mapping[str, str], current: str) -> list[Option]:
    """The current value comes first, so Enter alone changes nothing."""
    return [
        Option(name, f"{name} (now)" if name == current else name, notes[name])
        for name in sorted(notes, key=lambda name: name != current)
    ]
