"""Long-term memory: MEMORY.md goes into prompts, and idle sessions add to it."""

from dataclasses import asdict
from pathlib import Path
from typing import cast

from runtime_bridge import Event, RuntimeBridge, hookimpl
from runtime_bridge.protocol import MemoryStatus, Usage

from .learner import Learner
from .memory import Memory
from .settings import Settings


@hookimpl
async def hostd_setup(bridge: RuntimeBridge) -> None:
    settings = bridge.settings(Settings)
    host = await bridge.call("host.info")
    memory = Memory(Path(host["home"]) / "memories" / "MEMORY.md", settings.prompt_characters)
    models, policy = await bridge.require("models"), await bridge.require("policy")
    learner = Learner(bridge, memory, settings, models, policy)

    def status(session_id: str | None = None) -> MemoryStatus:
        """How many sessions wait to be learned from, today's tokens, and one session's usage."""
        today: MemoryStatus = {
            "waiting": len(learner.backlog),
            "tokens_today": learner.backlog.spent_today(),
            "daily_tokens": settings.daily_tokens,
        }
        if session_id is None:
            return today
        return {**today, "usage": cast(Usage, asdict(learner.backlog.usage_of(session_id)))}

    def forget_session(event: Event) -> None:
        learner.backlog.forget(event["session_id"])
        memory.forget_session(event["session_id"])

    bridge.add_hooks(memory)
    bridge.add_method("memory.get", memory.get)
    bridge.add_method("memory.set", memory.set)
    bridge.add_method("memory.forget", memory.forget)
    bridge.add_method("memory.status", status)
    bridge.listen("session.deleted", forget_session)
    if settings.learn:
        bridge.listen("turn.started", learner.note_activity)
        bridge.listen("turn.finished", learner.note_activity)
    if settings.learn and not host["private"]:
        bridge.spawn(learner.run)
