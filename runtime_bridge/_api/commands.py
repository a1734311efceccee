"""Slash commands. Each is an RPC method, so it loads, reloads and unloads as methods do."""

import inspect
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from .._kernel.tasks import maybe_await
from ..protocol.commands import CommandResult

COMMAND_PREFIX = "slash."

_NAME = re.compile(r"[a-z][a-z0-9_-]{0,63}")


@dataclass(frozen=True, slots=True)
class Prompt:
    """The result of a slash command that is sent to the agent, as the user's message."""

    text: str


def command_method(
    name: str, function: Callable[..., Any]
) -> Callable[[str, str], Awaitable[CommandResult]]:
    """Return the RPC method that runs a command's function. Raises if it could not be called."""
    if not _NAME.fullmatch(name):
        raise ValueError(
            f"the command {name!r} needs a name of lowercase letters, digits, dashes and"
            " underscores, without the slash"
        )
    signature = inspect.signature(function)
    if len(signature.parameters.keys() - {"session_id"}) > 1:
        raise TypeError(f"/{name} may take session_id, and one more parameter for its text")

    async def run(session_id: str, text: str = "") -> CommandResult:
        bound = signature.bind_partial()
        for parameter in signature.parameters.values():
            if parameter.name == "session_id":
                bound.arguments[parameter.name] = session_id
            elif text or parameter.default is parameter.empty:
                bound.arguments[parameter.name] = text
        match await maybe_await(function(*bound.args, **bound.kwargs)):
            case Prompt(prompt):
                return {"text": None, "prompt": prompt}
            case str() | None as shown:
                return {"text": shown, "prompt": None}
        raise TypeError(f"/{name} must return text, a Prompt or None")

    run.__doc__, run.__qualname__ = inspect.getdoc(function), f"/{name}"
    return run
