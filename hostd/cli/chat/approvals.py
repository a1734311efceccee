"""Shows the approvals and questions of the chat's session and its sub-agents, one at a time."""

from contextlib import suppress
from typing import cast

import anyio

from hostd.cli.describe import headline
from hostd.cli.questions import allow_question, present, present_question
from hostd.client import Client, RpcError
from hostd.client.terminal import visible
from hostd.client.types import Approval, Decision, QuestionAsked

from .menu import Option, Question
from .view import View

_OUTCOMES = {
    "allow": "Allowed.",
    "allow_session": "Allowed for this session.",
    "allow_always": "Allowed from now on, in this project.",
    "deny": "Denied.",
}


class ApprovalPrompts:
    """The approval requests and questions that the chat is showing or has queued."""

    def __init__(self, client: Client, view: View) -> None:
        self._client = client
        self._view = view
        self._open: dict[str, anyio.CancelScope] = {}
        self._one_at_a_time = anyio.Lock()

    def expect(self, request_id: str) -> anyio.CancelScope:
        """Return the scope to `ask` in. It is cancelled if another client answers first."""
        return self._open.setdefault(request_id, anyio.CancelScope())

    def withdraw(self, request_id: str) -> None:
        if asking := self._open.pop(request_id, None):
            asking.cancel()

    async def ask(self, approval: Approval, session_id: str, asking: anyio.CancelScope) -> None:
        shown = False
        try:
            with asking:
                async with self._one_at_a_time:
                    await self._view.composer.pause()
                    self._present(approval)
                    shown = True
                    answer = await self._decide(approval)
        finally:
            self._open.pop(approval["approval_id"], None)
        if asking.cancelled_caught:
            if shown:
                self._view.scrollback.line("Answered elsewhere, or no longer needed.", "dim")
        elif answer is None:
            await self._client.cancel_turn(session_id)
            with suppress(RpcError):  # a call outside any turn is still waiting
                await self._client.respond(approval["approval_id"], "deny")
        else:
            self._view.scrollback.line(_OUTCOMES[answer[0]], "dim")
            await self._client.respond(approval["approval_id"], *answer)

    async def answer(self, asked: QuestionAsked, asking: anyio.CancelScope) -> None:
        """Show a question, and send the answer. Esc declines it."""
        options = [Option(option, visible(option)) for option in asked["options"]]
        title = "Choose, or type another answer" if options else "Your answer"
        try:
            with asking:
                async with self._one_at_a_time:
                    await self._view.composer.pause()
                    self._view.transcript.ask_about(asked["call_id"])
                    present_question(self._view.scrollback, asked, options=False)
                    self._view.notify(asked["question"])
                    answer = await self._view.menu.ask(Question(title, options, free=True))
        finally:
            self._open.pop(asked["question_id"], None)
        if not asking.cancelled_caught:
            params = {"question_id": asked["question_id"], "answer": answer}
            await self._client.call("question.respond", params)

    def _present(self, approval: Approval) -> None:
        self._view.transcript.ask_about(approval["call_id"])
        present(self._view.scrollback, approval)
        self._view.notify(f"Approval needed: {headline(approval)}")

    async def _decide(self, approval: Approval) -> tuple[Decision, str | None] | None:
        lasting = [
            Option("allow_session", "Yes, for this session", key="s"),
            Option("allow_always", "Yes, always in this project", key="a"),
        ]
        options = [
            Option("allow", "Yes", key="y"),
            *(lasting if approval.get("saves") else ()),
            Option("deny", "No", key="n"),
            Option("tell", "No, and tell the model why", key="t"),
        ]
        while (
            choice := await self._view.menu.ask(Question(allow_question(approval), options))
        ) == "tell":
            why = await self._view.menu.ask(Question("What should it do instead?", free=True))
            if why is not None:
                return "deny", why or None
        return (cast("Decision", choice), None) if choice else None
