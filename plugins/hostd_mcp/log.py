"""A server's output other than protocol messages. Only the last lines are kept, in memory."""

import heapq
import itertools
from collections import deque

MAX_LINES = 400
MAX_LINE = 2_000
"""Characters of a line that are shown. Twice that is kept, so a secret is masked before the cut."""


class ServerLog:
    """The most recent log lines of one server."""

    def __init__(self) -> None:
        self.blocked: deque[str] = deque(maxlen=10)
        """The last hosts that the sandbox kept it from."""
        self._count = itertools.count()
        # Kept apart, so that a flood on stderr does not push out the few other lines.
        self._stderr: deque[tuple[int, str]] = deque(maxlen=MAX_LINES)
        self._other: deque[tuple[int, str]] = deque(maxlen=MAX_LINES // 2)

    @property
    def lines(self) -> list[str]:
        return [line for _, line in heapq.merge(self._stderr, self._other)]

    def add_blocked(self, host: str, port: int) -> None:
        self.add("hostd", f"Blocked {host}:{port}: not in allowed_hosts, or denied.")
        if host not in self.blocked:
            self.blocked.append(host)

    def add(self, source: str, text: str | bytes) -> None:
        text = text[: 2 * MAX_LINE]
        text = text.decode(errors="replace") if isinstance(text, bytes) else text
        if text.strip():
            kept = self._stderr if source == "stderr" else self._other
            kept.append((next(self._count), f"[{source}] {text.rstrip()}"))
