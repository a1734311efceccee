"""What a connection or a request needs to be allowed, and how that becomes one question. Pure."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Self

from runtime_bridge import Decision

from ..policy import answers
from ..policy.ecosystems import asked_together
from ..policy.layers import EffectivePolicy
from ..policy.patterns import host_matches, split_host
from ..policy.requests import Request, request_rules, request_verdict, secret_verdict
from ..policy.schema import Rule
from ..policy.verdicts import PolicyVerdict, host_verdict
from .call_environment import PolicyContext
from .request_kinds import PUSH
from .stand_ins import Secret

_ALLOW = PolicyVerdict("allow")


@dataclass(frozen=True, slots=True)
class Need:
    """One thing to be allowed: a host, the use of a secret, or a request."""

    keys: Sequence[str]
    """Its name, and the names of other needs that an answer to it settles for the call."""
    verdict: PolicyVerdict
    rules: Sequence[Rule] = ()
    """What a lasting answer would save."""
    _: KW_ONLY
    secret: Secret | None = None
    request: Request | None = None
    optional: bool = False
    """Whether the request goes ahead without it."""


@dataclass(frozen=True, slots=True)
class NetworkRules:
    """The policy, with the defaults that apply to one call's traffic. Hosts are canonical."""

    policy: EffectivePolicy
    listed_hosts: Sequence[str]
    """Patterns for the hosts that need no rule."""
    other_hosts: Decision

    @classmethod
    def of(
        cls, policy: EffectivePolicy, context: PolicyContext, more_hosts: Sequence[str] = ()
    ) -> Self:
        """With the defaults that a session's settings give."""
        settings = context.config.sandbox_workspace_write
        if context.limits.mode != "workspace-write":
            return cls(policy, more_hosts, settings.other_hosts)
        others: Decision = "allow" if settings.is_open else settings.other_hosts
        return cls(policy, [*settings.allowed_hosts, *more_hosts], others)

    def on_host(self, host: str, port: int) -> PolicyVerdict:
        """The verdict on a host as a whole, without the rules on its requests."""
        if verdict := host_verdict(self.policy, host, port):
            return verdict
        listed = any(host_matches(each.lower(), host, port) for each in self.listed_hosts)
        if listed or self.other_hosts == "allow":
            return _ALLOW
        reason = f"It connects to {host}:{port}, which no rule allows."
        return PolicyVerdict(self.other_hosts, reason)

    def only_by_request(self, host: str, port: int) -> bool:
        """Whether written rules allow some requests to a host that is not allowed as a whole."""
        rules = (cited.rule for cited in request_rules(self.policy, host, port))
        if not any(rule.decision == "allow" and not rule.saved for rule in rules):
            return False
        return not (host_verdict(self.policy, host, port) or _allows(self.on_host(host, port)))

    def for_connection(self, host: str, port: int) -> Need:
        """The need of a connection that the proxy does not read."""
        need, rules = self._for_host(host, port), request_rules(self.policy, host, port)
        restricting = next((cited for cited in rules if cited.rule.decision != "allow"), None)
        if restricting and need.verdict.decision != "deny":
            reason = "Its requests have rules, and hostd cannot read this connection as HTTP."
            return replace(need, verdict=PolicyVerdict("deny", reason, restricting))
        return need

    def for_request(
        self, request: Request, secrets: Sequence[Secret], *, anonymous: bool
    ) -> list[Need]:
        """The needs of a request. If `anonymous`, a read can do without its secrets."""
        optional = anonymous and request.reads
        on_secrets = [self._for_secret(each, request, optional=optional) for each in secrets]
        on_host = self._for_host(request.host, request.port)
        # There, an answer must not open the rest of the host.
        only_by_request = self.only_by_request(request.host, request.port)
        on_request = self._for_request(request, secrets, only_by_request=only_by_request)
        return [*([] if only_by_request else [on_host]), *on_secrets, *filter(None, [on_request])]

    def _for_host(self, host: str, port: int) -> Need:
        address, verdict = f"{host}:{port}", self.on_host(host, port)
        if not verdict.asks:
            return Need([address], verdict)
        # A host that a rule names is asked about by itself.
        package_hosts = [] if verdict.rule else asked_together(host, port)
        others = [
            each
            for each in package_hosts
            if each != address and not host_verdict(self.policy, *split_host(each))
        ]
        if others:
            names = ", ".join(split_host(each)[0] for each in others)
            also = f"The answer also covers the package hosts {names}."
            verdict = replace(verdict, reason=f"{verdict.reason} {also}")
        rules = answers.for_hosts([address, *others])
        after = host_verdict(self.policy.with_answers(rules), host, port)
        return Need([address, *others], verdict, rules if _allows(after) else ())

    def _for_secret(self, secret: Secret, request: Request, *, optional: bool) -> Need:
        offer = PolicyVerdict("ask", f"It would use {secret.offer} at {request.host}.")
        verdict = secret_verdict(self.policy, secret.name) or (offer if secret.offer else _ALLOW)
        rules = answers.for_secret(secret.name) if verdict.asks else []
        if rules and not _allows(secret_verdict(self.policy.with_answers(rules), secret.name)):
            rules = []
        return Need([f"secret {secret.name}"], verdict, rules, secret=secret, optional=optional)

    def _for_request(
        self, request: Request, secrets: Sequence[Secret], *, only_by_request: bool
    ) -> Need | None:
        names = " and ".join(dict.fromkeys(secret.name for secret in secrets))
        sends = f"{request.host}: {request}" + (f", with {names}." if names else ".")
        verdict = request_verdict(self.policy, request)
        if verdict and verdict.asks:
            verdict = replace(verdict, reason=f"{verdict.reason} It sends to {sends}")
        elif not verdict and only_by_request:
            verdict = PolicyVerdict(self.other_hosts, f"No rule allows this request to {sends}")
        elif not verdict and secrets and not request.reads:
            verdict = PolicyVerdict("ask", f"It can change something at {sends}")
        if not verdict:
            return None
        rules = answers.for_request(request) if verdict.asks else []
        if rules and not _allows(request_verdict(self.policy.with_answers(rules), request)):
            rules = []
        return Need([f"{request.host}:{request.port} {request}"], verdict, rules, request=request)


def as_one_question(needs: Sequence[Need]) -> Need | None:
    """The needs that ask, joined. None if none does, or if no answer could allow the rest."""
    asking = [need for need in needs if need.verdict.asks]
    if not asking or any(n.verdict.decision == "deny" and not n.optional for n in needs):
        return None
    cited = next((need.verdict.rule for need in asking if need.verdict.rule), None)
    verdict = PolicyVerdict("ask", " ".join(need.verdict.reason for need in asking), cited)
    rules = [rule for need in asking for rule in need.rules]
    return Need((), verdict, rules if all(need.rules for need in asking) else ())


def settled_by(answer: PolicyVerdict, asked: Sequence[Need]) -> list[str]:
    """The keys for which an answer holds during the rest of the call."""
    if answer.decision == "allow":  # it is for one request, but a push takes several
        needs = [n for n in asked if not n.request or n.request.path.endswith(f"/{PUSH}")]
    else:  # a no to a request says nothing about its host or its secret
        needs = [need for need in asked if need.request] or list(asked)
    return [key for need in needs for key in need.keys]


def _allows(verdict: PolicyVerdict | None) -> bool:
    return verdict is not None and verdict.decision == "allow"
