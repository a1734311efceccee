"""Takes a call from a model, a harness or a client through every step, in order."""

import asyncio
import difflib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import structlog

from runtime_bridge import (
    Action,
    Authorization,
    Event,
    HostError,
    Image,
    InvalidArguments,
    Limits,
    NotFound,
    SandboxMode,
    ScopeClosed,
    Text,
    Tool,
    ToolCall,
    ToolFinished,
    ToolOutput,
    ToolResult,
    ToolStatus,
    Verdict,
    tool_alias,
)
from runtime_bridge.kernel import TOOLS, Entry, Scope, describe

from ..config.store import ConfigStore
from ..home import Home
from ..hooks import call_hooks
from ..sessions.codec import encode_images
from ..sessions.instructions import prompt
from ..sessions.session import Session
from ..sessions.state import INTERRUPTED
from ..text import clipped
from ..wire import decode_line
from .approvals import Approvals, shown
from .context import CallContext
from .limits import session_limits
from .terms import Terms
from .verdicts import decide, why_outside


class Denied(HostError):
    kind = "denied"


class Gate:
    def __init__(self, scope: Scope, config: ConfigStore, home: Home) -> None:
        self._home = home
        self._registry = scope.kernel.registry
        self._config = config
        self._approvals = Approvals(scope)

    def limits(
        self, session: Session, cwd: Path, mode: SandboxMode, env: Mapping[str, str]
    ) -> Limits:
        roots = self._config.current.sandbox_workspace_write.writable_roots
        return session_limits(
            self._home, cwd, mode, temp_dir=session.temp_path, env=env, writable=roots
        )

    async def _resolve(self, call: ToolCall, context: CallContext) -> ToolCall:
        async for _, result in call_hooks(
            self._registry, "hostd_resolve_call", timeout=600, call=call, context=context
        ):
            if isinstance(result, ToolCall):
                call = replace(result, call_id=call.call_id)
            elif isinstance(result, HostError) and not isinstance(result, ScopeClosed):
                raise result
        return call

    async def statement(self, terms: Terms) -> str:
        """Tells the model what the gate will let it do."""
        return prompt(f"sandbox-{terms.limits.mode}").format(policy=terms.approval_policy)

    def tools(self, terms: Terms) -> list[Tool]:
        tools = sorted(self._registry.all(TOOLS), key=lambda tool: tool.name)
        return [tool.value for tool in tools if not terms.agent or terms.agent.may_use(tool.name)]

    async def call(self, terms: Terms, call: ToolCall) -> ToolResult:
        """Only cancellation and a log that cannot be written raise; all else is a result."""
        status: ToolStatus = "interrupted"
        output = ToolOutput(INTERRUPTED)
        async with terms.scope.child(f"call:{call.call_id[:64]}") as scope:
            try:
                output = await self._pass(terms, call, CallContext(terms, scope, call.call_id))
                status = "failed" if output.failed else "completed"
            except ScopeClosed as error:
                output = ToolOutput(f"{INTERRUPTED} Cause: {error}.")
            except HostError as error:
                if error.kind == "storage":
                    raise
                status = "denied" if isinstance(error, Denied) else "failed"
                output = ToolOutput(str(error))
            except Exception as error:
                structlog.get_logger().exception("tool failed", tool=call.name)
                status, output = "failed", ToolOutput(describe(error))
            except asyncio.CancelledError:
                if not (terms.turn_id and terms.scope.closing):  # a turn ends its own calls
                    self._finish(terms, call, status, output)
                raise
        return self._finish(terms, call, status, output)

    async def authorize(self, terms: Terms, action: Action) -> Authorization:
        """For an action that its runtime runs itself, under a sandbox of its own."""
        try:
            outside, _ = await self._judge(terms, action, sandbox_usable=True)
        except Denied as denial:
            return Authorization(False, str(denial))
        await terms.session.log.sync()
        return Authorization(True, sandboxed=not outside)

    def observe_start(self, terms: Terms, action: Action) -> Event:
        return terms.record("tool.started", **shown(action), observed=True)

    def observe_end(self, terms: Terms, tool: str, end: ToolFinished) -> Event:
        texts = {"output": end.output, "error": end.error}
        return terms.record(
            "tool.finished",
            call_id=end.call_id,
            tool=tool,
            status=end.status,
            **{name: clipped(text, terms.output_limit) for name, text in texts.items()},
            details=end.details,
            truncated=any(len(text) > terms.output_limit for text in texts.values()),
            observed=True,
        )

    async def _pass(self, terms: Terms, call: ToolCall, context: CallContext) -> ToolOutput:
        call = await self._resolve(call, context)
        action = await self._inspect(terms, call, context)
        terms.record("tool.started", **shown(action))
        while True:
            outside, asked = await self._judge(terms, action, sandbox_usable=False)
            approved, action = (
                action,
                await self._inspect(terms, call, context) if asked else action,
            )
            if action == approved:  # else a file changed while the question waited
                break
        if outside:
            context.limits = replace(terms.limits, mode="danger-full-access")
        await terms.session.log.sync()
        tool = await self._find(terms, action.tool)
        return await tool.scope.call(tool.value.run, action.arguments, context)

    async def _inspect(self, terms: Terms, call: ToolCall, context: CallContext) -> Action:
        tool = await self._find(terms, call.name)
        arguments = _arguments(call)
        try:
            effects = await tool.scope.call(tool.value.inspect, arguments, context)
        except InvalidArguments as error:
            raise InvalidArguments(f"Wrong arguments for {call.name}: {error}") from None
        return terms.action(call.call_id, tool.name, arguments, effects)

    async def _judge(
        self, terms: Terms, action: Action, *, sandbox_usable: bool
    ) -> tuple[bool, bool]:
        """Raises `Denied`, or returns whether it leaves the sandbox, and whether it asked."""
        outside = why_outside(action.effects, terms.limits, sandbox_usable=sandbox_usable)
        spoken = [
            verdict
            async for owner, result in call_hooks(self._registry, "hostd_verdict", action=action)
            if (verdict := _as_verdict(owner, result))
        ]
        verdict = decide(spoken, action.effects, outside, terms.approval_policy)
        if verdict.decision == "allow":
            return False, False
        reason = verdict.reason
        if verdict.decision == "ask" and terms.approvals == "deny":
            reason += " That needs an approval, and there is nobody to ask."
        elif verdict.decision == "ask":
            answer = await self._approvals.ask(terms, action, reason)
            if answer.decision != "deny":
                return outside is not None, True
            reason = f"The user said no. {answer.reason or ''}".strip()
        terms.denied.append(
            shown(replace(action, effects=replace(action.effects, diff=None))) | {"reason": reason}
        )
        raise Denied(f"Denied: {reason}")

    async def _find(self, terms: Terms, name: str) -> Entry[Tool]:
        tool = await self._registry.find(TOOLS, name) or next(
            (tool for tool in self._registry.all(TOOLS) if tool_alias(tool.name) == name), None
        )
        if tool and (not terms.agent or terms.agent.may_use(tool.name)):
            return tool
        known = [tool.spec.alias for tool in self.tools(terms)]
        near = known if len(known) <= 20 else difflib.get_close_matches(name[:100], known, 5, 0)
        raise NotFound(f"Unknown tool {name[:100]!r}. The tools include: {', '.join(near)}.")

    def _finish(
        self, terms: Terms, call: ToolCall, status: ToolStatus, output: ToolOutput
    ) -> ToolResult:
        started = terms.session.state.open_calls.get(call.call_id) or terms.record(
            "tool.started", call_id=call.call_id, tool=call.name, arguments=_shown_arguments(call)
        )
        text = clipped(output.text, terms.output_limit)
        images: tuple[Image, ...] = output.images
        terms.record(
            "tool.finished",
            call_id=call.call_id,
            tool=started["tool"],
            status=status,
            output=text,
            details=output.details,
            truncated=text is not output.text,
            **encode_images(images),
        )
        return ToolResult(call.call_id, status, (Text(text), *images))


def _arguments(call: ToolCall) -> Mapping[str, Any]:
    try:
        arguments = decode_line(call.arguments.strip() or "{}")
    except ValueError as error:
        raise InvalidArguments(
            f"The arguments are not valid JSON ({error}). Call {call.name} again, with all of them."
        ) from None
    if not isinstance(arguments, dict):
        raise InvalidArguments(f"The arguments of {call.name} must be a JSON object.")
    return arguments


def _shown_arguments(call: ToolCall) -> Mapping[str, Any]:
    try:
        return _arguments(call)
    except InvalidArguments:
        return {}


def _as_verdict(owner: str, result: object) -> Verdict | None:
    if isinstance(result, Verdict) and result.decision in ("allow", "ask", "deny"):
        return replace(result, reason=result.reason or f"{owner} says so.")
    if result is None:
        return None
    cause = describe(result) if isinstance(result, Exception) else "it returned no Verdict"
    return Verdict("deny", f"The verdict hook of {owner} failed: {cause}")
