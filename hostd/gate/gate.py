"""Takes a call from a model, a harness or a client through every step, in order."""

import asyncio
import traceback
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path

import structlog

from runtime_bridge import (
    Action,
    Authorization,
    Effects,
    Event,
    GuardedNetwork,
    HarnessGuard,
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
from runtime_bridge.kernel import Entry, Registry, Scope, describe

from ..audit.log import AuditUnavailable
from ..audit.trail import AuditTrail
from ..paths import exists
from ..policy import admin_limits, shell
from ..policy.layers import Forbidden
from ..policy.patterns import path_of
from ..sessions import events, observations
from ..sessions.long_texts import mask_ahead
from ..text import clipped
from . import env_files, withheld
from .added_folders import added_folders, with_folders
from .authorizer import Authorizer, Denied, audit_fields
from .call import Call, CallContext
from .call_environment import CallEnvironment, shown
from .decide import Facts, decide
from .egress import Egress
from .filtering import filtered, is_filtered
from .git_watch import GitWatch
from .harness_guard import GuardedHarness
from .lookup import CLIENT_TOOLS, arguments_of, find_tool, tools_of, unknown_tool
from .project_guard import ProjectGuard
from .project_scan import ENV_FILE
from .questions import QuestionQueue
from .sandboxing import Sandboxing
from .schedule import may_overlap
from .session_secrets import SessionSecrets

_CHANGED = "A file changed after this diff was made."
_NOT_QUOTED = "The call does not fit {path}, which needs an approval to be shown. Read it first."
_RAN_READ_ONLY = "[It ran beside other calls, so it could not write. If it must, send it alone.]"


class Gate:
    """The pipeline that every action passes. Read `_call`, then `_run`, then `_finish`.

    A call's state is in its `Call`, so calls can run side by side.
    """

    def __init__(
        self,
        registry: Registry,
        authorizer: Authorizer,
        audit: AuditTrail,
        git_watch: GitWatch,
        guard: ProjectGuard,
        sandboxing: Sandboxing,
        questions: QuestionQueue,
        secrets: SessionSecrets,
    ) -> None:
        self._registry = registry
        self._authorizer = authorizer
        self._audit = audit
        self._git_watch = git_watch
        self._guard = guard
        self._sandboxing = sandboxing
        self._questions = questions
        self._secrets = secrets
        self.lend_secret = secrets.lend
        self._harnesses: dict[str, dict[str, GuardedHarness]] = {}
        """By session id, and then by runtime."""

    def tools(self, env: CallEnvironment) -> list[Tool]:
        """The tools that a session may call, by name."""
        return tools_of(self._registry, env)

    def client_tools(self, env: CallEnvironment) -> list[str]:
        """The names of the tools that clients have attached to a session."""
        attached = self._registry.all(CLIENT_TOOLS)
        return [each.name for each in attached if env.session.id in (each.value.sessions or ())]

    def filters_results(self, env: CallEnvironment) -> bool:
        """Whether a hook must see a session's results before anyone else does."""
        return is_filtered(self._registry, env)

    async def call(self, call: Call) -> ToolResult:
        """Run a call. Every failure is a result, but for cancellation and an unwritable log."""
        with call.cleanup:
            return await self._call(call)

    async def _call(self, call: Call) -> ToolResult:
        env = call.env
        status: ToolStatus
        async with env.scope.child(f"call:{call.id[:64]}") as scope:
            context = CallContext(call, scope, self._sandboxing, self._git_watch, self._ask)
            try:
                self._git_watch.begin(env.context, env.scope if env.turn_id else scope)
                output = await self._run(call, context, scope)
                await mask_ahead(env.mask, (output.text, output.details), call.cleanup)
                status = "failed" if output.failed else "completed"
            except ScopeClosed as error:
                status = call.status_if_cut
                output = ToolOutput(f"{call.interruption} Cause: {error}.")
            except HostError as error:
                if error.kind == "storage":
                    raise
                status = "denied" if isinstance(error, Denied | AuditUnavailable) else "failed"
                if error.kind == "plugin_crashed" and call.reached_tool:
                    status = "unknown"
                output = ToolOutput(str(error))
            except Exception as error:
                trace = env.mask(traceback.format_exc())
                structlog.get_logger().error("tool failed", exception=trace, tool=call.request.name)
                status, output = "failed", ToolOutput(describe(error))
            except asyncio.CancelledError:
                self._cancelled(call)
                raise
        try:
            call.notes += await call.watch.review() if call.watch else []
        except (asyncio.CancelledError, ScopeClosed):
            self._cancelled(call)
            raise
        # An error from before the run counts too: it may quote a file, as a patch's does.
        if status in ("completed", "failed") and (call.filtered or self.filters_results(env)):
            try:
                output = await self._filter(
                    env, call.action or _uninspected(call), output, failed=status == "failed"
                )
            except asyncio.CancelledError:
                self._cancelled(call)
                raise
            status = "failed" if output.failed else "completed"
        return self._finish(call, status, output)

    async def _run(self, call: Call, context: CallContext, scope: Scope) -> ToolOutput:
        """Resolve, inspect, log the start, authorize, sync the logs, and run the tool."""
        await self._update_limits(call)
        env = call.env
        chain = await env.call_hooks(
            self._registry, "hostd_resolve_call", call=call.request, context=context
        )
        request = replace(chain[-1].value, call_id=call.id) if chain else call.request
        action = await self._inspect(env, request, context)
        await mask_ahead(env.mask, shown(action), call.cleanup)
        if not (call.place.alone or await self._may_overlap(env, request, action)):
            await call.place.wait_until_alone()
        if not (call.resumed or call.observed):
            env.session.record(events.tool_started(env.turn_id, shown(action)))
        unsandboxed = False
        if call.resumed_state is None:  # else it was allowed, and began, before a restart
            action, unsandboxed = await self._authorize(call, request, action, context)
        if call.resumed:
            self._authorizer.withdraw_adopted(env)
        if unsandboxed:  # so nothing keeps it from writing
            await call.place.wait_until_alone()
        call.allow(action.effects, self._egress(env, action), unsandboxed=unsandboxed)
        effects = action.effects
        # A hook on the result may write where the session can.
        read_only = effects.foreground and call.limits.mode == "read-only"
        await self._before_running(
            env, action, read_only=read_only and not self.filters_results(env)
        )
        if effects.kind == "command" or effects.reads or effects.writes:
            call.watch = await self._guard.watch(env, action, scope, unsandboxed=unsandboxed)
        tool = await self._find(env, request)
        call.action, call.filtered = action, self.filters_results(env)
        call.reached_tool, call.at_client = True, tool.kind == CLIENT_TOOLS.kind
        if not call.place.alone:
            call.place.next_may_start.set()
        try:
            return await tool.scope.call(tool.value.run, action.arguments, context)
        finally:
            call.state = None

    async def _authorize(
        self, call: Call, request: ToolCall, action: Action, context: CallContext
    ) -> tuple[Action, bool]:
        """Return the action as it was allowed, and whether it may leave the sandbox."""
        env, call.authorizing = call.env, True
        while True:
            async with nullcontext() if call.place.alone else env.asking:
                verdict = await self._authorizer.authorize(env, action)
            if verdict and not verdict.answer:
                break
            approved, action = action, await self._inspect(env, request, context)
            if verdict and action == approved:  # else a file changed while the approval waited
                break
        call.authorizing = False
        return action, verdict.unsandboxed

    async def _filter(
        self, env: CallEnvironment, action: Action, output: ToolOutput, *, failed: bool
    ) -> ToolOutput:
        """Run the hooks on an output. Their processes get none of what the call was allowed."""
        own = Call(env, ToolCall(action.call_id, action.tool, "{}"))
        own.allow(
            Effects(), self._egress(env, replace(action, effects=Effects())), unsandboxed=False
        )
        async with env.scope.child(f"hooks:{own.id[:64]}") as scope:
            context = CallContext(own, scope, self._sandboxing, self._git_watch, self._ask)
            output = replace(output, failed=failed)
            return await filtered(self._registry, env, action, output, context)

    def _finish(self, call: Call, status: ToolStatus, output: ToolOutput) -> ToolResult:
        """Turn a tool's output into the call's result: mask, cut, add hints, audit and log."""
        env = call.env
        if env.suspended.is_set():  # the tool may have noticed that before it was cancelled
            raise ScopeClosed("The daemon restarts.", kind="restarting")
        if call.resumed:
            self._authorizer.withdraw_adopted(env)
            self._questions.withdraw_adopted(env)
        started = env.session.state.open_calls.get(call.id)
        if started is None:  # it failed before it could be described
            started = env.session.record(
                events.tool_started(env.turn_id, shown(_uninspected(call)))
            )
        self._audit_result(env, call.id, started["tool"], status)
        code = (output.details or {}).get("exit_code") if call.observed else None
        if not call.observed:
            started = started | {"observed": None}
        finished = env.session.record(
            events.tool_finished(
                started,
                status,
                "\n".join([_bounded(env, output.text), *self._notes(call, output)]),
                error=f"exit code {code}" if code else None,
                details=output.details,
                truncated=len(output.text) > env.output_limit,
                images=output.images,
            )
        )
        if call.observed:
            env.session.record_eventually(observations.replacement(started, finished))
        return ToolResult(call.id, status, (Text(finished["output"]), *output.images))

    # For runtimes that run tools themselves

    def admit_runtime(self, env: CallEnvironment, runtime: str) -> None:
        """Raise `Forbidden` unless a turn may run now, on this runtime."""
        policy = self._authorizer.policy_for(env.context)
        self._authorizer.ensure_operable(policy)
        admin_limits.admit_choice(policy, "runtimes", runtime)

    def watch_session(self, env: CallEnvironment) -> None:
        """Assume until the session closes that a harness may act without asking."""
        self._git_watch.begin(env.context, env.session.scope)

    def guard_harness(
        self, env: CallEnvironment, runtime: str, model_hosts: Sequence[str]
    ) -> HarnessGuard:
        """Put a session's harness under this turn, whether it is yet to start or still runs."""
        if env.session.id not in self._harnesses:
            env.session.scope.defer(partial(self._harnesses.pop, env.session.id))
        known = self._harnesses.setdefault(env.session.id, {})
        effects = Effects(note="It comes from the harness, or from a program that it started.")
        action = env.action("harness", "harness", {"name": runtime}, effects)
        network = self._egress(env, action, model_hosts).network()
        assert isinstance(network, GuardedNetwork)
        if runtime not in known:
            known[runtime] = GuardedHarness(self._authorizer, self._audit, env, network)
        return known[runtime].follow(env, network, self._sandboxing.session_of(env))

    async def authorize(self, env: CallEnvironment, action: Action) -> Authorization:
        """Decide on an action that its runtime runs itself, under a sandbox of its own."""
        try:
            if not env.may_use(action.tool):
                self._authorizer.refuse(env, action, f"This agent may not use {action.tool}.")
            while not (verdict := await self._authorizer.authorize(env, action, own_sandbox=True)):
                if action.effects.diff:
                    action = replace(action, effects=replace(action.effects, note=_CHANGED))
            await self._before_running(env, action)
        except (Denied, AuditUnavailable) as denial:
            return Authorization(False, str(denial))
        if env.limits.mode != "danger-full-access":
            await self._guard.watch_turn(env, action, unsandboxed=verdict.unsandboxed)
        for harness in self._harnesses.get(env.session.id, {}).values():
            harness.note_allowed(action)
        network = self._egress(env, action).network()
        return Authorization(True, sandboxed=not verdict.unsandboxed, network=network)

    def opens_sandbox(self, env: CallEnvironment, action: Action) -> bool:
        """Whether an action may reach hosts or run unsandboxed. Nobody is asked."""
        if env.limits.mode == "danger-full-access":
            return False
        policy = self._authorizer.policy_for(env.context)
        verdict = decide(Facts(env.context, action.tool, action.effects), policy)
        return verdict.unsandboxed or self._sandboxing.provided

    def observe_start(self, env: CallEnvironment, action: Action) -> Event:
        """Audit and log the start of a call that a runtime runs itself."""
        self._audit.write("observed", env.identity | audit_fields(action), env.mask)
        return env.session.record(events.tool_started(env.turn_id, shown(action), observed=True))

    async def filter_observed(
        self, env: CallEnvironment, action: Action, end: ToolFinished
    ) -> ToolFinished:
        """Run the hooks on the result of such a call."""
        text = "\n".join(filter(None, (end.output, end.error)))
        output = ToolOutput(text, details=end.details)
        output = await self._filter(env, action, output, failed=end.status == "failed")
        ran = end.status in ("completed", "failed")
        status = end.status if not ran else "failed" if output.failed else "completed"
        return ToolFinished(end.call_id, status, output.text, details=output.details)

    def observe_end(self, env: CallEnvironment, started: Event, end: ToolFinished) -> Event:
        """Audit and log the end of such a call."""
        self._audit_result(env, end.call_id, started["tool"], end.status)
        return env.session.record(
            events.tool_finished(
                started,
                end.status,
                _bounded(env, end.output),
                error=_bounded(env, end.error),
                details=end.details,
                truncated=max(len(end.output), len(end.error)) > env.output_limit,
            )
        )

    # The steps

    async def _update_limits(self, call: Call) -> None:
        """Add to the turn's limits the folders approved since it began, and the private /tmp."""
        context = call.env.context
        policy = self._authorizer.policy_for(context)
        if folders := added_folders(policy):
            context = replace(context, limits=with_folders(context.limits, folders, policy))
            call.env = replace(call.env, context=context)
        call.limits = await self._sandboxing.adapted(with_folders(call.limits, folders, policy))

    async def _find(self, env: CallEnvironment, request: ToolCall) -> Entry[Tool]:
        if tool := await find_tool(self._registry, env, request.name):
            return tool
        try:
            self._authorizer.ensure_operable(self._authorizer.policy_for(env.context))
        except Forbidden as error:  # which may be why the tool is missing
            action = env.action(request.call_id, request.name, {}, Effects())
            self._authorizer.refuse(env, action, error)
        raise unknown_tool(request.name, self.tools(env))

    async def _inspect(
        self, env: CallEnvironment, request: ToolCall, context: CallContext
    ) -> Action:
        """Find the tool, validate the arguments, and ask the tool what the call would do."""
        tool = await self._find(env, request)
        arguments = arguments_of(request)
        try:
            effects = await tool.scope.call(tool.value.inspect, arguments, context)
        except InvalidArguments as error:
            raise InvalidArguments(f"Wrong arguments for {request.name}: {error}") from None
        except Forbidden as error:
            action = env.action(request.call_id, tool.name, arguments, Effects())
            self._authorizer.refuse(env, action, error)
        except HostError as error:
            if quoted := error.details.get("quotes"):
                reading = Effects(reads=(path_of(env.cwd, str(quoted)),))
                await self._admit_quote(
                    env, env.action(request.call_id, tool.name, arguments, reading)
                )
            raise
        effects = _with_real_paths(effects, env.cwd)
        _learn_secrets(env, effects)
        if any(path.is_relative_to(env.cwd) for path in effects.writes) and not exists(env.cwd):
            raise HostError(  # or the write would make the folder again, empty but for this file
                f"The working folder {env.cwd} was renamed or deleted. Tell the user."
            )
        return env.action(request.call_id, tool.name, arguments, effects)

    async def _admit_quote(self, env: CallEnvironment, action: Action) -> None:
        """Raise unless a call that failed before its verdict may show the file that it read."""
        _learn_secrets(env, action.effects)
        policy = self._authorizer.policy_for(env.context)
        _, verdict = await self._authorizer.evaluate(env.context, action, policy, env.mask)
        if verdict.decision == "deny":
            self._authorizer.refuse(env, action, verdict)
        if verdict.decision == "ask" and verdict.rule and verdict.rule.rule.path:
            raise HostError(_NOT_QUOTED.format(path=action.effects.reads[0]))

    async def _may_overlap(self, env: CallEnvironment, request: ToolCall, action: Action) -> bool:
        spec = (await self._find(env, request)).value.spec
        processes = (p for session in (*env.ancestors, env.session) for p in session.background)
        running = any(process.returncode is None for process in processes)
        return may_overlap(spec, action.effects, background_commands=running)

    async def _ask(self, call: Call, question: str, options: Sequence[str]) -> str | None:
        timeout = self._authorizer.policy_for(call.env.context).approval_timeout
        return await self._questions.ask(call.env, call.id, question, options, timeout)

    def _egress(
        self, env: CallEnvironment, action: Action, model_hosts: Sequence[str] | None = None
    ) -> Egress:
        return Egress(self._authorizer, self._audit, self._secrets, env, action, model_hosts)

    async def _before_running(
        self, env: CallEnvironment, action: Action, *, read_only: bool = False
    ) -> None:
        try:
            await env.call_hooks(
                self._registry,
                "hostd_before_call",
                action=action,
                limits=env.limits,
                read_only=read_only,
            )
        except HostError as error:
            raise Denied(f"Not run: {error}") from None
        await env.session.log.sync()
        await self._audit.log.sync()

    def _notes(self, call: Call, output: ToolOutput) -> list[str]:
        """What the model must know besides the output, most of it about the sandbox."""
        background = call.env.session.notes
        refusals = call.egress.take_notes() if call.egress else []
        notes = [*call.notes, *refusals, *(background.popleft() for _ in range(len(background)))]
        left = call.limits.private_tmp and call.limits.mode == "danger-full-access"
        if left and call.action and "/tmp" in f"{call.action.effects.command} {output.text}":
            notes.append(f"[Outside the sandbox, the session's /tmp is {call.limits.temp}.]")
        if refusals or not (call.confined and output.failed and call.action):
            return notes
        command = shell.spelled(call.action.effects.command or "")
        if hints := list(withheld.hints(command, output.text, call.limits)):
            return notes + hints
        if call.env.context.mode:  # the sandbox's hint would advise escalating
            return notes
        hint = self._sandboxing.explain(output.text, call.limits)
        if hint and call.limits.mode != call.env.limits.mode:
            hint = _RAN_READ_ONLY
        return [*notes, hint] if hint else notes

    def _cancelled(self, call: Call) -> None:
        env = call.env
        if env.suspended.is_set():
            return
        if not (env.turn_id and env.scope.closing):
            self._finish(call, call.status_if_cut, ToolOutput(call.interruption))
            return
        self._audit_result(env, call.id, call.request.name, call.status_if_cut)
        # A turn ends its own open calls, but cannot tell which never ran, or may still be running.
        started = env.session.state.open_calls.get(call.id)
        if started and (call.at_client or not call.reached_tool):
            ending = events.tool_finished(started, call.status_if_cut, call.interruption)
            env.session.record_eventually([ending, *observations.replacement(started, ending)])

    def _audit_result(
        self, env: CallEnvironment, call_id: str, tool: str, status: ToolStatus
    ) -> None:
        result = {"call_id": call_id, "tool": tool, "status": status}
        self._audit.note("result", env.identity | result, env.mask)


def _with_real_paths(effects: object, cwd: Path) -> Effects:
    """Rules match real paths, and a plugin's tool may name a file as the model wrote it."""
    if not isinstance(effects, Effects):
        raise TypeError(
            f"the tool's inspect function returned {type(effects).__name__}, not Effects"
        )
    if not (effects.reads or effects.writes):
        return effects
    folder = cwd / (effects.cwd or "")
    reads = tuple(path_of(folder, str(path)) for path in effects.reads)
    writes = tuple(path_of(folder, str(path)) for path in effects.writes)
    return replace(effects, reads=reads, writes=writes)


def _learn_secrets(env: CallEnvironment, effects: Effects) -> None:
    """Read the .env files that a call names, before a diff or an error can show them."""
    paths = (*effects.reads, *effects.writes)
    env.session.hide_secrets(env_files.secrets_of(p for p in paths if ENV_FILE.fullmatch(p.name)))


def _bounded(env: CallEnvironment, text: str) -> str:
    """Mask before cutting, or a part of a secret could be left. Text that fitted is never cut."""
    masked = env.mask(text)
    return clipped(masked, env.output_limit) if len(text) > env.output_limit else masked


def _uninspected(call: Call) -> Action:
    """The action of a call that failed before its tool could describe it."""
    try:
        arguments = arguments_of(call.request)
    except InvalidArguments:
        arguments = {}
    return call.env.action(call.id, call.request.name, arguments, Effects())
