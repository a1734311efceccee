"""Asks whether to start on the plan that a turn has proposed."""

import os

import anyio

from .attachment import AttachedSession
from .menu import Option, Question

_QUESTION = Question(
    "Start on this plan?",
    [
        Option("yes", "Yes, leave plan mode and start", key="y"),
        Option("no", "No, keep planning", key="n"),
    ],
    yields_to_text=True,
)


async def offer_plan(here: AttachedSession) -> None:
    """Ask, and start the work on a yes. The question goes away if the session moves on."""
    proposal, changed, answer = here.session["proposal"], here.changed, None
    async with anyio.create_task_group() as tasks:

        async def withdraw() -> None:
            await changed.wait()
            tasks.cancel_scope.cancel()

        tasks.start_soon(withdraw)
        await here.view.composer.pause()
        answer = await here.view.menu.ask(_QUESTION)
        if answer == "no":
            here.view.say("Still planning. Say what should change, or use /plan accept.")
        tasks.cancel_scope.cancel()
    if answer == "yes":
        await here.call("plan.accept", turn_id=proposal, env=os.environ)
