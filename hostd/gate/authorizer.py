"""Takes an action from the verdict, through any approval, to its audit record."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NoReturn, cast

from runtime_bridge import Action, Effects, Event, HostError, Sandbox
from runtime_bridge.kernel import SERVICES, Entry, Registry, stamp

from ..audit.trail import AuditTrail
from ..hooks import HookResult, call_hooks
from ..policy import admin_limits
from ..policy.answers import described
from ..policy.layers import Forbidden, Rulebook
from ..policy.patterns import split_host
from ..policy.schema import Rule
from ..policy.store import PolicyStore, digest_of
from ..policy.verdicts import Ruling
from .approvals import Answer, Approvals
from .call_environment import Standing, Terms
from .decide import Case, decide, lasting_answer
from .git_watch import Watch


class Denied(HostError):
    kind = "denied"


@dataclass(frozen=True, slots=True)
class Permit:
    outside: bool
    asked: bool
    book: Rulebook


class Judge:
    def __init__(
        self,
        registry: Registry,
        policy: PolicyStore,
        approvals: Approvals,
        audit: AuditTrail,
        watch: Watch,
    ) -> None:
        self.audit = audit
        self.watch = watch
        self.is_active: Callable[[str], bool] = lambda plugin: False
        self._registry = registry
        self._policy = policy
        self._approvals = approvals

    def book(self, standing: Standing) -> Rulebook:
        """Answers for a session are kept with the first of its lineage, and hold for all."""
        return self._policy.book(standing.project, standing.agents, *standing.lineage[:1])

    def ensure_operable(self, book: Rulebook) -> None:
        book.ensure_readable()
        admin_limits.ensure_plugins(book, self.is_active)

    async def sandbox(self) -> Entry[Sandbox] | None:
        entry = await self._registry.find(SERVICES, "sandbox")
        return cast("Entry[Sandbox] | None", entry)

    async def weigh(
        self,
        standing: Standing,
        action: Action,
        book: Rulebook,
        mask: Callable[[str], str],
        *,
        own_sandbox: bool = False,
    ) -> tuple[Case, Ruling]:
        """The verdict, with no question asked and nothing recorded."""
        case = Case(standing, action.tool, action.effects)
        try:
            self.ensure_operable(book)
            if action.effects.kind == "command" and standing.limits.mode != "danger-full-access":
                entry = await self.sandbox()
                backend = (await entry.scope.call(entry.value.status)).backend if entry else None
                admin_limits.admit_backend(book, backend)
                case = replace(case, sandbox_usable=own_sandbox or backend is not None)
            admin_limits.admit_choice(book, "sandbox_modes", standing.limits.mode)
        except Forbidden as error:
            return case, Ruling("deny", str(error))
        results = await call_hooks(self._registry, "hostd_verdict", mask, action=action)
        case = replace(case, spoken=[_as_ruling(result) for result in results])
        ruling = decide(case, book)
        runs_outside = ruling.lifts and action.effects.kind == "command"
        if runs_outside and (changes := self.watch.changes(standing)):
            planted = [path for path, by_an_agent in changes.items() if by_an_agent]
            case = replace(case, changed=list(changes), planted=planted)
            ruling = decide(case, book)
        return case, ruling

    async def permit(
        self, terms: Terms, action: Action, *, own_sandbox: bool = False
    ) -> Permit | None:
        """Raises `Denied`. None means that what was approved changed while the question waited."""
        standing = terms.standing
        book = self.book(standing)
        case, ruling = await self.weigh(standing, action, book, terms.mask, own_sandbox=own_sandbox)
        if mask := terms.mask.written_by(action.effects.diff or ""):
            ruling = Ruling(
                "deny",
                f"It would write {mask}, which only stands for a secret. Leave that line be.",
            )
        answer = None
        if ruling.decision == "ask":
            earlier, before = book, self._state_of(standing, action.effects)
            rules = lasting_answer(case, book, outside=ruling.lifts)
            question = terms.shown(_with_warning(action, case.changed))
            ruling, answer = await self.ask(terms, book, question, ruling, rules)
            if ruling.decision == "allow":
                if before != self._state_of(standing, action.effects):
                    return None
                if case.changed:
                    self.watch.accept(standing)
                if (book := self.book(standing)) != earlier:  # a question can wait for hours
                    _, latest = await self.weigh(
                        standing, action, book, terms.mask, own_sandbox=own_sandbox
                    )
                    ruling = latest if latest.decision == "deny" else ruling
        if ruling.decision != "allow":
            self._deny(terms, action, ruling, answer)
        self._allow(terms, action, ruling, answer)
        return Permit(ruling.lifts, answer is not None, book)

    async def ask(
        self, terms: Terms, book: Rulebook, question: Event, ruling: Ruling, rules: Sequence[Rule]
    ) -> tuple[Ruling, Answer | None]:
        """Turn an `ask` into `allow` or `deny`. A lasting answer saves `rules`."""
        if terms.approvals == "deny" or terms.scope.closing:
            reason = f"{ruling.reason} That needs an approval, and there is nobody to ask."
            return replace(ruling, decision="deny", reason=reason), None
        if (saves := described(rules)) != terms.mask(saves):  # a rule would store the secret
            rules, saves = (), ""
        grounds = {
            "reason": ruling.reason,
            "rule": ruling.rule and str(ruling.rule),
            "saves": saves,
            "outside": ruling.lifts,
        }
        question = question | {name: value for name, value in grounds.items() if value}
        answer = await self._approvals.ask(terms, question, book.approval_timeout)
        if not answer.allows:
            said = f"The user said no. {answer.reason or ''}".strip()
            late = f"Nobody answered within {book.approval_timeout or 0:g} s."
            return replace(ruling, decision="deny", reason=said if answer.by else late), answer
        if rules and answer.decision == "allow_session":
            self._policy.save(rules, terms.standing.lineage[0])
        elif rules and answer.decision == "allow_always":
            here = {"project": str(terms.standing.project)}
            self._policy.save([rule.model_copy(update=here) for rule in rules], None)
        return replace(ruling, decision="allow"), answer

    def refuse(self, terms: Terms, action: Action, cause: Exception | str) -> NoReturn:
        """For an action that does not get as far as a verdict."""
        self._deny(terms, action, Ruling("deny", str(cause)))

    def _deny(
        self, terms: Terms, action: Action, ruling: Ruling, answer: Answer | None = None
    ) -> NoReturn:
        record = terms.identity | audited(action) | grounds_of(ruling, answer)
        self.audit.write("action", record, terms.mask)
        reason = terms.mask(ruling.reason)
        brief = terms.shown(replace(action, effects=replace(action.effects, diff=None)))
        terms.denied.append(brief | {"reason": reason})
        raise Denied(f"Denied: {reason}")

    def _allow(self, terms: Terms, action: Action, ruling: Ruling, answer: Answer | None) -> None:
        outcome = grounds_of(ruling, answer) | {"outside": ruling.lifts or None}
        self.audit.write("action", terms.identity | audited(action) | outcome, terms.mask)
        for host, port in map(split_host, action.effects.hosts):
            connection = {"host": host, "port": port, "decision": "allow", "purpose": action.tool}
            self.audit.write("connection", terms.identity | connection, terms.mask)

    def _state_of(self, standing: Standing, effects: Effects) -> object:
        return [stamp(path) for path in effects.writes], self.watch.current(standing)


def audited(action: Action) -> Event:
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


def grounds_of(ruling: Ruling, answer: Answer | None) -> Event:
    rule = ruling.rule and str(ruling.rule)
    answered = {"answer": answer.decision, "by": answer.by} if answer else {}
    return {"decision": ruling.decision, "reason": ruling.reason, "rule": rule, **answered}


def _with_warning(action: Action, changed: Sequence[str]) -> Action:
    if not changed:
        return action
    files = ", ".join(changed[:10]) + (f" and {len(changed) - 10} more" if changed[10:] else "")
    warning = f"Git hooks or config changed, and can run with this command: {files}."
    note = f"{warning} {action.effects.note or ''}".strip()
    return replace(action, effects=replace(action.effects, note=note))


def _as_ruling(result: HookResult) -> Ruling:
    if result.failure:
        return Ruling("deny", result.failure)
    return Ruling(result.value.decision, result.value.reason or f"{result.owner} says so.")
