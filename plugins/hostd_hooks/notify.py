"""Codex's `notify`: a `Stop` hook that gets its JSON as an argument, and is not waited for."""

import json

from .file import CommandHook, Handler, HookFile

_MAX_TEXT = 4_000  # the system limits the length of an argument


class _Notifier(Handler):
    """The handler that runs the `notify` program."""


def notifier(argv: list[str]) -> HookFile:
    """The hook that runs a program after each turn, if one is given."""
    if not argv:
        return HookFile()
    handler = _Notifier.model_validate({"command": argv[0], "args": argv[1:], "async": True})
    return HookFile((CommandHook("Stop", "", handler, of_project=False),))


def last_arguments(hook: CommandHook, stdin: str, prompt: str) -> tuple[str, ...]:
    """What follows a hook's own arguments: for `notify`, the event in Codex's form."""
    if not isinstance(hook.handler, _Notifier):
        return ()
    stop = json.loads(stdin)
    event = {
        "type": "agent-turn-complete",
        "thread-id": stop["session_id"],
        "turn-id": stop.get("turn_id"),
        "cwd": stop["cwd"],
        "input-messages": [prompt[:_MAX_TEXT]],
        "last-assistant-message": (stop["last_assistant_message"] or "")[:_MAX_TEXT],
    }
    return (json.dumps(event),)
