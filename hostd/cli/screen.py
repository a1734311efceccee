"""The only way in which a turn is drawn. It sanitizes all text, and adds the colours.

Everything scrolls like any command's output, except one status line that is rewritten in place.
"""

import os
from typing import TextIO

from hostd.cli.describe import Style, styled_diff
from hostd.client.terminal import columns, fit, one_line, plain

_CODES = {"bold": 1, "dim": 2, "red": 31, "green": 32, "yellow": 33, "cyan": 36}


class Screen:
    """Writes sanitized, coloured text and a status line to a stream."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self.is_terminal = stream.isatty()
        self.can_redraw = self.is_terminal and os.environ.get("TERM") != "dumb"
        self.coloured = self.can_redraw and not os.environ.get("NO_COLOR")
        self._status = ""
        self._mid_line = False

    def write(self, text: str, style: Style = None) -> None:
        """Write text without starting a new line."""
        if text := plain(text):
            self.status("")
            self._send(self.paint(text, style))
            self._mid_line = not text.endswith("\n")

    def line(self, text: str = "", style: Style = None) -> None:
        self.end_line()
        self.write(f"{text}\n", style)

    def diff(self, diff: str) -> None:
        for line, style in styled_diff(diff):
            self.line(line, style)

    def end_line(self) -> None:
        self.status("")
        if self._mid_line:
            self.write("\n")

    def line_was_typed(self) -> None:
        """The user pressed Enter, so the terminal has begun a new line by itself."""
        self._mid_line = False

    def status(self, text: str) -> None:
        """Show a line until anything else is written. Where that cannot be done, show nothing."""
        if not self.can_redraw or self._mid_line or not (text or self._status):
            return
        self._status = fit(one_line(text[:1000]), (columns(self._stream) or 80) - 1)
        self._send(f"\r\x1b[K{self.paint(self._status, 'dim')}")

    def paint(self, text: str, style: Style) -> str:
        if not (style and text and self.coloured):
            return text
        body = text.removesuffix("\n")
        return f"\x1b[{_CODES[style]}m{body}\x1b[0m{text[len(body) :]}"

    def _send(self, text: str) -> None:
        self._stream.write(text)
        self._stream.flush()
