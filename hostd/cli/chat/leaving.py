"""What happens to a session's running work when the user exits, or goes to another session."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING

import anyio

from hostd.cli.describe import headline, plural
from hostd.client import Client, ClientError, RpcError
from hostd.client.terminal import fit, one_line

from .menu import Option, Question

if TYPE_CHECKING:
    from hostd.client.types import BackgroundCommand

    from .chat import Chat

_ANSWER_WITHIN = 3.0
_OPTIONS = (
    Option("stop", "Stop it", key="s"),
    Option("keep", "Keep it running", key="k"),
)


async def exit_chat(chat: Chat, _: str) -> None:
    """`/exit`: exit, unless the user decides to stay. It does not wait long for the daemon."""
    with suppress(ClientError, TimeoutError):
        if not await _settle(chat, [chat.session_id, *chat.left_behind]):
            return
    chat.leave()


async def may_switch(chat: Chat) -> bool:
    """Whether to go on to another session. Work that is kept running stays watched."""
    seen = chat.here.seen
    try:
        answer = await _settle(chat, [chat.session_id])
    except TimeoutError:
        raise ClientError("The daemon did not answer. Try again.") from None
    if answer == "keep":
        chat.left_behind[chat.session_id] = seen
        chat.view.say(f"It goes on. Return to it with /resume {chat.session_id}")
    return answer is not None


async def stop_commands(client: Client, commands: Iterable[BackgroundCommand]) -> None:
    """Stop background commands, of which some may have ended by themselves."""
    for command in commands:
        with suppress(RpcError):
            await client.background_stop(id=command["id"], session_id=command["session_id"])


async def watch(chat: Chat, session_id: str) -> None:
    """Say when a session that the user has left needs an answer, or ends its turn."""
    client = chat.here.client

    def tell(news: str) -> None:
        news = f"Another session {fit(one_line(news[:1000]), 100)}"
        chat.view.say(f"{news}\nGo there with /resume {session_id}", "yellow")
        chat.view.notify(news)

    await client.subscribe(session_id, after=chat.left_behind[session_id])
    async for event in client.events(session_id):
        if "child" not in event and isinstance(seq := event.get("seq"), int):
            chat.left_behind[session_id] = seq
        if event["type"] == "approval.requested":
            tell(f"waits for your approval: {headline(event)}")
        elif event["type"] == "question.asked":
            tell(f"asks: {event['question']}")
        elif event["type"] == "turn.finished":
            tell(f"has ended its turn: {event['error'] or event['text'] or event['status']}")


async def _settle(chat: Chat, session_ids: list[str]) -> str | None:
    """Ask about what runs in these sessions. Return `idle`, `stop` or `keep`, or None to stay."""
    client, turns, commands = chat.here.client, list[str](), []
    with anyio.fail_after(_ANSWER_WITHIN):
        for session_id in session_ids:
            with suppress(RpcError):  # it was deleted
                running = (await client.get_session(session_id))["running"]
                own = await chat.background_commands(session_id)
                turns += [session_id] * running
                commands += own
                if not (running or own):
                    chat.left_behind.pop(session_id, None)
    if not (turns or commands):
        return "idle"
    work = [plural(len(turns), "turn")] * bool(turns)
    work += [fit(one_line(each["command"][:200]), 60) for each in commands]
    chat.view.say(f"Still running: {'; '.join(work)}", "yellow")
    answer = await chat.view.menu.ask(Question("Stop that first?", _OPTIONS))
    if answer == "stop":
        for session_id in turns:
            await client.cancel_turn(session_id)
        await stop_commands(client, commands)
        for session_id in session_ids:
            chat.left_behind.pop(session_id, None)
        chat.view.status.turn_since = None
        chat.view.say("Stopped.")
    elif answer and commands:
        chat.view.say("`hostd ps` lists background commands, and `hostd ps stop ID` stops one.")
    return answer
