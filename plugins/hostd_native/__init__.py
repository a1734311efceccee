"""The native runtime: think, act, observe, until the model answers without calling a tool.

History, retries, approvals and the log are the Host's, so all that is left here is the loop.
"""

from dataclasses import dataclass
from importlib.resources import files

from pydantic import BaseModel, PositiveInt

from runtime_bridge import HostError, Message, RuntimeBridge, Text, Turn, hookimpl

MAX_NUDGES = 2


class Settings(BaseModel):
    max_steps: PositiveInt = 250
    """How many times the model is asked after the user last spoke."""


@hookimpl
async def hostd_setup(bridge: RuntimeBridge) -> None:
    folder = files(__name__) / "prompts"
    prompts = {f.name.removesuffix(".md"): f.read_text("utf-8").strip() for f in folder.iterdir()}
    bridge.add_runtime("native", Loop(prompts, bridge.settings(Settings).max_steps).run, gated=True)


@dataclass(frozen=True)
class Loop:
    prompts: dict[str, str]
    max_steps: int

    async def run(self, turn: Turn) -> None:
        prompt = self.prompts["compact" if turn.compact else "system"]
        instructions = f"{prompt}\n\n{turn.instructions}".strip()
        steps = nudges = 0
        turn.take_steering()
        while steps < self.max_steps:
            steps += 1
            reply = await turn.ask_model(instructions)
            for call in reply.calls:
                await turn.call_tool(call)

            if turn.take_steering():
                steps = nudges = 0
            elif reply.truncated or not (reply.calls or reply.text.strip()):
                nudges += 1
                self._nudge(turn, reply, nudges)
            elif reply.calls:
                nudges = 0
            else:
                return
        raise HostError(
            f"The turn reached its limit of {self.max_steps} steps. Its work so far is kept: "
            "resume the session to go on, or raise max_steps under [plugins.native].",
            kind="step_limit",
        )

    def _nudge(self, turn: Turn, reply: Message, attempt: int) -> None:
        """Ask again after a reply that was cut off or empty."""
        if attempt <= MAX_NUDGES:
            nudge = self.prompts["truncated" if reply.truncated else "empty"]
            turn.emit(Message("user", (Text(nudge),), source="native/nudge"))
        elif reply.truncated:
            raise HostError(
                f"The model ran into its output limit {attempt} times in a row. "
                "Ask for less at once, or raise the limit.",
                kind="truncated_reply",
            )
        else:
            raise HostError(
                f"The model gave {attempt} empty replies in a row. Try again, or change the model.",
                kind="empty_reply",
            )
