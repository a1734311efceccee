"""Takes a call from a model, a harness or a client through every step, in order."""

import asyncio
import traceback
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import structlog

from runtime_bridge import (
    Action,
    Authorization,
    Effects,
    Event,
    HostError,
    InvalidArguments,
    ScopeClosed,
    Text,
    Tool,
    ToolCall,
    ToolFinished,
    ToolOutput,
    ToolResult,
    ToolStatus,
)
from runtime_bridge.kernel import SERVICES, Entry, Registry, describe

from ..audit.log import AuditUnavailable
from ..config.store import ConfigStore
from ..hooks import call_hooks
from ..paths import exists
from ..policy.layers import Forbidden
from ..sessions.codec import encode_images
from ..text import clipped
from ..turns.instructions import prompt
from .authorizer import Denied, Judge, audited
from .call import CallContext
from .call_environment import Terms
from .decide import Case, decide
from .egress import Egress
from .lookup import arguments_of, find_tool, tools_of, unknown_tool

_CHANGED = "A file changed after this diff was made."


class Gate:
    def __init__(self, registry: Registry, config: ConfigStore, judge: Judge) -> None:
        self._registry = registry
        self._config = config
        self._judge = judge
        self._audit = judge.audit

    async def statement(self, terms: Terms) -> str:
        """Tells the model what the gate will let it do."""
        mode = terms.limits.mode
        sections = [f"sandbox-{mode}"]
        if mode != "danger-full-access" and not self._registry.get(SERVICES, "sandbox"):
            sections.append("sandbox-missing")
        elif mode != "danger-full-access":
            sections.append(
                f"sandbox-{'never' if terms.approval_policy == 'never' else 'escalate'}"
            )
        return " ".join(map(prompt, sections)).format(policy=terms.approval_policy)

    def tools(self, terms: Terms) -> list[Tool]:
        return tools_of(self._registry, terms)

    async def call(self, terms: Terms, call: ToolCall) -> ToolResult:
        """Only cancellation and a log that cannot be written raise; all else is a result."""
        status: ToolStatus = "interrupted"
        terms.passed.discard(call.call_id)  # some models use an id again
        async with terms.scope.child(f"call:{call.call_id[:64]}") as scope:
            context = CallContext(self._judge, terms, scope, call.call_id)
            try:
                self._judge.watch.begin(terms.standing, terms.scope if terms.turn_id else scope)
                output = await self._pass(terms, call, context)
                status = "failed" if output.failed else "completed"
            except ScopeClosed as error:
                output = ToolOutput(f"{terms.interruption(call.call_id)} Cause: {error}.")
            except HostError as error:
                if error.kind == "storage":
                    raise
                status = "denied" if isinstance(error, Denied | AuditUnavailable) else "failed"
                output = ToolOutput(str(error))
            except Exception as error:
                trace = terms.mask(traceback.format_exc())
                structlog.get_logger().error("tool failed", exception=trace, tool=call.name)
                status, output = "failed", ToolOutput(describe(error))
            except asyncio.CancelledError:
                self._cancelled(terms, call)
                raise
        notes = context.explanations(output.text, failed=output.failed)
        return self._finish(terms, call, status, output, notes)

    async def authorize(self, terms: Terms, action: Action) -> Authorization:
        """For an action that its runtime runs itself, under a sandbox of its own."""
        try:
            if not terms.may_use(action.tool):
                self._judge.refuse(terms, action, f"This agent may not use {action.tool}.")
            while not (permit := await self._judge.permit(terms, action, own_sandbox=True)):
                if action.effects.diff:
                    action = replace(action, effects=replace(action.effects, note=_CHANGED))
            await self._before_running(terms, action)
        except (Denied, AuditUnavailable) as denial:
            return Authorization(False, str(denial))
        network = self._egress(terms, action).network(permit.book)
        return Authorization(True, sandboxed=not permit.outside, network=network)

    def opens_sandbox(self, terms: Terms, action: Action) -> bool:
        if terms.limits.mode == "danger-full-access":
            return False
        book = self._judge.book(terms.standing)
        ruling = decide(Case(terms.standing, action.tool, action.effects), book)
        return ruling.lifts or self._egress(terms, action).network(book) != "none"

    def observe_start(self, terms: Terms, action: Action) -> Event:
        self._audit.write("observed", terms.identity | audited(action), terms.mask)
        return terms.record("tool.started", **terms.shown(action), observed=True)

    def observe_end(self, terms: Terms, tool: str, end: ToolFinished) -> Event:
        self._note_result(terms, end.call_id, tool, end.status)
        # Masked before they are cut, or a part of a secret could be left.
        texts = {"output": terms.mask(end.output), "error": terms.mask(end.error)}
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
        call = await self._resolve(terms, call, context)
        action = await self._inspect(terms, call, context)
        terms.record("tool.started", **terms.shown(action))
        while True:
            permit = await self._judge.permit(terms, action)
            if permit and not permit.asked:
                break
            approved, action = action, await self._inspect(terms, call, context)
            if permit and action == approved:  # else a file changed while the question waited
                break
        context.grant(permit, action.effects, self._egress(terms, action))
        await self._before_running(terms, action)
        tool = await self._find(terms, call)
        terms.passed.add(call.call_id)
        return await tool.scope.call(tool.value.run, action.arguments, context)

    async def _resolve(self, terms: Terms, call: ToolCall, context: CallContext) -> ToolCall:
        chain = await call_hooks(
            self._registry, "hostd_resolve_call", terms.mask, call=call, context=context
        )
        return replace(chain[-1].value, call_id=call.call_id) if chain else call

    async def _find(self, terms: Terms, call: ToolCall) -> Entry[Tool]:
        if tool := await find_tool(self._registry, terms, call.name):
            return tool
        try:
            self._judge.ensure_operable(self._judge.book(terms.standing))
        except Forbidden as error:  # which may be why the tool is missing
            self._judge.refuse(terms, terms.action(call.call_id, call.name, {}, Effects()), error)
        raise unknown_tool(call.name, self.tools(terms))

    async def _inspect(self, terms: Terms, call: ToolCall, context: CallContext) -> Action:
        tool = await self._find(terms, call)
        arguments = arguments_of(call)
        try:
            effects = await tool.scope.call(tool.value.inspect, arguments, context)
        except InvalidArguments as error:
            raise InvalidArguments(f"Wrong arguments for {call.name}: {error}") from None
        except Forbidden as error:
            action = terms.action(call.call_id, tool.name, arguments, Effects())
            self._judge.refuse(terms, action, error)
        if any(path.is_relative_to(terms.cwd) for path in effects.writes) and not exists(terms.cwd):
            raise HostError(  # or the write would make the folder again, empty but for this file
                f"The working folder {terms.cwd} was renamed or deleted. Tell the user."
            )
        return terms.action(call.call_id, tool.name, arguments, effects)

    def _egress(self, terms: Terms, action: Action) -> Egress:
        settings = self._config.current.sandbox_workspace_write
        online = settings.network_access and terms.limits.mode == "workspace-write"
        return Egress(self._judge, terms, action, open_by_default=online)

    async def _before_running(self, terms: Terms, action: Action) -> None:
        try:
            await call_hooks(
                self._registry, "hostd_before_call", terms.mask, action=action, limits=terms.limits
            )
        except HostError as error:
            raise Denied(f"Not run: {error}") from None
        await terms.session.log.sync()
        await self._audit.log.sync()

    def _cancelled(self, terms: Terms, call: ToolCall) -> None:
        text = terms.interruption(call.call_id)
        if not (terms.turn_id and terms.scope.closing):
            self._finish(terms, call, "interrupted", ToolOutput(text), [])
            return
        self._note_result(terms, call.call_id, call.name, "interrupted")
        # A turn ends its own calls, but cannot tell which of them never ran.
        started = terms.session.state.open_calls.get(call.call_id)
        if started and call.call_id not in terms.passed:
            ending = terms.event("tool.finished", call_id=call.call_id, tool=started["tool"])
            terms.session.record_eventually([ending | {"status": "interrupted", "output": text}])

    def _finish(
        self, terms: Terms, call: ToolCall, status: ToolStatus, output: ToolOutput, notes: list[str]
    ) -> ToolResult:
        started = terms.session.state.open_calls.get(call.call_id) or terms.record(
            "tool.started",
            **terms.shown(terms.action(call.call_id, call.name, _readable(call), Effects())),
        )
        self._note_result(terms, call.call_id, started["tool"], status)
        # A tool that kept to the limit chose where to cut, and a mask must not move that.
        truncated = len(output.text) > terms.output_limit
        text = terms.mask(output.text)
        text = clipped(text, terms.output_limit) if truncated else text
        finished = terms.record(
            "tool.finished",
            call_id=call.call_id,
            tool=started["tool"],
            status=status,
            output="\n".join([text, *notes]),
            details=output.details,
            truncated=truncated,
            **encode_images(output.images),
        )
        return ToolResult(call.call_id, status, (Text(finished["output"]), *output.images))

    def _note_result(self, terms: Terms, call_id: str, tool: str, status: ToolStatus) -> None:
        result = {"call_id": call_id, "tool": tool, "status": status}
        self._audit.note("result", terms.identity | result, terms.mask)


def _readable(call: ToolCall) -> Mapping[str, Any]:
    try:
        return arguments_of(call)
    except InvalidArguments:
        return {}
