"""Decides where one call's sandboxed commands may connect, and which requests they may send."""

from collections.abc import Callable, Mapping, MutableSequence, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NoReturn

import anyio

from runtime_bridge import (
    Action,
    Forwarding,
    GuardedNetwork,
    HostError,
    HttpRequest,
    Network,
    Process,
    RuntimeBridge,
    proxy_for,
)

from ..audit.trail import AuditTrail
from ..policy import admin_limits, answers
from ..policy.layers import EffectivePolicy
from ..policy.patterns import canonical_host, host_matches, is_loopback, split_host
from ..policy.requests import MAX_PATH, Request, request_rules, without_dots
from ..policy.verdicts import PolicyVerdict, strictest
from . import logins, overrides, request_kinds, ssh, stand_ins, user_programs
from .authorizer import Authorizer, Denied
from .call_environment import CallEnvironment, shown
from .network_needs import Need, NetworkRules, as_one_question, settled_by
from .session_secrets import Provision, SessionSecrets, hide
from .stand_ins import Login, Secret

_MAX_REFUSALS = 20

_FindNeeds = Callable[[], list[Need]]


@dataclass(frozen=True, slots=True)
class _Outcome:
    """The verdict on a connection or request, and the secrets that it may use."""

    verdict: PolicyVerdict
    secrets: Sequence[Secret] = ()


