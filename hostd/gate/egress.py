"""Decides, host by host, where one call's sandboxed commands may connect."""

from functools import partial

import anyio

from runtime_bridge import Action, HostError, Network

from ..audit.trail import AuditTrail
from ..policy import admin_limits, answers
from ..policy.layers import EffectivePolicy
from ..policy.patterns import canonical_host
from ..policy.verdicts import PolicyVerdict, host_verdict
from .authorizer import Authorizer
from .call_environment import CallEnvironment, shown

_MAX_REFUSALS = 20


class Egress:
    """Answers the egress proxy's questions for one call, and audits each connection."""

    def __init__(
        self,
        authorizer: Authorizer,
        audit: AuditTrail,
        env: CallEnvironment,
        action: Action,
        *,
        open_by_default: bool,
    ) -> None:
        self.refusals: dict[str, str] = {}
        """The reason for each refused `host:port`."""
        self._authorizer = authorizer
        self._audit = audit
        self._env = env
        self._action = action
        self._open_by_default = open_by_default
        self._answered: dict[str, PolicyVerdict] = {}
        self._one_question = anyio.Lock()

    def network(self) -> Network:
        """What the sandbox is given: no network, all of it, or a proxy that asks this object."""
        policy = self._policy()
        rules = [cited for cited in policy.rules if cited.rule.host]
        if self._open_by_default:
            restricting = any(cited.rule.decision != "allow" for cited in rules)
            restricted = restricting or policy.error or admin_limits.restricts_hosts(policy)
            return self._admit if restricted else "open"
        opening = (
            cited.rule.decision == "allow"
            or (cited.rule.decision == "ask" and cited.author != "project")
            for cited in rules
        )
        return self._admit if any(opening) else "none"

    async def _admit(self, host: str, port: int) -> bool:
        env, host = self._env, canonical_host(host)
        address = f"{host}:{port}"
        try:
            verdict = self._verdict(self._policy(), host, port)
            if verdict.decision == "ask":
                async with self._one_question:
                    if address not in self._answered:
                        self._answered[address] = await self._ask(host, port)
                verdict = self._answered[address]
            call = env.identity | {"call_id": self._action.call_id}
            what = {"host": host, "port": port, "purpose": "command"}
            self._audit.write("connection", call | what | verdict.audit_fields(), env.mask)
        except HostError as error:
            verdict = PolicyVerdict("deny", str(error))
        if verdict.decision == "allow":
            return True
        if address not in self.refusals and len(self.refusals) < _MAX_REFUSALS:
            self.refusals[address] = verdict.reason
            env.note_denial(self._question(address), verdict.reason, unattended=verdict.unattended)
        return False

    def _policy(self) -> EffectivePolicy:
        return self._authorizer.policy_for(self._env.context)

    def _verdict(self, policy: EffectivePolicy, host: str, port: int) -> PolicyVerdict:
        unlisted = PolicyVerdict("ask", f"It connects to {host}:{port}, which no rule allows.")
        default = PolicyVerdict("allow") if self._open_by_default else unlisted
        return host_verdict(policy, host, port) or default

    async def _ask(self, host: str, port: int) -> PolicyVerdict:
        env, policy, address = self._env, self._policy(), f"{host}:{port}"
        verdict = self._verdict(policy, host, port)
        if verdict.decision != "ask":  # an answer was saved meanwhile
            return verdict
        if env.context.approval_policy == "never":
            return verdict.unasked()
        rules = answers.for_host(address)
        if self._verdict(policy.with_answers(rules), host, port).decision != "allow":
            rules = []
        ask = partial(self._authorizer.ask, env, policy, self._question(address), verdict, rules)
        # The command may outlive its turn, but the question may not.
        return await (ask() if env.scope.closing else env.scope.call(ask))

    def _question(self, address: str) -> dict[str, object]:
        return {**shown(self._action), "host": address}
