"""Learns from idle sessions, one at a time: phase 1 extracts facts, and phase 2 merges them."""

import asyncio
import fcntl
import json
import os
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from itertools import groupby
from pathlib import Path
from typing import Any

import anyio

from runtime_bridge import (
    Event,
    Message,
    ModelRequest,
    ModelRoute,
    Models,
    NotFound,
    Policy,
    RuntimeBridge,
    ScopeClosed,
    Text,
)

from .backlog import Backlog, Pending
from .document import Fact, facts_in, with_facts, without
from .memory import Memory, prompt
from .recall import applying_to, most_relevant, project_of
from .screening import facts_from, list_in, said_by_user
from .settings import Settings

MAX_READ = 48_000
"""The most characters of a session, or of known facts, that go into one request."""
MAX_ANSWER_TOKENS = 4_000
MAX_FAILURES = 5
RETRY_SECONDS = 3_600.0


class _OverBudget(Exception):
    pass


class Learner:
    """The background task that extracts facts from idle sessions and merges them into memory."""

    def __init__(
        self,
        bridge: RuntimeBridge,
        memory: Memory,
        settings: Settings,
        models: Models,
        policy: Policy,
    ) -> None:
        self._bridge = bridge
        self._memory = memory
        self._settings = settings
        self._models = models
        self._policy = policy
        self._changed = asyncio.Event()
        self._lock = os.open(bridge.data_dir, os.O_RDONLY)
        bridge.defer(partial(os.close, self._lock))
        self._storage = bridge.child("backlog")  # made before `run` starts, so closed after it ends

    @cached_property
    def backlog(self) -> Backlog:
        return Backlog(self._storage)

    def note_activity(self, event: Event) -> None:
        due = time.time() + self._settings.idle_seconds
        self.backlog.note_activity(event["session_id"], event.get("seq", 0), due)
        self._changed.set()

    async def _wait_for_predecessor(self) -> None:
        """Wait for the previous generation to end, so that no session is learned from twice."""
        while True:
            with suppress(BlockingIOError):
                return fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            await anyio.sleep(0.05)

    async def run(self) -> None:
        backlog = self.backlog  # opened now, so that the census does not change by itself later
        await self._wait_for_predecessor()
        while True:
            while (pending := backlog.next()) and pending.due <= time.time():
                await self._handle(pending)
            self._changed.clear()
            with anyio.move_on_after(pending.due - time.time() if pending else None):
                await self._changed.wait()

    async def _handle(self, pending: Pending) -> None:
        try:
            await self._learn(pending)
        except ScopeClosed:  # the Host is stopping, or a provider was unloaded: it stays due
            await anyio.sleep(5)
        except _OverBudget:
            self.backlog.postpone(pending, time.time() + RETRY_SECONDS)
        except Exception as error:  # one session must not end all learning
            self._bridge.log.warning("not learned", session=pending.session_id, cause=str(error))
            if pending.failures + 1 < MAX_FAILURES:
                self.backlog.postpone(pending, time.time() + RETRY_SECONDS, failed=True)
            else:
                self.backlog.remove(pending.session_id)

    async def _learn(self, pending: Pending) -> None:
        session_id = pending.session_id
        try:
            session = await self._bridge.call("session.get", {"session_id": session_id})
        except NotFound:
            return self.backlog.remove(session_id)
        if session["running"]:
            return self.backlog.postpone(pending, time.time() + self._settings.idle_seconds + 1)
        if session["origin"] or session["parent"]:  # no person wrote these messages here
            return self.backlog.finish(pending)
        route = await self._models.route(session_id)
        if route.wire_api == "local":  # it answers one request at a time, so a turn would wait
            return self.backlog.finish(pending)

        route = replace(route, model=self._settings.model or route.model)
        facts = await self._extract(route, session, pending)
        if self.backlog.advance(session_id, session["seq"], facts) and facts:
            projects, dropped = {fact.project for fact in facts if fact.project}, set[str]()
            for project in sorted(projects) or [project_of(Path(session["cwd"]))]:
                dropped |= await self._superseded(route, session_id, project, facts)
            if self.backlog.advance(session_id, session["seq"], facts):
                self._memory.edit(partial(_merged, new=facts, dropped=dropped))
                self.backlog.advance(session_id, session["seq"], [])
        return self.backlog.finish(pending)

    async def _extract(self, route: ModelRoute, session: Event, pending: Pending) -> list[Fact]:
        """Ask the model for the facts in a session's user messages.

        Progress is saved after each request, so a long session can use several days' budgets.
        """
        session_id = session["session_id"]
        mask = partial(self._policy.mask, session_id=session_id)
        facts = list(pending.facts)
        said, folders = await self._read(session, pending.after)
        for folder, numbers in groupby(said, folders.get):
            project = project_of(Path(folder or session["cwd"]))
            for piece in _pieces({seq: said[seq] for seq in numbers}, _room(route)):
                material = {"project": project, "messages": list(piece.values())}
                answer = await self._ask(route, session_id, "extract", material)
                facts += facts_from(answer, session_id, project, mask)
                if not self.backlog.advance(session_id, max(piece), facts):
                    return facts
        return facts

    async def _read(self, session: Event, start: int) -> tuple[dict[int, str], dict[int, str]]:
        """The user's messages after `start`, and the folder that each was said in, by `seq`."""
        session_id, turns = session["session_id"], set(session["turns"])
        mask = partial(self._policy.mask, session_id=session_id)
        said: dict[int, str] = {}
        folders: dict[int, str] = {}
        after, folder = max(start - 1, 0), ""
        first = {"session_id": session_id, "after": after, "limit": 1}
        events = (await self._bridge.call("session.events", first))["events"]
        if not any(event["type"] == "turn.started" for event in events):
            after = 0  # only the start of a turn names its folder
        while after < session["seq"]:
            page = await self._bridge.call(
                "session.events", {"session_id": session_id, "after": after}
            )
            events = [event for event in page["events"] if event["seq"] <= session["seq"]]
            said |= said_by_user((event for event in events if event.get("turn_id") in turns), mask)
            for event in events:
                if event["type"] == "turn.started":
                    folder = event.get("cwd", "")
                elif event["seq"] in said:
                    folders[event["seq"]] = folder
                elif event["type"] == "surface.replaced" and event["reason"] == "denied":
                    for seq in event["replaces"]:  # a hook kept this message from the model
                        said.pop(seq, None)
            after = page["events"][-1]["seq"] if page["more"] else session["seq"]
        return {seq: text for seq, text in said.items() if seq > start}, folders

    async def _superseded(
        self, route: ModelRoute, session_id: str, project: str, facts: Sequence[Fact]
    ) -> set[str]:
        new = [fact for fact in facts if fact.project in (None, project)]
        topic = " ".join(fact.text for fact in new)
        known = most_relevant(applying_to(self._memory.facts(), project), topic, _room(route))
        if not known:
            return set()
        question = {
            "known": {
                f.id: self._policy.mask(f"{f.heading}: {f.text}".lstrip(": ")) for f in known
            },
            "new": {f"new-{fact.id}": fact.text for fact in new},
        }
        answer = await self._ask(route, session_id, "merge", question)
        return set(map(str, list_in(answer, "drop")))

    async def _ask(
        self, route: ModelRoute, session_id: str, task: str, material: dict[str, Any]
    ) -> str:
        instructions, text = prompt(task), json.dumps(material, ensure_ascii=False)
        most = len((instructions + text).encode()) // 3 + MAX_ANSWER_TOKENS
        if self.backlog.spent_today() + most > self._settings.daily_tokens:
            raise _OverBudget
        self.backlog.spend(most)  # up front, so that a request that breaks off counts too
        route = replace(route, max_output_tokens=MAX_ANSWER_TOKENS)
        request = ModelRequest(route, instructions, [Message("user", (Text(text),))])
        response = await self._models.complete(request)
        if used := response.usage.input_tokens + response.usage.output_tokens:
            self.backlog.spend(used - most)
            self.backlog.add_usage(session_id, response.usage)
        return response.message.text


def _merged(text: str, new: Sequence[Fact], dropped: set[str]) -> str:
    kept = [fact for fact in new if f"new-{fact.id}" not in dropped]
    if not kept:  # nothing would take a dropped fact's place
        return text
    # A fact that applies everywhere may be replaced only by another that applies everywhere.
    scopes = {fact.project for fact in kept}
    replaceable = {f.id for f in facts_in(text) if f.learned and (f.project or None in scopes)}
    return with_facts(without(text, dropped & replaceable), kept)


def _room(route: ModelRoute) -> int:
    return min(route.context_window or MAX_READ, MAX_READ)


def _pieces(messages: dict[int, str], room: int) -> list[dict[int, str]]:
    pieces: list[dict[int, str]] = []
    left = 0
    for seq, message in messages.items():
        if len(message) > left or not pieces:
            pieces.append({})
            left = room
        pieces[-1][seq] = message
        left -= len(message)
    return pieces
