"""Decides, host by host, where one call's sandboxed commands may connect."""

from collections.abc import MutableSequence
from dataclasses import replace

import anyio

from runtime_bridge import Action, HostError, Network

from ..audit.trail import AuditTrail
from ..policy import admin_limits, answers
from ..policy.ecosystems import asked_together
from ..policy.layers import EffectivePolicy
from ..policy.patterns import canonical_host, host_matches, split_host
from ..policy.verdicts import PolicyVerdict, host_verdict
from .authorizer import Authorizer
from .call_environment import CallEnvironment, shown

_MAX_REFUSALS = 20
_HOW_TO_ALLOW = ' The user can add a rule to policy.toml: host = "{}", decision = "allow".'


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
        self._refused: set[str] = set()
        self._notes: MutableSequence[str] = []
        self._authorizer = authorizer
        self._audit = audit
        self._env = env
        self._action = action
        self._open_by_default = open_by_default
        self._answered: dict[str, PolicyVerdict] = {}
        self._one_question = anyio.Lock()

    def network(self) -> Network:
        """What the sandbox is given: all of the network, or a proxy that asks this object."""
        if not self._open_by_default:
            return self._admit
        policy = self._policy()
        restricting = any(c.rule.host and c.rule.decision != "allow" for c in policy.rules)
        restricted = restricting or policy.error or admin_limits.restricts_hosts(policy)
        return self._admit if restricted else "open"

    def take_notes(self) -> list[str]:
        """What to tell the model about refused connections. Later ones go to a later call."""
        notes, self._notes = list(self._notes), self._env.session.notes
        return notes

    async def _admit(self, host: str, port: int) -> bool:
        env, host = self._env, canonical_host(host)
        address = f"{host}:{port}"
        try:
            verdict = self._verdict(self._policy(), host, port)
            if verdict.decision == "ask":
                async with self._one_question:
                    verdict = self._answered.get(address) or await self._ask(host, port)
            call = env.identity | {"call_id": self._action.call_id}
            what = {"host": host, "port": port, "purpose": "command"}
            self._audit.write("connection", call | what | verdict.audit_fields(), env.mask)
        except HostError as error:
            verdict = PolicyVerdict("deny", str(error))
        if verdict.decision == "allow":
            return True
        if address not in self._refused and len(self._refused) < _MAX_REFUSALS:
            self._refused.add(address)
            advice = _HOW_TO_ALLOW.format(host) if verdict.unattended else ""
            self._notes.append(
                f"[The connection to {address} was denied: {verdict.reason}{advice}]"
            )
            env.note_denial(self._question(address), verdict.reason, unattended=verdict.unattended)
        return False

    def _policy(self) -> EffectivePolicy:
        return self._authorizer.policy_for(self._env.context)

    def _verdict(self, policy: EffectivePolicy, host: str, port: int) -> PolicyVerdict:
        settings = self._env.context.config.sandbox_workspace_write
        reason = f"It connects to {host}:{port}, which no rule allows."
        listed = self._env.limits.mode == "workspace-write" and any(
            host_matches(pattern.lower(), host, port) for pattern in settings.allowed_hosts
        )
        unlisted = PolicyVerdict(settings.other_hosts, reason)
        default = PolicyVerdict("allow") if self._open_by_default or listed else unlisted
        return host_verdict(policy, host, port) or default

    async def _ask(self, host: str, port: int) -> PolicyVerdict:
        env, policy, address = self._env, self._policy(), f"{host}:{port}"
        verdict = self._verdict(policy, host, port)
        if verdict.decision != "ask":  # an answer was saved meanwhile
            return verdict
        # A host that a rule names is asked about by itself.
        together = [
            each
            for each in ([address] if verdict.rule else asked_together(host, port))
            if each == address or not host_verdict(policy, *split_host(each))
        ]
        if others := [split_host(each)[0] for each in together if each != address]:
            also = f"The answer also covers the package hosts {', '.join(others)}."
            verdict = replace(verdict, reason=f"{verdict.reason} {also}")
        rules = answers.for_hosts(together)
        if self._verdict(policy.with_answers(rules), host, port).decision != "allow":
            rules = []
        verdict = await self._authorizer.ask_midway(env, self._question(address), verdict, rules)
        if not verdict.unattended:  # somebody may be there next time
            self._answered |= dict.fromkeys(together, verdict)
        return verdict

    def _question(self, address: str) -> dict[str, object]:
        return {**shown(self._action), "host": address}
