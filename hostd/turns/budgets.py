"""What a turn may spend, and an agent in a day: tokens, dollars, steps and wall time."""

from __future__ import annotations

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, replace
from typing import Any

from runtime_bridge import Event, HostError, ModelRoute, Usage

from ..audit.query import Filter
from ..audit.trail import AuditTrail
from ..gate.authorizer import Authorizer
from ..gate.call_environment import CallEnvironment
from ..policy.layers import EffectivePolicy
from ..policy.schema import Allowance
from ..slices import sliced
from ..wire import now


class OverBudget(HostError):
    """A turn or an agent has used up a budget."""

    kind = "budget"


class Ledger:
    """Adds up each agent's use today. The audit record is its only store."""

    def __init__(self, audit: AuditTrail, authorizer: Authorizer) -> None:
        self._authorizer = authorizer
        self._running: set[Meter] = set()
        self._audit = audit
        self._day = self._recalled_day = ""
        self._counted: set[tuple[object, object]] = set()
        self._finished: defaultdict[str, Counter[str]] = defaultdict(Counter)

    def meter(
        self, env: CallEnvironment, parent: Meter | None, stop: Callable[[HostError], None]
    ) -> Meter:
        """Start counting a turn. `stop` ends the turn when a budget runs out."""
        meter = Meter(self, env, self._authorizer.policy_for(env.context), parent, stop)
        self._running.add(meter)
        return meter

    async def recall_today(self) -> None:
        """Count today's turns from before this Host started. It reads them once a day."""
        if self._recalled_day == (today := now()[:10]):
            return
        wanted, more = Filter([("kind", "turn")], since=today), True
        while more:
            page = await self._audit.index.page(wanted, 1_000)
            async for record in sliced(page["records"]):
                self._add(record)
                wanted = replace(wanted, after=record["seq"])
            more = page["more"]
        self._recalled_day = today

    def spent_today(self, agent: str) -> Counter[str]:
        self._turn_the_day()
        running = (_share(meter.record(), agent) for meter in self._running)
        return sum(running, self._finished[agent])

    def close(self, meter: Meter, record: Event) -> None:
        self._running.discard(meter)
        self._audit.note("turn", record)
        self._add(record)

    def _turn_the_day(self) -> None:
        if self._day != (today := now()[:10]):
            self._day = today
            self._finished.clear()
            self._counted.clear()

    def _add(self, record: Event) -> None:
        self._turn_the_day()
        if (turn := (record.get("session_id"), record.get("turn_id"))) in self._counted:
            return
        self._counted.add(turn)
        for agent in {record.get("agent") or "", *record.get("on_behalf_of", ())}:
            self._finished[agent] += _share(record, agent)


