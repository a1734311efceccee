"""The chat at a terminal. It is slow to import, so only the commands that open it do.

`chat` runs it, `attachment` holds its session, `view` draws it, and `slash` lists its commands.
"""

from collections.abc import Sequence

import anyio

from hostd.cli.conversation import say_how_to_resume
from hostd.client import Client
from hostd.client.terminal import warn
from hostd.client.types import ImagePart

from .chat import Chat
from .history import choose_session
from .view import View


def open_chat(
    session_id: str, *, fresh: bool, verbose: bool, task: str = "", images: Sequence[ImagePart] = ()
) -> int:
    """Run the chat. A `fresh` session is deleted afterwards if no message was sent."""

    async def run() -> Chat:
        chat = Chat(session_id, fresh=fresh, verbose=verbose, images=images)
        if task:
            chat.submit(task)
        await chat.run()
        return chat

    chat = anyio.run(run)
    if chat.left_running:
        warn("The turn continues without this terminal.")
    for other in chat.left_behind:
        warn(f"You left work running in another session: hostd resume {other}")
    if chat.kept:
        say_how_to_resume(chat.session_id)
    return 0


def pick_session(folder: str) -> str | None:
    """Let the user choose a session from a list. Return None if they cancel."""

    async def pick() -> str | None:
        view = View(lambda _: None, verbose=False)
        async with Client(reconnect=False) as client:
            return await view.during(lambda: choose_session(client, view, folder))

    return anyio.run(pick)
