"""Takes parts of the surface away from the model, and leaves a note in the place of each.

Each change is a `surface.replaced` event, so the log keeps everything. A change also ends the
provider's cached prefix, so each one frees much at once.
"""

from collections.abc import Sequence
from dataclasses import replace

from runtime_bridge import Image, Message, SurfaceItem, Text, ToolResult

from ..models.images import images_of, share_of_limit
from ..sessions import events
from ..sessions.codec import encode_item
from ..sessions.session import Session
from ..sessions.surface import Block
from ..text import clipped

LARGE_OUTPUT, KEPT_OF_OUTPUT = 2_000, 500
"""In characters."""

_IMAGE_GONE = Text("[An image was removed here to make room. Look at it again if you need it.]")
_OUTPUT_CUT = "[This old output was shortened to make room. Run the call again if you need it.]"
_WITHDRAWN = Text("[Removed, because the model's provider refused to answer it.]")


def is_from_user(item: SurfaceItem) -> bool:
    """Whether the user wrote an item."""
    return isinstance(item, Message) and item.role == "user" and not item.source


def unread_part(blocks: Sequence[Block]) -> Sequence[Block]:
    """The model's last reply with its results, and the notes and messages that came after it."""
    replies = [at for at, block in enumerate(blocks) if any(map(_is_reply, block.items))]
    return blocks[replies[-1] if replies else -1 :]


def prune_images(session: Session) -> bool:
    """If the images no longer fit a request, remove the older ones. Return whether any went."""
    if share_of_limit(images_of(session.surface.items)) <= 1:
        return False
    blocks = list(session.surface.blocks)
    newest = unread_part(blocks)

    def wanted(block: Block, item: SurfaceItem) -> bool:
        in_request = block.turn_id == session.state.open_turn and is_from_user(item)
        return in_request or block in newest

    places = [
        (wanted(block, item), (block.seq, row, column), part)
        for block in blocks
        for row, item in enumerate(block.items)
        for column, part in enumerate(item.parts)
        if isinstance(part, Image)
    ]
    kept: dict[tuple[int, int, int], Image] = {}
    newest_first = places[::-1]
    for is_wanted, place, image in sorted(newest_first, key=lambda each: not each[0]):
        if share_of_limit([*kept.values(), image]) > (1 if is_wanted else 0.5):
            break
        kept[place] = image
    for block in blocks:
        items: list[SurfaceItem] = []
        for row, item in enumerate(block.items):
            parts = (
                part if isinstance(part, Text) or (block.seq, row, column) in kept else _IMAGE_GONE
                for column, part in enumerate(item.parts)
            )
            items.append(replace(item, parts=tuple(parts)))
        rewrite(session, "pruning", block, items)
    return True


def shortened(item: SurfaceItem) -> SurfaceItem:
    """Return an old tool result without its images, and with only the ends of a large output."""
    if not isinstance(item, ToolResult):
        return item
    text = item.text
    if len(text) > LARGE_OUTPUT:
        text = f"{clipped(text, KEPT_OF_OUTPUT)}\n{_OUTPUT_CUT}"
    parts = (Text(text), _IMAGE_GONE) if images_of([item]) else (Text(text),)
    return item if parts == (Text(item.text),) else replace(item, parts=parts)


def withdraw_refused(session: Session) -> None:
    """Remove what a provider may have refused, or else it would refuse every later request too.

    That is all that came after the model's last reply. If the user said nothing since, it is the
    running request as well.
    """
    blocks = list(session.surface.blocks)
    replies = [at for at, block in enumerate(blocks) if any(map(_is_reply, block.items))]
    last = replies[-1] if replies else -1
    running = [block for block in blocks if block.turn_id == session.state.open_turn]
    unread = [block for block in blocks[last + 1 :] if block in running]
    said_since = any(is_from_user(item) for block in unread for item in block.items)
    for block in running:
        if block in unread:
            items = [item for item in block.items if not is_from_user(item)]
        else:
            is_last = block is blocks[last]
            items = [
                replace(item, parts=(_WITHDRAWN,))
                if (is_last and isinstance(item, ToolResult))
                or (is_from_user(item) and not said_since)
                else item
                for item in block.items
            ]
        rewrite(session, "refusal", block, items)


def rewrite(session: Session, reason: str, block: Block, items: Sequence[SurfaceItem]) -> None:
    """Put other items in the place of a block's, if they differ."""
    if list(items) != block.items:
        encoded = map(encode_item, items)
        session.record(events.surface_replaced(reason, [block.seq], encoded, turn_id=block.turn_id))


def _is_reply(item: SurfaceItem) -> bool:
    return isinstance(item, Message) and item.role == "assistant"
