"""Decides, host by host, where one call's sandboxed commands may connect."""

from functools import partial

import anyio

from runtime_bridge import Action, HostError, Network

from ..policy import admin_limits, answers
from ..policy.layers import Rulebook
from ..policy.patterns import canonical_host
from ..policy.verdicts import Ruling, host_ruling
from .approvals import Answer
from .authorizer import Judge, grounds_of
from .call_environment import Terms


class Egress:
    def __init__(
        self, judge: Judge, terms: Terms, action: Action, *, open_by_default: bool
    ) -> None:
        self.refusals: dict[str, str] = {}
        self._judge = judge
        self._terms = terms
        self._action = action
        self._open_by_default = open_by_default
        self._answered: dict[str, tuple[Ruling, Answer | None]] = {}
        self._one_question = anyio.Lock(fast_acquire=True)

    def network(self, book: Rulebook) -> Network:
        rules = [cited for cited in book.rules if cited.rule.host]
        if self._open_by_default:
            held = admin_limits.hosts_are_pinned(book) or any(
                c.rule.decision != "allow" for c in rules
            )
            return self._admit if held else "open"
        opening = (
            cited.rule.decision == "allow"
            or (cited.rule.decision == "ask" and cited.author != "project")
            for cited in rules
        )
        return self._admit if any(opening) else "none"

    async def _admit(self, host: str, port: int) -> bool:
        terms, host = self._terms, canonical_host(host)
        address = f"{host}:{port}"
        try:
            ruling, answer = self._ruling(self._judge.book(terms.standing), host, port), None
            if ruling.decision == "ask":
                async with self._one_question:
                    if address not in self._answered:
                        self._answered[address] = await self._ask(host, port)
                ruling, answer = self._answered[address]
            what = {"host": host, "port": port, "purpose": "command"}
            call = terms.identity | {"call_id": self._action.call_id}
            self._judge.audit.write(
                "connection", call | what | grounds_of(ruling, answer), terms.mask
            )
        except HostError as error:
            ruling = Ruling("deny", str(error))
        if ruling.decision != "allow" and address not in self.refusals and len(self.refusals) < 20:
            self.refusals[address] = ruling.reason
            terms.denied.append(self._shown(address) | {"reason": ruling.reason})
        return ruling.decision == "allow"

    def _ruling(self, book: Rulebook, host: str, port: int) -> Ruling:
        unlisted = Ruling("ask", f"It connects to {host}:{port}, which no rule allows.")
        default = Ruling("allow") if self._open_by_default else unlisted
        return host_ruling(book, host, port) or default

    async def _ask(self, host: str, port: int) -> tuple[Ruling, Answer | None]:
        book, address = self._judge.book(self._terms.standing), f"{host}:{port}"
        ruling = self._ruling(book, host, port)
        if ruling.decision != "ask":  # an answer was saved meanwhile
            return ruling, None
        if self._terms.approval_policy == "never":
            return ruling.unasked(), None
        rules = answers.for_host(address)
        if self._ruling(book.with_answers(rules), host, port).decision != "allow":
            rules = []
        ask = partial(self._judge.ask, self._terms, book, self._shown(address), ruling, rules)
        scope = self._terms.scope  # the command may outlive its turn, but the question may not
        return await (ask() if scope.closing else scope.call(ask))

    def _shown(self, address: str) -> dict[str, object]:
        return self._terms.shown(self._action) | {"host": address}
