"""Holds a harness, and all that it starts, to the rules also when it does not ask."""

from collections.abc import Sequence
from dataclasses import replace

import anyio

from runtime_bridge import (
    Action,
    Effects,
    Execution,
    GuardedNetwork,
    HarnessGuard,
    HostError,
    Process,
    RuntimeBridge,
    SandboxSession,
)

from ..audit.trail import AuditTrail
from ..policy import answers
from ..policy.executions import execution_verdict, is_shell
from ..policy.layers import EffectivePolicy
from ..policy.verdicts import PolicyVerdict
from .authorizer import Authorizer, Denied, audit_fields
from .call_environment import CallEnvironment, shown

_NOTE = "The harness starts it without asking."


class GuardedHarness:
    """Decides on the connections and programs of one session's harness.

    The process outlives its turn, so this follows the session's latest turn. Between turns the
    rules hold as they are, and nobody is asked.
    """

    def __init__(
        self,
        authorizer: Authorizer,
        audit: AuditTrail,
        env: CallEnvironment,
        network: GuardedNetwork,
    ) -> None:
        self._authorizer = authorizer
        self._audit = audit
        self._env = env
        self._network = network
        self._own_port = 0
        self._allowed: dict[str, Effects] = {}
        self._one_question = anyio.Lock()

    def follow(
        self, env: CallEnvironment, network: GuardedNetwork, session: SandboxSession
    ) -> HarnessGuard:
        """Go on under a new turn. The guards of earlier turns now lead to this one too."""
        self._env, self._network, self._allowed = env, network, {}
        judged = env.limits.mode != "danger-full-access" or self._has_rules_to_enforce()
        return HarnessGuard(
            network=replace(
                network,
                admit=self._admit,
                inspects=self._inspects,
                review=lambda request: self._network.review(request),
                note_unusable=lambda host, port: self._network.note_unusable(host, port),
                open_ssh=self._open_ssh if network.open_ssh else None,
            ),
            judge=self._judge if judged else None,
            session=session,
            admit_own_port=self._admit_own_port,
        )

    def note_allowed(self, action: Action) -> None:
        """Remember a command that the harness did ask about, so that nobody is asked twice."""
        if action.effects.kind == "command":
            self._allowed[action.call_id] = action.effects

    # Connections

    def _admit_own_port(self, port: int) -> None:
        self._own_port = port

    def _is_own(self, host: str, port: int) -> bool:
        return (host, port) == ("127.0.0.1", self._own_port)

    async def _admit(self, host: str, port: int) -> bool:
        return self._is_own(host, port) or await self._network.admit(host, port)

    async def _inspects(self, host: str, port: int) -> bool:
        return not self._is_own(host, port) and await self._network.inspects(host, port)

    async def _open_ssh(self, bridge: RuntimeBridge, arguments: Sequence[str]) -> Process:
        if not self._network.open_ssh:
            raise Denied("SSH is no longer set up for this session.")
        return await self._network.open_ssh(bridge, arguments)

    # Programs

    def _has_rules_to_enforce(self) -> bool:
        """Whether anything could stop a program from starting."""
        rules = (cited.rule for cited in self._policy().rules if cited.rule.decision != "allow")
        return not self._env.may_use("shell") or any(
            rule.command or rule.path or rule.tool for rule in rules
        )

    async def _judge(self, execution: Execution) -> str | None:
        """Return why a program must not start. Only those that a rule objects to are audited."""
        env, verdict = self._env, self._verdict(self._policy(), execution)
        if verdict is None:
            return None
        effects = Effects("command", command=execution.argv, cwd=execution.cwd, note=_NOTE)
        action = env.action(self._running_call(), "shell", {}, effects)
        try:
            if verdict.decision == "ask":
                async with self._one_question:
                    verdict = await self._ask(env, execution, action) or PolicyVerdict("allow")
            if verdict.decision != "allow":
                self._authorizer.refuse(env, action, verdict)
            record = env.identity | audit_fields(action) | verdict.audit_fields()
            self._audit.write("action", record, env.mask)
        except HostError as error:
            return str(error) if isinstance(error, Denied) else f"Not run: {error}"
        return None

    def _policy(self) -> EffectivePolicy:
        return self._authorizer.policy_for(self._env.context)

    def _verdict(self, policy: EffectivePolicy, execution: Execution) -> PolicyVerdict | None:
        if is_shell(execution) and not self._env.may_use("shell"):
            return PolicyVerdict("deny", "This agent may not use shell.")
        running = self._env.session.state.open_calls
        self._allowed = {call: each for call, each in self._allowed.items() if call in running}
        return execution_verdict(policy, execution, self._allowed.values())

    async def _ask(
        self, env: CallEnvironment, execution: Execution, action: Action
    ) -> PolicyVerdict | None:
        policy = self._policy()
        verdict = self._verdict(policy, execution)  # an answer may have been saved meanwhile
        if verdict is None or verdict.decision != "ask":
            return verdict
        candidates = answers.candidates("shell", action.effects, outside=False)
        useful = (c for c in candidates if not self._verdict(policy.with_answers(c), execution))
        return await self._authorizer.ask_midway(env, shown(action), verdict, next(useful, []))

    def _running_call(self) -> str:
        """The command that the harness has reported last, which is most likely the parent."""
        calls = reversed(self._env.session.state.open_calls.items())
        return next((call for call, started in calls if started.get("command")), "harness")
