"""`ask_user`: put a question to the user in the middle of a turn."""

from typing import Annotated

from pydantic import Field

from runtime_bridge import ToolContext

_NO_ANSWER = (
    "Nobody answered. Do not ask again. Make the most reasonable choice and say which, or end your"
    " turn with the question if a wrong choice would do harm."
)


async def ask_user(
    context: ToolContext,
    question: Annotated[str, Field(min_length=1)],
    options: Annotated[
        list[str] | None, Field(description="Short answers to pick from. Others are possible.")
    ] = None,
) -> str:
    """Ask the user one question and wait. Use it only for a choice that you cannot work out."""
    context.allow_restart({})
    answer = await context.ask(question, options or ())
    return f"The user answered: {answer}" if answer else _NO_ANSWER