class Egress:
    """Answers the egress proxy's questions for one call, and audits each answer.

    `model_hosts` is given for a harness, which is always held to the proxy. They serve its model:
    they need no rule, and model requests are reads.
    """

    def __init__(
        self,
        authorizer: Authorizer,
        audit: AuditTrail,
        secrets: SessionSecrets,
        env: CallEnvironment,
        action: Action,
        model_hosts: Sequence[str] | None = None,
    ) -> None:
        self._refused: set[str] = set()
        self._notes: MutableSequence[str] = []
        self._authorizer = authorizer
        self._audit = audit
        self._secrets = secrets
        self._env = env
        self._action = action
        self._model_hosts = model_hosts or ()
        self._purpose = "command" if model_hosts is None else "harness"
        self._answered: dict[str, PolicyVerdict] = {}
        self._fetched: dict[str, Login | None] = {}
        """By stand-in, what the program that keeps a secret has said."""
        self._contacted: set[str] = set()
        self._waited = 0.0
        self._asking_since: float | None = None
        self._one_question = anyio.Lock()
        self._one_fetch = anyio.Lock()

    def network(self) -> Network:
        """What the sandbox is given: all of the network, or a proxy that asks this object."""
        policy, given, context = self._policy(), self._provision, self._env.context
        has_ssh = ssh.is_set_up(context)
        # A connection to this machine ignores the proxy's variables, so it has to be led there.
        local = any(secret.is_for_loopback for secret in given.secrets)
        direct = self._is_unrestricted(policy) and not local
        if direct and not (given.secrets or has_ssh):
            return "open"
        ruled = [cited.rule.host or "" for cited in policy.rules if cited.rule.on_requests]
        ends_tls = bool(given.secrets or ruled)
        trusted, trusted_inside = user_programs.certificates(context) if ends_tls else ([], [])
        return GuardedNetwork(
            admit=self._admit,
            inspects=self._inspects,
            review=self._review,
            note_unusable=self._note_unusable,
            open_ssh=self._open_ssh if has_ssh else None,
            ends_tls=ends_tls,
            inspects_loopback=local or any(is_loopback(split_host(each)[0]) for each in ruled),
            trusted=trusted,
            trusted_inside=trusted_inside,
            direct=direct,
            variables=given.variables,
            files=given.files,
        )

    def take_notes(self) -> list[str]:
        """What to tell the model about refused connections. Later ones go to a later call."""
        notes, self._notes = list(self._notes), self._env.session.notes
        return notes

    def seconds_waited(self) -> float:
        """How long its questions have waited for an answer, with the one that is open."""
        since = self._asking_since
        return self._waited + (0 if since is None else anyio.current_time() - since)

    @cached_property
    def _provision(self) -> Provision:
        policy, env = self._policy(), self._env
        given = self._secrets.provision(env, policy)
        # The proxy cannot pass through every kind of proxy, as a command by itself could.
        upstream = proxy_for("https", "any.invalid", None, env.context.env) or "http:"
        if upstream.startswith("http:") or not self._is_unrestricted(policy):
            logins.add_found(given, env, policy, self._secrets.stand_ins(env.session))
        return given

    def _policy(self) -> EffectivePolicy:
        return self._authorizer.policy_for(self._env.context)

    def _rules(self) -> NetworkRules:
        return NetworkRules.of(self._policy(), self._env.context, self._model_hosts)

    def _is_unrestricted(self, policy: EffectivePolicy) -> bool:
        restricting = any(c.rule.host and c.rule.decision != "allow" for c in policy.rules)
        restricted = restricting or policy.error or admin_limits.restricts_hosts(policy)
        is_open = self._rules().other_hosts == "allow"
        return is_open and not restricted and self._purpose == "command"

    def _bound_to(self, host: str, port: int) -> list[Secret]:
        """A secret stays usable only while the policy binds it, also in a command that runs on."""
        current = self._secrets.provision(self._env, self._policy()).secrets
        found = (secret for secret in self._provision.secrets if secret.offer)
        return [secret for secret in (*current, *found) if secret.is_for(host, port)]

    # What the proxy asks

    async def _admit(self, host: str, port: int) -> bool:
        host = canonical_host(host)
        address = f"{host}:{port}"
        try:
            outcome = await self._settle(
                lambda: [self._rules().for_connection(host, port)], {"host": address}
            )
            verdict = outcome.verdict
            self._record("connection", host, port, verdict, purpose=self._purpose)
        except HostError as error:
            verdict = PolicyVerdict("deny", str(error))
        if verdict.decision != "allow":
            self._note_refusal(f"The connection to {address}", {"host": address}, verdict)
        return verdict.decision == "allow"

    async def _inspects(self, host: str, port: int) -> bool:
        host, rules = canonical_host(host), self._rules()
        if rules.on_host(host, port).decision == "deny" and not rules.only_by_request(host, port):
            return False
        return bool(self._bound_to(host, port)) or any(request_rules(rules.policy, host, port))

    async def _review(self, http: HttpRequest) -> Forwarding:
        path, mark, query = http.target.partition("?")
        if len(path) > MAX_PATH or "#" in http.target:
            raise Denied(f"A path may have {MAX_PATH:,} characters, and no fragment.")
        host, port = canonical_host(http.host), http.port
        to_a_model = any(host_matches(pattern, host, port) for pattern in self._hosts_of_models)
        request = await request_kinds.described(http, to_a_model=to_a_model)
        sent = {"method": http.method, "path": without_dots(path), "protocol": "http"}
        sent["protocol"] += "s" if http.tls else ""
        by_name, refuse = request_kinds.headers_of(http), partial(self._refuse, request, sent)
        if name := overrides.path_header(by_name):
            refuse(f"The header {name} can make a server use another path. Send it without.")
        bound = self._bound_to(host, port)
        carried = [secret for secret in bound if any(map(secret.is_in, http.headers))]
        wanted = carried or [each for each in bound if self._will_be_sent(each, request)]
        # Another spelling of a loopback address could be sent to the user's upstream proxy.
        if not (http.tls or (is_loopback(host) and host.strip("[]") == http.host)):
            reason = "hostd sends no secret over plain HTTP to another machine."
            for secret in carried:
                self._note(f"The use of {secret.name}", PolicyVerdict("deny", reason))
            wanted = []
        # A credential helper may contact the host, so it does not run before that is allowed.
        if self._rules().on_host(host, port).decision == "allow":
            wanted = [each for each in wanted if await self._login(each)]
        used = await self._authorize(request, wanted, carried, sent)
        known = [(each, login) for each in bound if (login := self._known_login(each))]
        headers, with_secrets = [], []
        for header in http.headers:
            swap = next((pair for pair in known if pair[0] in used and pair[0].is_in(header)), None)
            if swap:
                headers.append(stand_ins.swapped(header, *swap))
                with_secrets.append(headers[-1])
            elif not any(secret.is_in(header) for secret in carried):  # else it goes anonymously
                headers.append(header)
        return Forwarding(
            without_dots(path) + mark + query,
            headers,
            has_secret=bool(used),
            replacements=stand_ins.replacements(known, with_secrets),
            check_body=overrides.BodyCheck(by_name, refuse) if request.body_unread else None,
        )

    def _note_unusable(self, host: str, port: int) -> None:
        host = canonical_host(host)
        names = sorted({secret.name for secret in self._bound_to(host, port)})
        causes = [f'deny the secret with a rule (secret = "{name}")' for name in names]
        if any(request_rules(self._policy(), host, port)):
            causes.append("remove the rules on this host's requests")
        self._tell(
            f"TLS at {host}:{port}",
            f"[A program sent no HTTP/1.1 request on its connection to {host}:{port}. If it"
            " failed, the sandbox is the likely cause: its proxy reads this host's requests, with"
            " a certificate of its own (in $SSL_CERT_FILE), and without HTTP/2. For a program that"
            " pins certificates or needs HTTP/2, run it with escalate=true, or the user can"
            f" {' and '.join(causes)}.]",
        )

    async def _open_ssh(self, bridge: RuntimeBridge, arguments: Sequence[str]) -> Process:
        context = self._env.context
        transfer = await ssh.Transfer.parse(bridge, context, arguments)
        request, secrets = transfer.request, [transfer.secret]
        sent = {"method": "POST", "path": request.path, "protocol": "ssh"}
        await self._authorize(request, secrets, secrets, sent, anonymous=False)
        return await transfer.start(bridge, context)

    # Secrets

    @cached_property
    def _hosts_of_models(self) -> list[str]:
        return [*self._model_hosts, *logins.provider_hosts(self._env)]

    def _will_be_sent(self, secret: Secret, request: Request) -> bool:
        """Whether git will repeat a request with a secret, and one question can cover both."""
        if not request.path.startswith(tuple(secret.repositories)):
            return False
        return not request.reads or self._rules().on_host(request.host, request.port).asks

    async def _login(self, secret: Secret) -> Login | None:
        if callable(secret.login):
            async with self._one_fetch:
                if secret.stand_in not in self._fetched:
                    self._fetched[secret.stand_in] = await secret.login()
        login = self._known_login(secret)
        if login and not login.token.isprintable():
            raise Denied(f"{secret.name} has a line break or control character in it.")
        if login and login.token:
            hide(self._env.session, secret.name, login)
        return login

    def _known_login(self, secret: Secret) -> Login | None:
        return self._fetched.get(secret.stand_in) if callable(secret.login) else secret.login

    # Deciding

    async def _authorize(
        self,
        request: Request,
        secrets: Sequence[Secret],
        carried: Sequence[Secret],
        sent: Mapping[str, str],
        *,
        anonymous: bool = True,
    ) -> list[Secret]:
        """Decide on a request and audit it. Return the secrets to swap in, or raise `Denied`."""
        host, port = request.host, request.port
        address = f"{host}:{port}"
        subject = {"host": address, "request": str(request)}

        def needs() -> list[Need]:
            return self._rules().for_request(request, secrets, anonymous=anonymous)

        outcome = await self._settle(needs, subject)
        verdict, allowed = outcome.verdict, outcome.verdict.decision == "allow"
        used = [each for each in outcome.secrets if each in carried and await self._login(each)]
        if allowed and address not in self._contacted:
            self._record("connection", host, port, verdict, purpose=self._purpose, inspected=True)
            self._contacted.add(address)
        names = sorted({each.name for each in used})
        effect = "read" if request.reads or request.announces else "change"
        details = {**sent, "operations": request.operations, "effect": effect, "secrets": names}
        if allowed:
            self._record("request", host, port, verdict, **details)
            if used and effect == "change":
                await self._audit.log.sync()
            return used
        wanted = sorted({each.name for each in secrets})
        self._record("request", host, port, verdict, **details, secrets_withheld=wanted)
        self._note_refusal(f"{request} at {address}", subject, verdict)
        raise Denied(self._env.mask(verdict.reason))

    def _refuse(self, request: Request, sent: Mapping[str, str], reason: str) -> NoReturn:
        """Deny a request that the rules cannot judge, and audit that."""
        verdict, address = PolicyVerdict("deny", reason), f"{request.host}:{request.port}"
        self._record("request", request.host, request.port, verdict, **sent, effect="change")
        subject = {"host": address, "request": str(request)}
        self._note_refusal(f"{request} at {address}", subject, verdict)
        raise Denied(reason)

    async def _settle(self, find: _FindNeeds, subject: Mapping[str, object]) -> _Outcome:
        """Get a verdict on each need. All that asks is asked together, once."""
        needs = self._with_answers(find())
        if as_one_question(needs):
            async with self._one_question:
                needs = self._with_answers(find())  # an answer may have come meanwhile
                if question := as_one_question(needs):
                    needs = await self._ask(needs, question, find, subject)
        required = (need.verdict for need in needs if not need.optional)
        if (worst := strictest(required)) and worst.decision != "allow":
            return _Outcome(replace(worst, decision="deny"))
        for need in needs:
            if need.secret and need.verdict.decision != "allow":
                self._note(f"The use of {need.secret.name}", need.verdict)  # the request goes on
        granted = [need for need in needs if need.verdict.decision == "allow"]
        # The record names an answer before a rule, and the last need, which is the narrowest.
        verdicts = (need.verdict for need in reversed(granted))
        verdict = max(verdicts, key=lambda each: (bool(each.answer), bool(each.rule)))
        return _Outcome(verdict, [need.secret for need in granted if need.secret])

    async def _ask(
        self, needs: list[Need], question: Need, find: _FindNeeds, subject: Mapping[str, object]
    ) -> list[Need]:
        asking = [need for need in needs if need.verdict.asks]
        names = sorted({need.secret.name for need in needs if need.secret})
        details = {**shown(self._action), **subject, **({"secrets": names} if names else {})}
        ask = partial(self._authorizer.ask_midway, self._env, details)
        self._asking_since = anyio.current_time()
        try:
            verdict = await ask(question.verdict, question.rules)
        except anyio.get_cancelled_exc_class():  # or the model would not learn why it failed
            reason = f"{question.verdict.reason} The user was asked, and had not answered yet."
            self._note("A connection", replace(question.verdict, reason=reason))
            raise
        finally:
            self._waited, self._asking_since = self.seconds_waited(), None
        if verdict.unattended and question.rules:
            advice = f"The user can add to policy.toml: {answers.as_toml(question.rules)}."
            verdict = replace(verdict, reason=f"{verdict.reason} {advice}")
        if not verdict.unattended:  # somebody may be there next time
            self._answered |= dict.fromkeys(settled_by(verdict, asking), verdict)
        # An approval can take hours, and a rule may deny it by now.
        asked = {need.keys[0] for need in asking}
        return [
            replace(need, verdict=verdict)
            if need.keys[0] in asked and need.verdict.decision != "deny"
            else need
            for need in self._with_answers(find())
        ]

    def _with_answers(self, needs: list[Need]) -> list[Need]:
        return [
            replace(need, verdict=self._answered.get(need.keys[0], need.verdict))
            if need.verdict.asks
            else need
            for need in needs
        ]

    def _record(
        self, kind: str, host: str, port: int, verdict: PolicyVerdict, **details: object
    ) -> None:
        env = self._env
        what: dict[str, object] = {"call_id": self._action.call_id, "runtime": env.runtime}
        what |= {"host": host, "port": port, **details}
        self._audit.write(kind, env.identity | what | verdict.audit_fields(), env.mask)

    def _note_refusal(
        self, what: str, subject: Mapping[str, object], verdict: PolicyVerdict
    ) -> None:
        """Tell the model, and add it to the turn's result."""
        if self._note(what, verdict):
            mask = self._env.mask
            call = {**shown(self._action), **mask.within(subject)}
            self._env.note_denial(call, mask(verdict.reason), unattended=verdict.unattended)

    def _note(self, what: str, verdict: PolicyVerdict) -> bool:
        """Tell the model of a denial. Return False if it has been told enough."""
        return self._tell(what, f"[{what} was denied: {verdict.reason}]")

    def _tell(self, what: str, note: str) -> bool:
        if is_new := what not in self._refused and len(self._refused) < _MAX_REFUSALS:
            self._refused.add(what)
            self._notes.append(note)
        return is_new
