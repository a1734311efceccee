"""One prompt: runs the turn, shows its events in the editor, and asks there for its approvals."""

from collections.abc import Mapping
from contextlib import suppress

import acp
import anyio
from acp import RequestError, schema
from anyio.abc import TaskGroup

from hostd.client import Client, ClientError, RpcError
from hostd.client.types import ApprovalRequested, Decision, Input, QuestionAsked, TurnResult

from .updates import Updates


class EditorPrompt:
    """One `session/prompt` request from the editor, run as a turn."""

    def __init__(
        self,
        host: Client,
        editor: acp.Client,
        session_id: str,
        cancelled: anyio.Event,
        shows_forms: bool,
    ) -> None:
        self._host = host
        self._editor = editor
        self._session_id = session_id
        self._cancelled = cancelled
        self._shows_forms = shows_forms
        self._questions: dict[str, anyio.CancelScope] = {}
        self._shown = anyio.Event()

    async def run(self, given: Input, env: Mapping[str, str]) -> TurnResult:
        """Run the turn with `turn.run`, so that it is aborted if this process dies."""
        updates = Updates((await self._host.get_session(self._session_id))["cwd"])
        await self._host.subscribe(self._session_id)
        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._follow, updates, tasks)
                result = await self._host.run_turn(
                    self._session_id, given, env=dict(env), approvals="wait"
                )
                await self._shown.wait()
                tasks.cancel_scope.cancel()
        except* ClientError as errors:
            raise errors.exceptions[0] from None
        return result

    async def _follow(self, updates: Updates, tasks: TaskGroup) -> None:
        async for event in self._host.events(self._session_id):
            for update in updates.of(event):
                await self._editor.session_update(session_id=self._session_id, update=update)
            if event["type"] == "turn.started":
                tasks.start_soon(self._cancel_when_told, event["turn_id"])
            elif event["type"] == "approval.requested":
                question = self._questions[event["approval_id"]] = anyio.CancelScope()
                tasks.start_soon(self._ask, event, updates, question)
            elif event["type"] == "approval.resolved":  # perhaps by another client
                self._questions.pop(event["approval_id"], anyio.CancelScope()).cancel()
            elif event["type"] == "question.asked":
                question = self._questions[event["question_id"]] = anyio.CancelScope()
                tasks.start_soon(self._put_question, event, question)
            elif event["type"] == "question.answered":
                self._questions.pop(event["question_id"], anyio.CancelScope()).cancel()
            elif event["type"] == "turn.finished":
                self._shown.set()

    async def _cancel_when_told(self, turn_id: str) -> None:
        await self._cancelled.wait()
        with suppress(RpcError):  # the session has been closed
            await self._host.call(
                "turn.cancel", {"session_id": self._session_id, "turn_id": turn_id}
            )

    async def _ask(
        self, approval: ApprovalRequested, updates: Updates, question: anyio.CancelScope
    ) -> None:
        options = _options(approval.get("saves"))
        decision: Decision = "deny"
        with question:
            with suppress(RequestError, ValueError):  # an editor that cannot ask says no
                answer = await self._editor.request_permission(
                    session_id=self._session_id,
                    tool_call=updates.question(approval),
                    options=list(options.values()),
                )
                chosen = getattr(answer.outcome, "option_id", None)
                decision = next((option for option in options if option == chosen), "deny")
            if not self._cancelled.is_set():
                with suppress(RpcError):  # another client was quicker
                    await self._host.respond(approval["approval_id"], decision)

    async def _put_question(self, asked: QuestionAsked, question: anyio.CancelScope) -> None:
        """An editor without forms declines, and the model then asks in its reply."""
        answer = None
        with question:
            if self._shows_forms:
                with suppress(RequestError, ValueError):
                    response = await self._editor.create_elicitation(
                        "\n- ".join([asked["question"], *asked["options"]]), _form(self._session_id)
                    )
                    if isinstance(response, schema.AcceptElicitationResponse):
                        answer = str((response.content or {}).get("answer", ""))
            with suppress(RpcError):  # another client was quicker
                given = {"question_id": asked["question_id"], "answer": answer}
                await self._host.call("question.respond", given)


def _form(session_id: str) -> schema.ElicitationFormSessionMode:
    """One field of free text, since a question's options are only suggestions."""
    fields = {"properties": {"answer": {"type": "string", "title": "Answer"}}}
    return schema.ElicitationFormSessionMode.model_validate(
        {"sessionId": session_id, "requestedSchema": fields}
    )


def _options(saves: str | None) -> dict[Decision, schema.PermissionOption]:
    offered: list[tuple[Decision, str, schema.PermissionOptionKind]] = [
        ("allow", "Allow", "allow_once"),
        ("deny", "Deny", "reject_once"),
    ]
    if saves:
        offered[1:1] = [
            ("allow_session", f"Allow {saves} in this session", "allow_always"),
            ("allow_always", f"Always allow {saves} in this project", "allow_always"),
        ]
    return {
        decision: schema.PermissionOption(option_id=decision, name=name, kind=kind)
        for decision, name, kind in offered
    }
