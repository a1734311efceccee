"""The chat's connection to one session: it follows events, and starts and steers turns.

Turns use `turn.start`, not `turn.run`, so they continue when the terminal closes.
"""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from time import monotonic
from typing import Any

import anyio

from hostd.cli.describe import abbreviated, is_unused_default, window
from hostd.cli.finding import recent
from hostd.client import Client, ClientError, RpcError
from hostd.client.types import Event, Input, Model, Session, TurnFinished

from .mentions import Files
from .menu import Option, Question
from .view import View

_REPLAYED_EVENTS = 1000
_REPLAYED_TURNS = 10


class AttachedSession:
    """The session that the chat is showing, with its model and whether a turn is running."""

    def __init__(self, client: Client, view: View, session: Session) -> None:
        self.client = client
        self.view = view
        self.session = session
        self.id = session["session_id"]
        self.model: Model | None = None
        self.model_problem = ""
        self.running = False
        self.seen = session["seq"]
        self.changed = anyio.Event()
        """Set, and then replaced, when a turn starts or a setting changes."""
        self._introduced: tuple[str, str] | None = None
        self._worked = 0.0
        """The seconds of the turns that followed each other without the user."""
        view.composer.suggestions.files = Files(self.folder)

    @property
    def folder(self) -> Path:
        return Path(self.session["cwd"])

    async def call(self, method: str, **params: object) -> Any:
        """Call a method that takes this session."""
        return await self.client.call(method, {"session_id": self.id, **params})

    async def share_environment(self) -> None:
        """Send this terminal's environment before work outside a turn. The Host may not have it."""
        await self.call("session.update", env=os.environ)

    async def replay(self, after: int | None) -> None:
        """Draw the last turns, or all that came `after` an event that has been drawn."""
        first = max(0, self.seen - _REPLAYED_EVENTS, after or 0)
        page = await self.client.read_events(self.id, after=first)
        events = page["events"]
        while page["more"] and events[-1]["seq"] < self.seen:  # images fill a page quickly
            page = await self.client.read_events(self.id, after=events[-1]["seq"])
            events += page["events"]
        events = [event for event in events if event["seq"] <= self.seen]
        self.view.transcript.replay(events if after else recent(events, _REPLAYED_TURNS))
        self._set_running(self.session["running"])
        await self.client.subscribe(self.id, after=self.seen)

    async def follow(self, turn_ended: Callable[[TurnFinished], None]) -> None:
        """Show the session's events. Return only when the session has been deleted."""
        async for event in self.client.events(self.id):
            if event["type"] == "session.closed":
                if await self._was_deleted():
                    return
                continue
            self._note(event)
            self.view.transcript.show(event)
            self.view.app.invalidate()
            if event["type"] in ("turn.finished", "session.updated", "surface.replaced"):
                with suppress(RpcError):  # it is being deleted, which `session.closed` will tell
                    await self.refresh()
            if event["type"] == "turn.finished":
                turn_ended(event)

    async def _was_deleted(self) -> bool:
        """Whether the session was deleted. If it was only closed, subscribe again."""
        try:
            await self.client.subscribe(self.id, after=self.seen)
        except RpcError as error:
            return error.kind == "not_found"  # else the Host is stopping
        return False

    async def refresh(self) -> None:
        folder = self.folder
        session = self.session = await self.client.get_session(self.id)
        if self.folder != folder:
            self.view.composer.suggestions.files = Files(self.folder)
        try:
            self.model = await self.client.describe_model(self.id, env=os.environ)
            self.model_problem = ""
        except RpcError as error:
            self.model, self.model_problem = None, str(error)
        native = session.get("runtime") == "native"
        if self.model and is_unused_default(self.model, session.get("runtime")):
            self.model = None
        model = self.model
        parts = (
            (model and (model["model"] or model["provider"])) or session.get("model"),
            model and model["reasoning_effort"],
            not native and session.get("runtime"),
            session.get("agent") and f"agent {session['agent']}",
            "plan mode" if session.get("mode") == "plan" else session.get("sandbox_mode"),
            window(session["window_used"], model["context_window"] if model else None),
            session.get("approval_policy"),
            abbreviated(session["cwd"]),
        )
        self.view.status.line = " · ".join(str(part) for part in parts if part)
        self.view.app.invalidate()

    async def send(self, text: str, message: Input) -> None:
        """Steer the running turn, or start one. Retry if a turn began or ended meanwhile."""
        if not self.running:
            await self.introduce_model()
        for _ in range(200):
            try:
                return await (self._steer(text, message) if self.running else self._start(message))
            except RpcError as error:
                if error.kind not in ("no_turn", "busy"):
                    raise
                session = await self.client.get_session(self.id)
                if error.kind == "busy" and (self.running or not session["running"]):
                    raise
                self.running = session["running"]
                await anyio.sleep(0.05 if error.kind == "no_turn" else 0)  # it may be slow to end
        raise ClientError("The last turn has not ended yet. Send this again in a moment.")

    async def _start(self, message: Input) -> None:
        seen = self.seen
        await self.client.start_turn(self.id, message, env=os.environ, approvals="wait")
        if self.seen == seen:  # otherwise its events have already set the state
            self._set_running(True)

    async def _steer(self, text: str, message: Input) -> None:
        waiting = self.view.status.waiting
        waiting.append(entry := ("steering", text))
        try:
            await self.client.steer_turn(self.id, message)
        except ClientError:
            waiting[:] = [other for other in waiting if other is not entry]
            raise

    async def introduce_model(self) -> None:
        """Before a model's first turn, show its notice and ask for any consent that it needs."""
        if not (model := self.model) or self._introduced == (model["provider"], model["model"]):
            return
        if not model["context_window"]:  # some servers tell it only once the model is loaded
            with suppress(RpcError):
                model = await self.client.describe_model(self.id, env=os.environ, prepare=True)
        if model["notice"]:
            self.view.say(model["notice"])
        if model["consent"]:
            self.view.say(model["consent"], None)
            options = [Option("yes", "Yes", key="y"), Option("", "No", key="n")]
            if not await self.view.menu.ask(Question("Continue?", options)):
                raise ClientError("Nothing ran. Choose another model with /model or `hostd login`.")
        self._introduced = model["provider"], model["model"]

    def _note(self, event: Event) -> None:
        if isinstance(seq := event.get("seq"), int):
            self.seen = seq
        if event["type"] in ("turn.started", "session.updated"):
            self.changed.set()
            self.changed = anyio.Event()
        waiting = self.view.status.waiting
        if event["type"] == "turn.started":
            self._set_running(True)
        elif event["type"] == "turn.finished":
            self._worked += monotonic() - (self.view.status.turn_since or monotonic())
            if event["status"] != "completed" or not any(why == "queued" for why, _ in waiting):
                took, self._worked = self._worked, 0.0
                if event["status"] != "aborted":
                    self.view.notify(event["error"] or event["text"] or "Done.", after=took)
            self._set_running(False)
            waiting[:] = [entry for entry in waiting if entry[0] != "steering"]
        elif event["type"] == "message" and ("steering", event["text"]) in waiting:
            waiting.remove(("steering", event["text"]))

    def _set_running(self, running: bool) -> None:
        status = self.view.status
        self.running = running
        status.turn_since = (status.turn_since or monotonic()) if running else None
