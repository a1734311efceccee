"""Looks models up in genai-prices, which has hosted models' windows and prices without a network.

Loading it takes most of a second and 25 MiB, so `look_up` runs in a process of its own.
"""

from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from genai_prices import types

_HOUR, _DAY = 3_600, 86_400
_RATES = {
    "input": "input_mtok",
    "output": "output_mtok",
    "cached": "cache_read_mtok",
    "cache_write": "cache_write_mtok",
}


def look_up(base_url: str, names: Sequence[str]) -> list[dict[str, Any]]:
    """Return each model's `context_window` and `prices`, and the time until which they hold."""
    now = datetime.now(UTC)
    entries = []
    for name in names:
        model = _find(base_url, name)
        varies = model and isinstance(model.prices, list)  # by the time of day, or from a date
        period = _HOUR if varies else _DAY
        entries.append(
            {
                "context_window": model and model.context_window,
                "prices": _tiers(model.get_prices(now)) if model else [],
                "expires": (now.timestamp() // period + 1) * period,
            }
        )
    return entries


def _find(base_url: str, name: str) -> "types.ModelInfo | None":
    """Find the model at its server, or else at its maker, for which a relay stands in."""
    from genai_prices.data_snapshot import get_snapshot

    for url, model in ((base_url, name), (None, name.rpartition("/")[2])):
        with suppress(LookupError):
            return get_snapshot().find_provider_model(model, None, None, url)[1]
    return None


def _tiers(price: "types.ModelPrice") -> list[dict[str, float]]:
    """Turn a price for each kind of token into the fields of one `Price` for each tier."""
    steps: dict[str, dict[int, float]] = {}
    for kind, field in _RATES.items():
        if (rate := getattr(price, field, None)) is not None:
            tiers = {tier.start: float(tier.price) for tier in getattr(rate, "tiers", ())}
            steps[kind] = {0: float(getattr(rate, "base", rate)), **tiers}
    if not {"input", "output"} <= steps.keys():
        return []
    return [
        {kind: at[max(start for start in at if start <= above)] for kind, at in steps.items()}
        | {"above": above}
        for above in sorted({start for at in steps.values() for start in at})
    ]
