"""Keeps a turn's requests within the model's window, and below a higher price tier."""

import json
from collections.abc import Callable, Sequence
from dataclasses import replace

from runtime_bridge import (
    Message,
    ModelRoute,
    Models,
    OnDelta,
    SurfaceItem,
    Text,
    ToolResult,
    ToolSpec,
    Usage,
)

from ..gate.call_environment import CallEnvironment
from . import pruning
from .compaction import Compaction, estimate_tokens, older_part

NEAR_WINDOW, NEAR_TIER = 0.8, 0.9
_RECENT, _ENOUGH = 0.25, 0.6
"""Shares of the limit: what pruning leaves alone, and what it must reach to spare a summary."""


class ContextWindow:
    """Tracks how full the model's window is, and makes room: by pruning, or else by compaction."""

    def __init__(
        self,
        env: CallEnvironment,
        models: Models,
        on_delta: OnDelta,
        spend: Callable[[Usage], None],
    ) -> None:
        session = env.session
        self.used = session.state.window_used
        """The tokens of the last request and its reply, or 0 if the surface has shrunk since."""
        self.measured_items = len(session.surface.items) if self.used else 0
        self._env = env
        self._session = session
        self._models = models
        self._on_delta = on_delta
        self._spend = spend

    def measure(self, usage: Usage) -> None:
        """Take in a request's usage, which does not cover the results that are still to come."""
        self.used = usage.input_tokens + usage.output_tokens
        surface = self._session.surface.items
        end = len(surface) if self.used else 0
        while end and isinstance(surface[end - 1], ToolResult):
            end -= 1
        self.measured_items = end

    async def fit(
        self,
        route: ModelRoute,
        configured_limit: int | None,
        instructions: str = "",
        tools: Sequence[ToolSpec] = (),
    ) -> None:
        """Make room if the next request would come near a limit."""
        pruning.prune_images(self._session)
        if not (limit := token_limit(route, configured_limit)):
            return
        size = self.used or estimate_tokens([_preamble(instructions, tools)])
        size += estimate_tokens(self._session.surface.items[self.measured_items :])
        if size > limit and not self._prune_outputs(size, limit):
            await self._compact(replace(route, context_window=int(limit / NEAR_WINDOW)))

    async def make_room(self, route: ModelRoute) -> bool:
        """Shrink a surface that the model found too long, and return whether that worked."""
        if pruning.prune_images(self._session):
            return True
        size = estimate_tokens(self._session.surface.items)
        limit = min(size, token_limit(route, None) or size)
        return self._prune_outputs(size, limit) or await self._compact(route, refused=True)

    def _prune_outputs(self, size: int, limit: float) -> bool:
        """Shorten the old tool results, if that makes enough room."""
        old = older_part(self._session.surface.blocks, limit * _RECENT)
        unread = pruning.unread_part(self._session.surface.blocks)
        changes = [(b, list(map(pruning.shortened, b.items))) for b in old if b not in unread]
        freed = sum(estimate_tokens(b.items) - estimate_tokens(items) for b, items in changes)
        if not freed or size - freed > limit * _ENOUGH:
            return False
        for block, items in changes:
            pruning.rewrite(self._session, "pruning", block, items)
        self.used = self.measured_items = 0
        return True

    async def _compact(self, route: ModelRoute, *, refused: bool = False) -> bool:
        compaction = Compaction(self._models, self._env, route, self._on_delta)
        try:
            shrank = await compaction.run(refused=refused)
        finally:
            if compaction.usage != Usage():
                self._spend(compaction.usage)
        if shrank:
            self.used = self.measured_items = 0
        return shrank


def token_limit(route: ModelRoute, configured: int | None) -> float | None:
    """The size of a request above which room is made. A configured limit may pass a price tier."""
    limits: list[float] = [configured] if configured else []
    if not configured:
        limits += [price.above * NEAR_TIER for price in route.info.prices if price.above]
    if window := route.context_window:
        if not (configured and configured < window):
            limits.append(window * NEAR_WINDOW)
        if route.max_output_tokens:  # many servers count the output limit as used
            limits.append(max(window - route.max_output_tokens, window / 2))
    return min(limits, default=None)


def _preamble(instructions: str, tools: Sequence[ToolSpec]) -> SurfaceItem:
    """What a request has besides the surface, as an item to estimate."""
    described = [f"{t.name} {t.description} {json.dumps(dict(t.input_schema))}" for t in tools]
    return Message("user", tuple(map(Text, (instructions, *described))))
