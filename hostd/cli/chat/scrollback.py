"""What is finished goes above the composer, into the terminal's own scrollback."""

import sys
from collections.abc import Iterable

from hostd.cli.screen import Screen
from hostd.client.terminal import columns, one_line


class Scrollback(Screen):
    """A screen that buffers text until the next frame, which also draws the status line."""

    def __init__(self) -> None:
        super().__init__(sys.stdout)
        self.activity = ""
        self._pending = ""
        self._ending = "\n\n"

    @property
    def width(self) -> int:
        return max(columns(sys.stdout) or 80, 10)

    @property
    def after_gap(self) -> bool:
        return self._ending == "\n\n"

    def gap(self) -> None:
        """Add an empty line, unless the last line is empty."""
        self.end_line()
        if not self.after_gap:
            self._send("\n")

    def painted(self, lines: Iterable[str]) -> None:
        """Add lines that are already sanitized and coloured."""
        for line in lines:
            self.end_line()
            self._send(f"{line}\n")

    def status(self, text: str) -> None:
        self.activity = one_line(text[:1000])

    def take(self) -> str:
        """The whole lines that have not been shown yet."""
        lines, newline, self._pending = self._pending.rpartition("\n")
        return lines + newline

    def _send(self, text: str) -> None:
        self._pending += text
        self._ending = (self._ending + text)[-2:]
