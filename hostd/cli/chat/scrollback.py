"""What is finished goes above the composer, into the terminal's own scrollback."""

import sys
from collections.abc import Iterable

from hostd.cli.screen import Screen
from hostd.client.terminal import columns, one_line


class Scrollback(Screen):
    """Collects text until the next frame. The status line is left for that frame to draw."""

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
        """An empty line, unless there is one."""
        self.end_line()
        if not self.after_gap:
            self._send("\n")

    def painted(self, lines: Iterable[str]) -> None:
        """Lines that are clean already, and have their colours."""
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
