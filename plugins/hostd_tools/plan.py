"""`update_plan`: the to-do list that the user watches."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field

from runtime_bridge import PlanStep, PlanUpdated, ToolContext


class Step(BaseModel):
    """One item of the plan."""

    step: Annotated[str, Field(min_length=1, max_length=1000)]
    status: Literal["pending", "in_progress", "completed"]


async def update_plan(
    context: ToolContext,
    plan: Annotated[list[Step], Field(max_length=100)],
    explanation: Annotated[
        str | None, Field(description="Why the plan changed.", max_length=10_000)
    ] = None,
) -> str:
    """Show the user your plan as a to-do list. Send the whole list each time it changes."""
    context.emit(PlanUpdated(tuple(PlanStep(s.step, s.status) for s in plan), explanation))
    done = sum(step.status == "completed" for step in plan)
    return f"Plan updated: {done} of {len(plan)} steps completed."
