"""Results of `command.*`."""

from typing_extensions import TypedDict


class SlashCommand(TypedDict):
    """A slash command that a plugin added."""

    name: str
    summary: str
    owner: str


class SlashCommands(TypedDict):
    """The slash commands that plugins added, by name."""

    commands: list[SlashCommand]


class CommandResult(TypedDict):
    """What a client should do after a slash command."""

    text: str | None
    """To show the user."""
    prompt: str | None
    """To send to the agent, as the user's message."""
