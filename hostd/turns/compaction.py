"""Makes the surface fit the window, by replacing its older blocks with a summary.

The history may be past the window already, so it is summarised in pieces. What must survive does
not depend on the model: the first task, the running request and the plan are carried over.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Literal

from runtime_bridge import (
    CompactionInfo,
    HostError,
    Image,
    Message,
    ModelDelta,
    ModelError,
    ModelRequest,
    ModelRoute,
    Models,
    OnDelta,
    Progress,
    Retrying,
    RuntimeBridge,
    SurfaceItem,
    Text,
    Usage,
)

from ..gate.call_environment import CallEnvironment
from ..sessions import events
from ..sessions.codec import encode_item
from ..sessions.surface import Block
from ..sessions.transcript import as_text, plan_as_markdown
from ..text import clipped
from .hook_messages import from_hooks
from .instructions import prompt
from .pruning import is_from_user

SOURCE = "hostd/compaction"

# Shares of the window.
_RECENT, _NEW_REQUEST, _PIECE, _SUMMARY, _USER_MESSAGE = 0.2, 0.45, 0.5, 0.15, 0.08
_BYTES_PER_TOKEN = 3.5
_IMAGE_TOKENS = 1_500
_UNKNOWN_WINDOW = 64_000
_SMALLEST_PIECE = 500


def estimate_tokens(items: Iterable[SurfaceItem]) -> int:
    size = 0.0
    for item in items:
        texts = [part.text for part in item.parts if isinstance(part, Text)]
        texts += [call.arguments for call in item.calls] if isinstance(item, Message) else []
        size += sum(len(t) if t.isascii() else len(t.encode(errors="replace")) for t in texts) + 16
        size += (
            sum(isinstance(part, Image) for part in item.parts) * _IMAGE_TOKENS * _BYTES_PER_TOKEN
        )
    return int(size / _BYTES_PER_TOKEN)


def older_part(blocks: Sequence[Block], keep_tokens: float) -> Sequence[Block]:
    """All but the most recent blocks that fit in `keep_tokens`."""
    end = len(blocks)
    while end and (keep_tokens := keep_tokens - estimate_tokens(blocks[end - 1].items)) >= 0:
        end -= 1
    return blocks[:end]


def recent_tokens(blocks: Sequence[Block], window: float) -> float:
    """How much stays as it is. A request that the model has not read yet gets more room."""
    match blocks[-1].items if blocks else ():
        case [Message(role="user", source=None) as request]:
            if (size := estimate_tokens([request])) <= window * _NEW_REQUEST:
                return max(size, window * _RECENT)
    return window * _RECENT


def carried_over(blocks: Sequence[Block], turn_id: str | None, limit: int) -> list[SurfaceItem]:
    """The user's first and last earlier messages, cut to `limit`, and this turn's in full."""
    earlier: list[SurfaceItem] = []
    running: list[SurfaceItem] = []
    for block in blocks:
        of_turn = turn_id and block.turn_id == turn_id
        (running if of_turn else earlier).extend(filter(is_from_user, block.items))
    texts = dict.fromkeys(item.text for item in earlier[:1] + earlier[-1:] if item.text)
    return [*(Message("user", (Text(clipped(text, limit)),)) for text in texts), *running]


@dataclass(slots=True)
class Compaction:
    """One compaction of one session, and the tokens that it took."""

    models: Models
    env: CallEnvironment
    route: ModelRoute
    on_delta: OnDelta = lambda delta: None
    usage: Usage = field(default_factory=Usage)

    async def run(self, *, everything: bool = False, refused: bool = False) -> bool:
        """Whether the surface shrank. `refused` says that it is known not to fit as it is."""
        session, surface = self.env.session, self.env.session.surface
        before = estimate_tokens(surface.items)
        window = self.route.context_window or max(before, _UNKNOWN_WINDOW)
        if refused:
            window = min(window, before)
        recent = 0 if everything else recent_tokens(surface.blocks, window)
        blocks = list(older_part(surface.blocks, recent))
        items = [item for block in blocks for item in block.items]
        characters, turn_id = max(window * _BYTES_PER_TOKEN, 2_000), session.state.open_turn
        kept = carried_over(blocks, turn_id, int(characters * _USER_MESSAGE))
        removable = estimate_tokens(items) - estimate_tokens(kept)
        if not items or (not everything and removable < window * _SUMMARY):
            return False  # a summary would be no shorter
        hooks = partial(
            self.env.call_hooks,
            session.scope.kernel.registry,
            compaction=self._info("manual" if everything else "auto"),
        )
        try:
            await hooks("hostd_before_compaction")
        except HostError as error:
            if everything or refused:
                raise
            session.record(events.notice(turn_id, str(error)))
            return False  # the request may still fit
        summary = await self._summarise("\n\n".join(map(as_text, items)), characters)
        notes = prompt("compacted").format(summary=summary)
        if plan := session.state.plan:
            notes += f"\n\nThe plan:\n{plan_as_markdown(plan)}"
        new_items = [*kept, Message("user", (Text(notes),), source=SOURCE)]
        replaced, encoded = (block.seq for block in blocks), map(encode_item, new_items)
        usage = None if turn_id else self.usage  # a turn reports it with its own
        session.record(
            events.surface_replaced("compaction", replaced, encoded, turn_id=turn_id, usage=usage)
        )
        shrank = estimate_tokens(surface.items) < before
        results = await hooks("hostd_after_compaction", summary=self.env.mask(summary))
        if message := from_hooks(results, "hostd/after-compaction", self.env):
            session.record(events.message(turn_id, encode_item(message)))
        return shrank

    def _info(self, trigger: Literal["manual", "auto"]) -> CompactionInfo:
        env = self.env
        return CompactionInfo(
            trigger=trigger,
            session_id=env.session.id,
            session_bridge=RuntimeBridge(env.session.scope),
            cwd=env.cwd,
            limits=env.limits,
            env=env.context.env,
            temp_dir=env.session.temp_dir(),
        )

    async def _summarise(self, history: str, window_characters: float) -> str:
        summary, done = "", 0
        while done < len(history):
            self.on_delta(Progress("Compacting the history", done, len(history)))
            piece = history[done : done + int(window_characters * _PIECE)]
            notes = clipped(summary, int(window_characters * _SUMMARY))
            try:
                summary = await self._ask(notes, piece) or summary
                done += len(piece)
            except ModelError as error:
                if error.kind != "window_exceeded" or len(piece) <= _SMALLEST_PIECE:
                    raise
                window_characters = len(piece) / _PIECE / 2
        self.on_delta(Progress("Compacting the history", done, done))
        if not summary:
            raise ModelError("bad_request", "The model wrote no summary, so nothing was compacted.")
        return clipped(summary, int(window_characters * _SUMMARY))

    async def _ask(self, notes: str, piece: str) -> str:
        text = f"Notes so far:\n{notes or '(none)'}\n\nNext part of the history:\n{piece}"
        request = ModelRequest(self.route, prompt("compaction"), [Message("user", (Text(text),))])
        response = await self.models.complete(request, self._report_retry)
        self.usage += response.usage
        return response.message.text.strip()

    def _report_retry(self, delta: ModelDelta) -> None:
        if isinstance(delta, Retrying):
            self.on_delta(delta)
