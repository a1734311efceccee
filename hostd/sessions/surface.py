"""The surface: the history that the model sees, as a fold over the log and nothing else.

It is made of blocks. A block is all that one event put there, so a message's calls and their
results are in one block, and no replacement can part them.
"""

import itertools
from dataclasses import dataclass

from runtime_bridge import Event, Message, SurfaceItem, Text, ToolResult

from .codec import decode_item, decode_parts

NOT_RUN = "Not run: the turn ended before this call started."
INTERRUPTED = "Interrupted: the call was cancelled. It may have taken effect in part."
OUTCOME_UNKNOWN = (
    "Outcome unknown: this call started, but no result was recorded. It may or may not have taken"
    " effect, and it was not run again. Check before you repeat it."
)


@dataclass(frozen=True, slots=True)
class Block:
    """The items that one event put on the surface."""

    seq: int
    turn_id: str | None
    items: list[SurfaceItem]


class Surface:
    """The history that the model sees, folded from events by `apply`."""

    def __init__(self) -> None:
        self.blocks: list[Block] = []
        self._awaited: dict[str, tuple[Block, int]] = {}
        self._staged: dict[int, Block] = {}
        self._items: tuple[SurfaceItem, ...] | None = None

    @property
    def items(self) -> tuple[SurfaceItem, ...]:
        """The items of all blocks. They are kept until a change, since a step asks many times."""
        if self._items is None:
            self._items = tuple(itertools.chain.from_iterable(b.items for b in self.blocks))
        return self._items

    def awaits(self, call_id: str) -> bool:
        """A message of the running turn made this call, and it has no result yet."""
        return call_id in self._awaited

    def apply(self, event: Event) -> None:
        match event["type"]:
            case "message":
                self._add(event)
            case "tool.started" if self._answers_a_call(event):
                self._answer(ToolResult(event["call_id"], "unknown", (Text(OUTCOME_UNKNOWN),)))
            case "tool.finished" if self._answers_a_call(event):
                parts = decode_parts(event["output"], event)
                self._answer(ToolResult(event["call_id"], event["status"], parts))
                del self._awaited[event["call_id"]]
            case "surface.staged":
                self._staged[event["seq"]] = _block_of(event)
            case "surface.replaced":
                self._replace(event)
            case "turn.finished":
                self._awaited.clear()

    def _add(self, event: Event) -> None:
        message = decode_item(event)
        if not isinstance(message, Message):
            raise ValueError("a result needs its call")
        block = Block(event["seq"], event.get("turn_id"), [message])
        for call in message.calls:
            self._awaited[call.call_id] = block, len(block.items)
            block.items.append(ToolResult(call.call_id, "interrupted", (Text(NOT_RUN),)))
        self.blocks.append(block)
        self._items = None

    def _answers_a_call(self, event: Event) -> bool:
        return "turn_id" in event and not event.get("observed") and self.awaits(event["call_id"])

    def _answer(self, result: ToolResult) -> None:
        block, index = self._awaited[result.call_id]
        block.items[index] = result
        self._items = None

    def _replace(self, event: Event) -> None:
        """Put `items` where the first of `replaces` was, or else after `after`, or else last."""
        self._items = None
        staged = [self._staged.pop(seq) for seq in event.get("staged", ()) if seq in self._staged]
        new = [block for block in (*staged, _block_of(event)) if block.items]
        replaced = set(event["replaces"])
        if not replaced and "after" not in event:
            self.blocks += new
            return
        wanted = len(replaced) or 1
        found: list[int] = []
        for index in reversed(range(len(self.blocks))):  # most replacements are near the end
            if self.blocks[index].seq in (replaced or (event.get("after"),)):
                found.append(index)
                if len(found) == wanted:
                    break
        if not found:  # what it refers to is gone already, and must not come back
            return
        start = found[-1] if replaced else found[-1] + 1
        self.blocks[start:] = new + [old for old in self.blocks[start:] if old.seq not in replaced]


def _block_of(event: Event) -> Block:
    return Block(event["seq"], event.get("turn_id"), list(map(decode_item, event["items"])))
