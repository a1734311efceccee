"""Masks long texts in another process, before the code that logs them asks for it."""

from contextlib import ExitStack, suppress

from runtime_bridge import HostError

from ..offload import in_process
from ..slices import end_slice
from ..wire import values_in
from .masking import Mask

LONG_TEXT = 256 << 10
"""Characters. Masking that many takes about 10 ms, and a text is masked several times."""


async def mask_ahead(mask: Mask, value: object, until: ExitStack) -> None:
    """Have `mask` answer at once for the long texts in a JSON value, until the stack closes."""
    found = (each for each in values_in(value) if isinstance(each, str) and len(each) > LONG_TEXT)
    if texts := [text for text in dict.fromkeys(found) if text not in mask.done]:
        await end_slice()
        with suppress(HostError):  # without a process, the loop does the work
            for text, changed in zip(texts, await in_process(mask.changes, texts), strict=True):
                masked = text if changed is None else changed
                for known in (text, masked):  # a mask is not masked again
                    mask.done[known] = masked
                    until.callback(mask.done.pop, known, None)
        await end_slice()