class Meter:
    """Counts one turn's use, and enforces its budgets. A sub-agent's use is its parent's too.

    A request's tokens are known only when it ends, so a turn may overshoot by one request.
    """

    def __init__(
        self,
        ledger: Ledger,
        env: CallEnvironment,
        policy: EffectivePolicy,
        parent: Meter | None,
        stop: Callable[[HostError], None],
    ) -> None:
        self._parent = parent
        self._ledger = ledger
        self._env = env
        self._stop = stop
        self._agent = env.agent.name if env.agent else ""
        self._per_turn, self._per_day = policy.allowances("turn"), policy.allowances("day")
        self._started = time.monotonic()
        self._own = Usage()
        self._own_steps = 0
        self._dollars = 0.0
        """What the requests with a known price have cost."""
        self._with_children: Counter[str] = Counter()

    async def start(self) -> None:
        """Raise if a budget is used up already, and set the timer for the time limit."""
        if self._per_day:
            await self._ledger.recall_today()
        self.check()
        if deadline := min(self._time_left(), key=lambda pair: pair[0], default=None):
            seconds, error = deadline
            self._env.scope.timer(seconds, lambda: self._stop(error))

    def check(self) -> None:
        """Raises unless there is room for another request to the model."""
        for whose, allowances, spent in self._accounts():
            for source, allowance in allowances:
                for unit, limit in allowance:
                    if limit and spent[unit] >= limit:
                        raise _over(whose, limit, unit, source)
        if self._parent:
            self._parent.check()

    def admit(self, route: ModelRoute) -> None:
        """Raises if a budget is in dollars, and what the route's requests cost cannot be known."""
        if not (route.info.prices or route.info.reports_cost):
            self._refuse_unpriced(
                f"the price of {route.model} is unknown. State it under"
                f" [model_providers.{route.provider}.prices] in config.toml"
            )

    def spend(self, usage: Usage) -> None:
        """A runtime that asks its model by itself is stopped once it is seen to go past."""
        try:
            self.check()
            if usage.cost is None and usage.input_tokens:
                self._refuse_unpriced("this runtime does not say what its requests cost")
        except OverBudget as error:
            self._stop(error)
        self._own, self._own_steps = self._own + usage, self._own_steps + 1
        self._dollars += usage.cost or 0
        spent = {"tokens": usage.input_tokens + usage.output_tokens, "dollars": usage.cost or 0}
        meter: Meter | None = self
        while meter:
            meter._with_children.update(spent, steps=1)
            meter = meter._parent

    @property
    def total_cost(self) -> float:
        """The known cost in dollars, with that of sub-agents."""
        return self._with_children["dollars"]

    def record(self) -> Event:
        above = {agent.name if agent else "" for agent in self._env.context.agents[:-1]}
        return self._env.identity | {
            "on_behalf_of": sorted(above),
            "input_tokens": self._own.input_tokens,
            "output_tokens": self._own.output_tokens,
            "cached_tokens": self._own.cached_tokens,
            "cost": self._dollars or self._own.cost,
            "steps": self._own_steps,
            "seconds": round(time.monotonic() - self._started, 3),
        }

    def saved(self) -> dict[str, Any]:
        """What it has counted, for `restore` in the next process."""
        return {
            "own": asdict(self._own),
            "steps": self._own_steps,
            "dollars": self._dollars,
            "with_children": {**self._with_children, "seconds": time.monotonic() - self._started},
        }

    def restore(self, saved: Mapping[str, Any]) -> None:
        self._own, self._own_steps = Usage(**saved["own"]), saved["steps"]
        self._dollars, self._with_children = saved["dollars"], Counter(saved["with_children"])
        self._started -= self._with_children["seconds"]

    def finish(self, ending: Event) -> None:
        self._ledger.close(self, self.record() | ending)

    def _refuse_unpriced(self, cause: str) -> None:
        for source, allowance in (*self._per_turn, *self._per_day):
            if allowance.dollars:
                raise OverBudget(
                    f"The budget in dollars that {source} sets cannot be kept, since {cause}."
                    " A budget in tokens works for every model."
                )
        if self._parent:
            self._parent._refuse_unpriced(cause)

    def _accounts(self) -> Iterable[tuple[str, list[tuple[str, Allowance]], Mapping[str, float]]]:
        if self._per_turn:
            yield "The turn", self._per_turn, self._with_children
        if self._per_day:
            whose = f"the agent {self._agent}" if self._agent else "work without an agent"
            yield f"Today (UTC), {whose}", self._per_day, self._ledger.spent_today(self._agent)

    def _time_left(self) -> Iterable[tuple[float, OverBudget]]:
        for whose, allowances, spent in self._accounts():
            for source, allowance in allowances:
                if limit := allowance.seconds:
                    yield limit - spent["seconds"], _over(whose, limit, "seconds", source)


def _share(record: Event, agent: str) -> Counter[str]:
    """A sub-agent works within its parent's time, so its seconds are not added."""
    above = agent in record.get("on_behalf_of", ())
    if not (above or agent == (record.get("agent") or "")):
        return Counter()
    tokens = record.get("input_tokens", 0) + record.get("output_tokens", 0)
    seconds = 0 if above else record.get("seconds", 0)
    dollars = record.get("cost") or 0
    return Counter(tokens=tokens, steps=record.get("steps", 0), seconds=seconds, dollars=dollars)


def _over(whose: str, limit: float, unit: str, source: str) -> OverBudget:
    return OverBudget(
        f"{whose} has used its budget of {limit:,.10g} {unit}, which {source} sets."
        " The work so far is kept."
    )
