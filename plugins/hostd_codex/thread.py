"""One ephemeral Codex thread: filled from the surface, run to its end, and dropped."""

import asyncio
import json

import anyio
from anyio.abc import TaskGroup

from runtime_bridge import ModelError, ToolCall, Turn

from .actions import CodexActions
from .configuration import thread_config
from .failures import failure_of
from .gateway import Gateway
from .items import PATCH, SPARE_PATCH, to_input, to_tool_reply
from .login import LoginBackend
from .pool import Lease
from .server import Incoming, Json, Refused, ServerFailed
from .settings import HOW_TO_GET

_OWN_ACTIONS = ("commandExecution", "fileChange")


class Thread:
    """One ephemeral Codex thread, which runs on a leased server for one turn."""

    def __init__(
        self, turn: Turn, lease: Lease, actions: CodexActions, model: Gateway | LoginBackend
    ) -> None:
        self.missed_steering = False
        """True if a steering message arrived too late for this thread."""
        self._turn = turn
        self._lease = lease
        self._server = lease.server
        self._actions = actions
        self._model = model
        self._id = ""
        self._codex_turn = ""
        self._call_began = asyncio.Event()
        self._steering = anyio.Lock()
        self._one_call_at_a_time = anyio.Lock()

    async def run(self) -> None:
        try:
            await self._start()
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._server.watch_for_silence)
                tasks.start_soon(self._steer_during_calls)
                await self._follow(tasks)
                async with self._steering:
                    tasks.cancel_scope.cancel()
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
        finally:
            self._lease.endpoint.token = None
        self._actions.interrupt()
        await self._server.request("thread/unsubscribe", threadId=self._id)
        self._lease.reusable = self._actions.left_no_process

    async def _start(self) -> None:
        params = self._model.thread_params(self._lease.endpoint)
        params["config"] |= thread_config(self._turn, self._server.home)
        request = self._server.request
        # Under this policy Codex asks about everything, which is how the gate gets to see it.
        started = await request(
            "thread/start",
            ephemeral=True,
            cwd=str(self._turn.cwd),
            approvalPolicy="untrusted",
            approvalsReviewer="user",
            **params,
        )
        _check_settings(started, params["config"]["default_permissions"])
        self._id = started["thread"]["id"]
        await request("thread/inject_items", threadId=self._id, items=list(self._model.history()))
        self._codex_turn = (await request("turn/start", threadId=self._id, input=[]))["turn"]["id"]

    async def _follow(self, tasks: TaskGroup) -> None:
        while True:
            incoming = await self._server.receive()
            if incoming.reply:
                tasks.start_soon(self._reply, incoming)
            if incoming.reply or not self._owns(incoming):
                continue
            if isinstance(self._model, LoginBackend):  # the gateway has seen all this already
                self._model.on_notification(incoming.method, incoming.params)
            match incoming.method, incoming.params:
                case "item/started", {"item": {"type": "contextCompaction"}}:
                    raise ModelError("window_exceeded", "The conversation is too long for Codex.")
                case "item/started", {"item": item} if item["type"] in _OWN_ACTIONS:
                    self._actions.start(item)
                case "item/completed", {"item": item} if item["type"] in _OWN_ACTIONS:
                    self._actions.finish(item)
                case "item/commandExecution/outputDelta", {"itemId": call_id, "delta": text}:
                    self._actions.stream(call_id, text)
                case "turn/completed", {"turn": {"status": "completed"}}:
                    return
                case "turn/completed", {"turn": {"error": dict(error)}}:
                    raise failure_of(error)
                case "turn/completed", {"turn": {"status": status}}:
                    raise ServerFailed(f"Codex ended the turn as {status}, and gave no cause.")

    def _owns(self, incoming: Incoming) -> bool:
        return bool(incoming.params.get("threadId", self._id) == self._id)

    async def _reply(self, incoming: Incoming) -> None:
        assert incoming.reply
        method, params = incoming.method, incoming.params
        result: Json | None
        if not self._owns(incoming):
            result = None
        elif method == "item/tool/call":
            result = await self._call_tool(params)
        elif method in (f"item/{kind}/requestApproval" for kind in _OWN_ACTIONS):
            result = await self._decide(params)
        else:
            result = await self._model.answer(method, params)
        refusal = {"error": {"code": -32601, "message": f"hostd does not serve {method}"}}
        await incoming.reply(refusal if result is None else {"result": result})

    async def _decide(self, question: Json) -> Json:
        self._call_began.set()
        accepted = await self._actions.decide(question)
        await self._steer()
        return {"decision": "accept" if accepted else "decline"}

    async def _call_tool(self, params: Json) -> Json:
        call_id, tool = params["callId"], params["tool"]
        call = self._actions.claim(call_id) or ToolCall(
            call_id, PATCH if tool == SPARE_PATCH else tool, json.dumps(params["arguments"])
        )
        async with self._one_call_at_a_time:
            result = await self._actions.run_by_hostd(call)
        await self._steer()
        return to_tool_reply(result)

    async def _steer_during_calls(self) -> None:
        """Forward steering only while a call runs, so that it is logged after the model's reply."""
        while True:
            await self._turn.wait_for_steering()
            if self._actions.running:
                await self._steer()
            else:
                self._call_began.clear()
                await self._call_began.wait()

    async def _steer(self) -> None:
        async with self._steering:
            for message in self._turn.take_steering():
                try:
                    await self._server.request(
                        "turn/steer",
                        threadId=self._id,
                        expectedTurnId=self._codex_turn,
                        input=to_input(message),
                    )
                except Refused:  # its turn has just ended
                    self.missed_steering = True


def _check_settings(started: Json, profile: str) -> None:
    """Codex skips a setting that it does not know, and the gate depends on these three."""
    taken = started.get("approvalPolicy"), started.get("approvalsReviewer")
    # This field of the answer is experimental, so only another profile counts as a refusal.
    active = (started.get("activePermissionProfile") or {}).get("id", profile)
    if (*taken, active) != ("untrusted", "user", profile):
        raise ServerFailed(
            f"This Codex did not take hostd's approval and sandbox settings. {HOW_TO_GET}"
        )
