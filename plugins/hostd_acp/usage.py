"""The token counts that many harnesses add to their answer to a prompt.

The field was a draft, and is no longer in ACP's schema. So it has its own model here, and a turn
never depends on it.
"""

from pydantic import BaseModel, NonNegativeInt, ValidationError
from pydantic.alias_generators import to_camel

from runtime_bridge import Usage


class _Counts(BaseModel, alias_generator=to_camel):
    total_tokens: NonNegativeInt
    input_tokens: NonNegativeInt
    output_tokens: NonNegativeInt
    thought_tokens: NonNegativeInt | None = None
    cached_read_tokens: NonNegativeInt | None = None


def read_usage(field: object) -> Usage | None:
    """The usage that `field` states, or None if it is missing or has another shape."""
    try:
        used = _Counts.model_validate(field)
    except ValidationError:
        return None
    # Only the total shows whether a harness counts cached tokens and thought apart.
    cached, thought = used.cached_read_tokens or 0, used.thought_tokens or 0
    apart = max(used.total_tokens - used.input_tokens - used.output_tokens, 0)
    more_output = thought if apart in (thought, thought + cached) else 0
    return Usage(
        input_tokens=used.input_tokens + apart - more_output,
        output_tokens=used.output_tokens + more_output,
        cached_tokens=cached,
        reasoning_tokens=thought,
    )
