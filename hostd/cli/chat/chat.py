"""The chat's main loop, which turns what the user types into work on the attached session.

Each attachment has its own connection. Switching sessions, or recovering from a daemon restart,
makes a new one.
"""

import math
import os
import signal
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import cast

import anyio
from anyio.abc import TaskGroup

from hostd.build import VERSION
from hostd.cli.conversation import SLASH_COMMAND
from hostd.cli.describe import abbreviated, config_warning
from hostd.cli.questions import concerns
from hostd.client import Client, ClientError, Disconnected, RpcError
from hostd.client.types import Approval, BackgroundCommand, ImagePart, QuestionAsked, TurnFinished

from . import leaving, slash
from .approvals import ApprovalPrompts
from .attachment import AttachedSession
from .keys import ControlKeys
from .mentions import pictures
from .plans import offer_plan
from .user_command import UserCommand
from .view import View

_RETRY_EVERY = 1.0
_COMES_BACK = "Your next message starts the daemon, unless it is back by then."


class Chat:
    """An interactive chat in the terminal."""

    def __init__(
        self, session_id: str, *, fresh: bool, verbose: bool, images: Sequence[ImagePart] = ()
    ) -> None:
        self.view = View(self.submit, verbose=verbose)
        self.session_id = session_id
        self.methods: set[str] = set()
        self.host_commands: dict[str, slash.ChatCommand] = {}
        self.here: AttachedSession
        self.connected = False
        self.left_running = False
        self.left_behind: dict[str, int] = {}
        """The sessions that still worked when the user switched, each with its last seen event."""
        self._unused = {session_id} if fresh else set()
        self._images = list(images)
        self._commands: set[UserCommand] = set()
        self._own_work: TaskGroup
        self._lost = False
        self._replay = True
        self._drawn: tuple[str, int] | None = None
        self._typed, self._to_do = anyio.create_memory_object_stream[str](math.inf)
        self._attached: TaskGroup | None = None
        self._wanted = anyio.Event()
        self._wanted.set()
        ControlKeys(self)

    @property
    def kept(self) -> bool:
        """Whether the session was used, and so is kept when the chat exits."""
        return self.session_id not in self._unused

    async def run(self) -> None:
        self.view.scrollback.line(f"hostd {VERSION} · /help lists commands and keys", "dim")
        with self._typed, self._to_do:
            try:
                async with anyio.create_task_group() as tasks:
                    self._own_work = tasks
                    for work in (self._stay_attached, self.view.animate, self._exit_on_signal):
                        tasks.start_soon(work)
                    with suppress(EOFError):
                        await self.view.app.run_async(
                            set_exception_handler=False, handle_sigint=False
                        )
                    self.left_running = self.view.status.turn_since is not None
                    tasks.cancel_scope.cancel()
            finally:
                await self._delete_unused()
        self.view.flush()

    def submit(self, text: str) -> None:
        if text in ("/exit", "/quit"):  # which need no daemon, and wait for no other input
            if self.connected:
                self._own_work.start_soon(leaving.exit_chat, self, "")
            else:
                self.leave()
            return
        self.view.status.hint = ""
        self._typed.send_nowait(text)
        self._wanted.set()

    def leave(self) -> None:
        if not self.view.app.is_done and self.view.app.is_running:
            self.view.app.exit()

    def go_to(self, session_id: str, *, fresh: bool = False, replay: bool = True) -> None:
        self.session_id, self._replay = session_id, replay
        self.left_behind.pop(session_id, None)
        if fresh:
            self._unused.add(session_id)
        if self._attached:
            self._attached.cancel_scope.cancel()

    async def send(self, text: str) -> None:
        for command in [each for each in self._commands if each.ended]:
            await command.reported.wait()  # the message may be about its output
        images = [*self._images, *pictures(text, self.here.folder)]
        await self.here.send(text, [{"type": "text", "text": text}, *images] if images else text)
        self._unused.discard(self.session_id)
        self._images.clear()

    def cancel(self) -> bool:
        """Cancel the running turn and commands. Return false if nothing is running."""
        for command in self._commands:
            command.stop()
        if self.view.status.turn_since is None:
            return bool(self._commands)
        self.view.scrollback.status("Cancelling…")
        self.in_background(partial(self.here.client.cancel_turn, self.session_id))
        return True

    def in_background(self, job: Callable[[], Awaitable[object]]) -> None:
        if self._attached:
            self._attached.start_soon(self._reporting, job)

    async def background_commands(self, session_id: str) -> list[BackgroundCommand]:
        if "background.list" not in self.methods:
            return []
        return (await self.here.client.background_list(session_id=session_id))["commands"]

    async def _stay_attached(self) -> None:
        """Attach again once a daemon is back. Only a message starts one: `hostd stop` must hold."""
        while True:
            asked = self._wanted.is_set()
            try:
                async with (
                    Client(start=asked, reconnect=False) as client,
                    anyio.create_task_group() as self._attached,
                ):
                    await self._attach(client, self._attached)
            except* ClientError as errors:
                if asked or not self._lost:  # else a message may have come during this try
                    self._wanted = anyio.Event()
                    self.view.transcript.break_off()
                    self.view.say(f"{errors.exceptions[0]}\n{_COMES_BACK}", "red")
                self._lost, self.view.status.turn_since = True, None
            finally:
                self._attached, self.connected = None, False
                self._give_back_queue()
            with anyio.move_on_after(_RETRY_EVERY):
                await self._wanted.wait()

    def _give_back_queue(self) -> None:
        waiting = self.view.status.waiting
        self.view.composer.offer("\n".join(text for why, text in waiting if why == "queued"))
        waiting.clear()

    async def _attach(self, client: Client, tasks: TaskGroup) -> None:
        config = await client.call("config.get")
        self.view.composer.history.configure(config["config"].get("history", {}))
        self.methods = {method["name"] for method in (await client.call("rpc.discover"))["methods"]}
        await slash.load(self, client)
        here = self.here = AttachedSession(
            client, self.view, await client.get_session(self.session_id)
        )
        self.connected = True
        self._wanted.set()
        if self._lost:
            self.view.say("Connected again.")
            self._lost = False
        drawn = self._drawn[1] if self._drawn and self._drawn[0] == here.id else None
        if drawn is None:
            self._announce(here)
        try:
            await here.replay(after=drawn or (None if self._replay else here.seen))
            await here.refresh()
            if here.model_problem and here.session.get("runtime") == "native":
                self.view.say(here.model_problem, "yellow")
            if refused := config_warning(config):
                self.view.say(refused, "yellow")
            tasks.start_soon(self._follow, here)
            tasks.start_soon(self._watch_approvals, client)
            for session_id in self.left_behind:
                self.in_background(partial(leaving.watch, self, session_id))
            self._offer_plan()
            async for text in self._to_do:
                await self._reporting(partial(self._handle_input, text), draft=text)
        finally:
            self._drawn = here.id, here.seen

    async def _follow(self, here: AttachedSession) -> None:
        await here.follow(self._turn_ended)
        self._unused.add(here.id)
        self.view.say("This session was deleted. /new begins another.", "yellow")

    def _announce(self, here: AttachedSession) -> None:
        self.view.transcript.plan = []
        if self.kept:
            self.view.say(f"Session {here.id} in {abbreviated(here.session['cwd'])}")
        elif self._drawn:
            self.view.say("A new session.")
        for damage in here.session["damage"]:
            self.view.say(damage, "yellow")

    async def _watch_approvals(self, client: Client) -> None:
        approvals = ApprovalPrompts(client, self.view)

        def ask(approval: Approval) -> None:
            if concerns(approval, self.session_id):
                asking = approvals.expect(approval["approval_id"])
                self.in_background(partial(approvals.ask, approval, self.session_id, asking))

        def answer(asked: QuestionAsked) -> None:
            asking = approvals.expect(asked["question_id"])
            self.in_background(partial(approvals.answer, asked, asking))

        for asked in (await self.here.call("question.subscribe"))["questions"]:
            answer(asked)
        for approval in (await client.subscribe_approvals())["approvals"]:
            ask(approval)
        async for notification in client.notifications():
            event = notification["params"]
            if event.get("type") == "approval.requested":
                ask(cast("Approval", event))
            elif event.get("type") == "approval.resolved":
                approvals.withdraw(event["approval_id"])
            elif event.get("type") == "question.asked":
                answer(cast("QuestionAsked", event))
            elif event.get("type") == "question.answered":
                approvals.withdraw(event["question_id"])

    async def _handle_input(self, text: str) -> None:
        if command := SLASH_COMMAND.fullmatch(text):
            await slash.run(self, command[1], command[2] or "")
        elif text.startswith("!"):
            if not (line := text[1:].strip()):
                raise ClientError("Put a command after it, as in !git status.")
            self._own_work.start_soon(self._reporting, partial(self._run_command, line))
        else:
            await self.send(text)

    async def _run_command(self, line: str) -> None:
        """Run a `!command`, and report it on a connection that outlasts a change of session."""
        session_id = self.session_id
        self._unused.discard(session_id)
        command = UserCommand(line, self.here.folder, self.view)
        self._commands.add(command)
        try:
            await command.run()
            report = {"command": line, "output": command.output, "exit_code": command.exit_code}
            async with Client(reconnect=False) as client:
                params = {"session_id": session_id, "env": os.environ, **report}
                await client.call("session.report_command", params)
        except Disconnected as error:
            raise ClientError(f"The model was not shown that output. {error}") from None
        finally:
            self._commands.remove(command)
            command.reported.set()

    async def _reporting(self, job: Callable[[], Awaitable[object]], draft: str = "") -> None:
        """Run a job and show its error. A message that was not sent returns to the composer."""
        try:
            await job()
        except ClientError as error:
            if not draft.startswith("/") or " " in draft:
                self.view.composer.offer(draft)
            if isinstance(error, Disconnected):
                raise
            self.view.say(str(error), "red")
        self.view.app.invalidate()

    def _turn_ended(self, turn: TurnFinished) -> None:
        """Send the next queued message, or offer a plan. After a failure, give the queue back."""
        completed = turn["status"] == "completed"
        waiting = self.view.status.waiting
        queued = [entry for entry in waiting if entry[0] == "queued"]
        for entry in queued[:1] if completed else queued:
            waiting.remove(entry)
        if completed and queued:
            self.submit(queued[0][1])
        elif queued:
            self.view.composer.offer("\n".join(text for _, text in queued))
        else:
            self._offer_plan()

    def _offer_plan(self) -> None:
        if self.here.session["proposal"]:
            self.in_background(partial(offer_plan, self.here))

    async def _exit_on_signal(self) -> None:
        with anyio.open_signal_receiver(signal.SIGHUP, signal.SIGTERM, signal.SIGINT) as signals:
            async for _ in signals:
                self.leave()

    async def _delete_unused(self) -> None:
        """Delete the sessions in which no message was sent."""
        with anyio.move_on_after(5, shield=True), suppress(ClientError):
            async with Client(start=False, reconnect=False) as client:
                for session_id in list(self._unused):
                    with suppress(RpcError):  # it is gone already
                        if (await client.get_session(session_id))["title"]:  # another client spoke
                            self._unused.remove(session_id)
                        else:
                            await client.call("session.delete", {"session_id": session_id})
