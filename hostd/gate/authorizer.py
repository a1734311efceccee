"""Takes an action from the verdict of the rules, through any approval, to its audit record."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NoReturn, TypeVar

import anyio

from runtime_bridge import Action, Effects, Event, HostError
from runtime_bridge.kernel import Registry, stamp

from ..audit.trail import AuditTrail
from ..hooks import HookResult, call_hooks
from ..offload import in_process
from ..policy import admin_limits, shell
from ..policy.answers import described
from ..policy.layers import EffectivePolicy, Forbidden
from ..policy.patterns import split_host
from ..policy.schema import Rule
from ..policy.store import PolicyStore, digest_of
from ..policy.verdicts import PolicyVerdict
from .approvals import ALLOWING, ApprovalQueue
from .call_environment import CallEnvironment, PolicyContext, shown
from .decide import Facts, decide, rules_to_save
from .git_watch import GitWatch
from .lookup import for_planning
from .sandboxing import Sandboxing

T = TypeVar("T")

_FEW_PATHS = 200


class Denied(HostError):
    """The gate refused an action."""

    kind = "denied"


class Authorizer:
    """Decides whether an action may go ahead, asks a person if need be, and audits the result.

    It does the I/O around the pure `decide`, and keeps nothing about a call.
    """

    def __init__(
        self,
        registry: Registry,
        policies: PolicyStore,
        approvals: ApprovalQueue,
        audit: AuditTrail,
        git_watch: GitWatch,
        sandboxing: Sandboxing,
        plugin_is_active: Callable[[str], bool],
    ) -> None:
        self._registry = registry
        self._large_actions = anyio.CapacityLimiter(4)
        self._policies = policies
        self._approvals = approvals
        self._audit = audit
        self._git_watch = git_watch
        self._sandboxing = sandboxing
        self._plugin_is_active = plugin_is_active

    def policy_for(self, context: PolicyContext) -> EffectivePolicy:
        """The policy in force now. A root session's saved answers hold for its sub-agents too."""
        return self._policies.effective(
            context.project, context.agents, *context.lineage[:1], configured=context.config.rules
        )

    def ensure_operable(self, policy: EffectivePolicy) -> None:
        """Raise `Forbidden` if a policy file is broken, or a required plugin is not active."""
        policy.ensure_readable()
        admin_limits.ensure_plugins(policy, self._plugin_is_active)

    async def evaluate(
        self,
        context: PolicyContext,
        action: Action,
        policy: EffectivePolicy,
        mask: Callable[[str], str],
        *,
        own_sandbox: bool = False,
    ) -> tuple[Facts, PolicyVerdict]:
        """Gather the facts and decide. Nobody is asked, and nothing is recorded."""
        facts = Facts(context, action.tool, action.effects)
        if context.mode:
            facts = replace(facts, for_planning=for_planning(self._registry, context, action.tool))
        try:
            self.ensure_operable(policy)
            if action.effects.kind == "command" and context.limits.mode != "danger-full-access":
                backend = await self._sandboxing.backend()
                admin_limits.admit_backend(policy, backend)
                facts = replace(facts, sandbox_usable=own_sandbox or backend is not None)
            admin_limits.admit_choice(policy, "sandbox_modes", context.limits.mode)
        except Forbidden as error:
            return facts, PolicyVerdict("deny", str(error))
        results = await call_hooks(
            self._registry, "hostd_verdict", mask, context.lineage, action=action
        )
        facts = replace(facts, plugin_verdicts=[_as_verdict(result) for result in results])
        verdict = await self._apply(decide, facts, policy)
        runs_outside = verdict.unsandboxed and action.effects.kind == "command"
        if runs_outside and (changes := self._git_watch.changes(context)):
            by_agents = [path for path, by_an_agent in changes.items() if by_an_agent]
            facts = replace(facts, changed=list(changes), changed_by_agents=by_agents)
            verdict = await self._apply(decide, facts, policy)
        return facts, verdict

    async def authorize(
        self, env: CallEnvironment, action: Action, *, own_sandbox: bool = False
    ) -> PolicyVerdict | None:
        """Return the verdict that allows an action, or raise `Denied`. Both are audited.

        None means that a file changed while the approval waited, so the caller must try again.
        """
        context = env.context
        policy = self.policy_for(context)
        facts, verdict = await self.evaluate(
            context, action, policy, env.mask, own_sandbox=own_sandbox
        )
        if placeholder := env.mask.written_by(action.effects.diff or ""):
            reason = f"It would write {placeholder}, a placeholder for a secret. Keep that line."
            verdict = PolicyVerdict("deny", reason)
        if verdict.decision == "ask":
            before = self._file_states(context, action.effects)
            saving = partial(rules_to_save, outside=verdict.unsandboxed)
            rules = await self._apply(saving, facts, policy)
            question = shown(_with_warning(action, facts.changed))
            verdict = await self.ask(env, policy, question, verdict, rules)
            if verdict.decision == "allow":
                if before != self._file_states(context, action.effects):
                    return None
                if facts.changed:
                    self._git_watch.accept(context)
                if (current := self.policy_for(context)) != policy:  # an approval can take hours
                    _, latest = await self.evaluate(
                        context, action, current, env.mask, own_sandbox=own_sandbox
                    )
                    if latest.decision == "deny":
                        verdict = replace(latest, answer=verdict.answer, by=verdict.by)
        if verdict.decision != "allow":
            self.refuse(env, action, verdict)
        outcome = verdict.audit_fields() | {"outside": verdict.unsandboxed or None}
        self._audit.write("action", env.identity | audit_fields(action) | outcome, env.mask)
        for host, port in map(split_host, action.effects.hosts):
            connection = {"host": host, "port": port, "decision": "allow", "purpose": action.tool}
            self._audit.write("connection", env.identity | connection, env.mask)
        return verdict

    async def ask(
        self,
        env: CallEnvironment,
        policy: EffectivePolicy,
        question: Mapping[str, Any],
        verdict: PolicyVerdict,
        rules: Sequence[Rule],
    ) -> PolicyVerdict:
        """Have a person turn an `ask` into `allow` or `deny`. A lasting answer saves `rules`."""
        if env.approvals == "deny" or env.scope.closing:
            reason = f"{verdict.reason} That needs an approval, and there is nobody to ask."
            return replace(verdict, decision="deny", reason=reason, unattended=True)
        if (saves := described(rules)) != env.mask(saves):  # a rule would store the secret
            rules, saves = (), ""
        grounds = {
            "reason": verdict.reason,
            "rule": verdict.rule and str(verdict.rule),
            "saves": saves,
            "outside": verdict.unsandboxed,
        }
        question = {**question, **{name: value for name, value in grounds.items() if value}}
        resolved = await self._approvals.ask(env, question, policy.approval_timeout)
        verdict = replace(verdict, answer=resolved["decision"], by=resolved["by"])
        if verdict.answer not in ALLOWING:
            refused = f"The user said no. {resolved['reason'] or ''}".strip()
            late = f"Nobody answered within {policy.approval_timeout or 0:g} s."
            return replace(verdict, decision="deny", reason=refused if verdict.by else late)
        if rules and verdict.answer == "allow_session":
            self._policies.save(rules, env.context.lineage[0])
        elif rules and verdict.answer == "allow_always":
            here = {"project": str(env.context.project)}
            self._policies.save([rule.model_copy(update=here) for rule in rules], None)
        return replace(verdict, decision="allow")

    async def ask_midway(
        self,
        env: CallEnvironment,
        question: Mapping[str, Any],
        verdict: PolicyVerdict,
        rules: Sequence[Rule] = (),
    ) -> PolicyVerdict:
        """Ask about what a running call has done or wants. It never waits where nobody looks."""
        if denial := env.context.unasked(verdict):
            return denial
        if not self._approvals.is_followed(env):
            env = replace(env, approvals="deny")
        ask = partial(self.ask, env, self.policy_for(env.context), question, verdict, rules)
        # A command may outlive its turn, but the question may not.
        return await (ask() if env.scope.closing else env.scope.call(ask))

    def withdraw_adopted(self, env: CallEnvironment) -> None:
        """Cancel a turn's approval from before a restart, if its call no longer needs it."""
        self._approvals.withdraw_adopted(env)

    def refuse(
        self, env: CallEnvironment, action: Action, cause: PolicyVerdict | Exception | str
    ) -> NoReturn:
        """Audit the denial of an action, and raise `Denied`."""
        verdict = cause if isinstance(cause, PolicyVerdict) else PolicyVerdict("deny", str(cause))
        record = env.identity | audit_fields(action) | verdict.audit_fields()
        self._audit.write("action", record, env.mask)
        reason = env.mask(verdict.reason)
        env.note_denial(shown(action), reason, unattended=verdict.unattended)
        raise Denied(f"Denied: {reason}")

    async def _apply(
        self, function: Callable[[Facts, EffectivePolicy], T], facts: Facts, policy: EffectivePolicy
    ) -> T:
        """Apply the rules: at once, or in another process if the action is a large one."""
        effects = facts.effects
        few_paths = len(effects.reads) + len(effects.writes) <= _FEW_PATHS
        if few_paths and shell.is_quick(effects.command or ""):
            return function(facts, policy)
        context = replace(facts.context, env=dict(facts.context.env))  # os.environ has no pickle
        async with self._large_actions:
            return await in_process(function, replace(facts, context=context), policy)

    def _file_states(self, context: PolicyContext, effects: Effects) -> object:
        return [stamp(path) for path in effects.writes], self._git_watch.current(context)


def audit_fields(action: Action) -> Event:
    """An action as the audit record describes it."""
    effects = action.effects
    return {
        "call_id": action.call_id,
        "tool": action.tool,
        "command": effects.command,
        "cwd": effects.cwd,
        "writes": effects.writes,
        "diff_sha256": effects.diff and digest_of(effects.diff),
        "note": effects.note,
        "arguments": action.arguments,
    }


def _with_warning(action: Action, changed: Sequence[str]) -> Action:
    if not changed:
        return action
    files = ", ".join(changed[:10]) + (f" and {len(changed) - 10} more" if changed[10:] else "")
    warning = f"Git hooks or config changed, and can run with this command: {files}."
    note = f"{warning} {action.effects.note or ''}".strip()
    return replace(action, effects=replace(action.effects, note=note))


def _as_verdict(result: HookResult) -> PolicyVerdict:
    if result.failure:
        return PolicyVerdict("deny", result.failure)
    reason = result.value.reason or f"{result.owner} decided this, and gave no reason."
    return PolicyVerdict(result.value.decision, reason)
