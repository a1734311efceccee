"""Holds each session, and its sub-agents, to the restrictions of the skills started in it."""

from collections.abc import Iterator
from contextlib import suppress

from pydantic import TypeAdapter

from runtime_bridge import (
    Action,
    Event,
    HostError,
    NotFound,
    RuntimeBridge,
    Verdict,
    hookimpl,
    read_text,
    write_atomically,
)

from .restrictions import Restrictions


class SkillGuard:
    """Keeps the restrictions in a file for each session, so that they outlast a restart."""

    def __init__(self, bridge: RuntimeBridge) -> None:
        self._bridge = bridge
        self._sessions = {file.stem for file in bridge.data_dir.glob("*.json")}
        bridge.add_hooks(self, sessions=self._sessions)
        bridge.listen("turn.finished", self._end_turn)
        bridge.listen("session.forked", self._copy_to_fork)
        bridge.listen("session.deleted", lambda event: self._save(event["session_id"], []))

    async def add(self, session_id: str, new: Restrictions) -> None:
        """Put a skill's restrictions in force, and say so if it has hooks."""
        if new.disallowed or new.guarded:
            self._save(session_id, [*(r for r in self._load(session_id) if r != new), new])
        if new.has_hooks:
            asks = " The calls that they would check need your approval." * bool(new.guarded)
            text = f"The hooks of the skill {new.skill} run only if you move them to hooks.json."
            with suppress(HostError):  # the session is closing
                await self._bridge.call(
                    "session.notify", {"session_id": session_id, "text": text + asks}
                )

    @hookimpl
    async def hostd_verdict(self, action: Action) -> Verdict | None:
        verdicts, session_id = list[Verdict](), action.session_id
        with suppress(NotFound):  # a check of the policy has no session
            while session_id:
                verdicts += self._verdicts(session_id, action)
                session = await self._bridge.call("session.get", {"session_id": session_id})
                session_id = session["parent"]
        return min(verdicts, key=lambda verdict: verdict.decision != "deny", default=None)

    def _verdicts(self, session_id: str, action: Action) -> Iterator[Verdict]:
        return (verdict for each in self._load(session_id) for verdict in each.verdicts(action))

    def _end_turn(self, event: Event) -> None:
        self._save(event["session_id"], self._lasting(event["session_id"]))

    def _copy_to_fork(self, event: Event) -> None:
        self._save(event["session_id"], self._lasting(event["forked_from"]))

    def _lasting(self, session_id: str) -> list[Restrictions]:
        guarding = (each for each in self._load(session_id) if each.guarded)
        return [each.model_copy(update={"disallowed": []}) for each in guarding]

    def _load(self, session_id: str) -> list[Restrictions]:
        if session_id not in self._sessions:
            return []
        text = read_text(self._bridge.data_dir / f"{session_id}.json")
        return TypeAdapter(list[Restrictions]).validate_json(text or "[]")

    def _save(self, session_id: str, restrictions: list[Restrictions]) -> None:
        if restrictions:
            text = TypeAdapter(list[Restrictions]).dump_json(restrictions).decode()
            write_atomically(self._bridge.data_dir / f"{session_id}.json", text)
            self._sessions.add(session_id)
        elif session_id in self._sessions:
            (self._bridge.data_dir / f"{session_id}.json").unlink(missing_ok=True)
            self._sessions.remove(session_id)
