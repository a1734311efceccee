"""The native runtime: asks the model and runs its tool calls, until it answers without one.

The Host handles history, retries, approvals and the log, so only the loop is here.
"""

import re
from dataclasses import dataclass
from functools import lru_cache
from importlib.resources import files

from pydantic import BaseModel, PositiveInt

from runtime_bridge import HostError, Message, RuntimeBridge, Text, Turn, hookimpl

MAX_REPROMPTS = 2

_CONDITIONAL = re.compile(r"<if (\w+)>\n(.*?)</if>\n", re.DOTALL)


class Settings(BaseModel):
    """`[plugins.native]` in config.toml."""

    max_steps: PositiveInt = 250
    """How many times the model is asked after the user's last message."""


@hookimpl
async def hostd_setup(bridge: RuntimeBridge) -> None:
    """Register the `native` runtime."""
    folder = files(__name__) / "prompts"
    prompts = {f.name.removesuffix(".md"): f.read_text("utf-8").strip() for f in folder.iterdir()}
    loop = Loop(prompts, bridge.settings(Settings).max_steps)
    bridge.add_runtime("native", loop.run, gated=True, in_process=True, resumable=True)


@lru_cache(maxsize=32)
def for_tools(prompt: str, offered: frozenset[str]) -> str:
    """Keep each part between `<if TOOL>` and `</if>` only where that tool is on offer."""
    kept = _CONDITIONAL.sub(lambda part: part[2] if part[1] in offered else "", prompt)
    return re.sub(r"\n{3,}", "\n\n", kept)


@dataclass(frozen=True)
class Loop:
    """The agent loop, with its prompts and its step limit."""

    prompts: dict[str, str]
    max_steps: int

    async def run(self, turn: Turn) -> None:
        """Run one turn to its final answer. Raises `HostError` at the step limit."""
        offered = frozenset(tool.name for tool in turn.tools())
        prompt = for_tools(self.prompts["compact" if turn.compact else "system"], offered)
        instructions = f"{prompt}\n\n{turn.instructions}".strip()
        turn.take_steering()
        steps, reprompts = turn.steps, 0
        while steps < self.max_steps:
            steps += 1
            reply = await turn.ask_model(instructions)
            await turn.call_tools(reply.calls)

            if turn.take_steering():
                steps = reprompts = 0
            elif reply.truncated or not (reply.calls or reply.text.strip()):
                reprompts += 1
                self._reprompt(turn, reply, reprompts)
            elif reply.calls:
                reprompts = 0
            else:
                return
        raise HostError(
            f"The turn reached its limit of {self.max_steps} steps. Its work so far is kept: "
            "resume the session to continue, or raise max_steps under [plugins.native].",
            kind="step_limit",
        )

    def _reprompt(self, turn: Turn, reply: Message, attempt: int) -> None:
        """Ask again after a reply that was cut off or empty."""
        if attempt <= MAX_REPROMPTS:
            prompt = self.prompts["truncated" if reply.truncated else "empty"]
            turn.emit(Message("user", (Text(prompt),), source="native/nudge"))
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
