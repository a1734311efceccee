"""Results of `command.*`."""

from typing import NotRequired

from typing_extensions import TypedDict


class SlashCommand(TypedDict):
    """A slash command. Its `owner` is `host` or a plugin."""

    name: str
    summary: str
    owner: str


class CommandAlias(TypedDict):
    """A name that a plugin offers in one folder. `/NAME TEXT` runs `/COMMAND NAME TEXT`."""

    name: str
    summary: str
    command: str


class SlashCommands(TypedDict):
    """The slash commands, by name."""

    commands: list[SlashCommand]


class CommandResult(TypedDict):
    """What a client should do after a slash command."""

    text: str | None
    """To show the user."""
    prompt: str | None
    """To send to the agent, as the user's message."""
    turn_id: NotRequired[str]
    """A turn that the command has started."""
