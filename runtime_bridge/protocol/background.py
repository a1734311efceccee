"""Results of `background.*`."""

from typing_extensions import TypedDict


class BackgroundCommand(TypedDict):
    """A command that an agent has left running, such as a server."""

    session_id: str
    id: int
    """No other command of this home has had it."""
    command: str
    ports: list[int]
    """The ports of this machine at which its servers answer."""


class BackgroundCommands(TypedDict):
    """The background commands that are running, oldest first."""

    commands: list[BackgroundCommand]
