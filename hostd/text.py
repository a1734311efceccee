"""Fitting text into a limit."""

MARKER = "\n[... {} characters truncated ...]\n"


def clipped(text: str, limit: int) -> str:
    """`text` within `limit` characters: its head and its tail, around a marker."""
    if len(text) <= limit:
        return text
    kept = max(limit - len(MARKER.format(len(text))), 2)
    return text[: kept - kept // 2] + MARKER.format(len(text) - kept) + text[-(kept // 2) :]
