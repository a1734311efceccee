"""Renders Markdown as terminal lines, also while it is still being streamed.

Lines that have scrolled away cannot be redrawn. So a block becomes final only when the next one
begins, and until then it is shown as a preview.
"""

import io
import time
from collections.abc import Callable, Iterable
from typing import ClassVar

from markdown_it import MarkdownIt
from rich import markdown
from rich.color import ColorSystem
from rich.console import Console, ConsoleOptions, JustifyMethod, RenderResult
from rich.segment import Segment
from rich.syntax import Syntax
from rich.table import Table
from rich.theme import Theme

from hostd.client.terminal import plain

_MAX_HIGHLIGHTED = 50_000  # characters; more would take seconds


class _Heading(markdown.Heading):
    LEVEL_ALIGN: ClassVar[dict[str, JustifyMethod]] = {}


class _Code(markdown.CodeBlock):
    """A code block with no margin or background, so that it can be copied."""

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        code = str(self.text).rstrip()
        lexer = self.lexer_name if len(code) <= _MAX_HIGHLIGHTED else "text"
        yield Syntax(code, lexer, theme="ansi_dark", word_wrap=True)


class _Table(markdown.TableElement):
    """A table that wraps its cells in a narrow window, where rich's would cut them."""

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for table in super().__rich_console__(console, options):
            if isinstance(table, Table):
                table.show_edge = False
                for column in table.columns:
                    column.overflow = "fold"
            yield table


class _Markdown(markdown.Markdown):
    elements: ClassVar = markdown.Markdown.elements | {
        "heading_open": _Heading,
        "fence": _Code,
        "code_block": _Code,
        "table_open": _Table,
    }


class Renderer:
    """Converts Markdown text to coloured lines."""

    def __init__(self, *, coloured: bool) -> None:
        # Without these rules, `Vec<T>` and link definitions stay the text that they are.
        self.parser = MarkdownIt("commonmark", {"html": False}).enable(["table", "strikethrough"])
        self.parser.disable(["reference", "image", "lheading"])
        styles = {"markdown.code": "cyan", "markdown.h2": "bold", "markdown.h3": "bold italic"}
        self._console = Console(file=io.StringIO(), theme=Theme(styles))
        self._colours = ColorSystem.STANDARD if coloured else None

    def lines(self, text: str, width: int) -> list[str]:
        """Render text as lines whose only escape codes are colours."""
        document = _Markdown("", hyperlinks=False)
        document.parsed = self.parser.parse(plain(text))
        for token in (child for block in document.parsed for child in block.children or ()):
            if token.type == "softbreak":  # in a chat, a new line is meant as one
                token.type = "hardbreak"
        options = self._console.options.update_width(width)
        lines = map(self._painted, self._console.render_lines(document, options, pad=False))
        joined = "\n".join(lines).strip("\n")
        return joined.split("\n") if joined else []

    def _painted(self, line: Iterable[Segment]) -> str:
        parts = [(plain(segment.text), segment.style) for segment in line]
        while parts and not parts[-1][0].strip():
            parts.pop()
        if parts:
            parts[-1] = parts[-1][0].rstrip(), parts[-1][1]
        return "".join(
            style.render(text, color_system=self._colours) if style else text
            for text, style in parts
        )


class Stream:
    """A message being streamed. `advance` and `finish` return each final line once."""

    def __init__(self, renderer: Renderer, clock: Callable[[], float] = time.monotonic) -> None:
        self.preview: list[str] = []
        self._renderer = renderer
        self._clock = clock
        self._open = ""
        self._given = 0  # lines of the open block that were too many for the preview
        self._width = 0
        self._begun = False
        self._changed = False
        self._rested = 0.0

    def feed(self, text: str) -> None:
        self._open += text
        self._changed = True

    def advance(self, width: int, room: int) -> list[str]:
        """Keep at most `room` lines as the preview. A long block is rendered less often."""
        if not self._changed or (started := self._clock()) < self._rested:
            return []
        self._changed = False
        whole_lines = plain(self._open).split("\n")[:-1]
        tokens = self._renderer.parser.parse("\n".join(whole_lines))
        blocks = [(token.map[0], token.type) for token in tokens if token.map and not token.level]
        final = []
        if len(blocks) > 1:
            *closed, self._open = self._open.split("\n", blocks[-1][0])
            final = self._close("\n".join(closed), width)
        lines = self._render(self._open, width)
        is_table = bool(blocks) and blocks[-1][1] == "table_open"  # whose columns may yet widen
        if len(lines) - room > self._given and not is_table:
            settled = self._render(self._open.rpartition("\n")[0], width)[:-1]
            overflow = settled[self._given : len(lines) - room]
            final += overflow
            self._given += len(overflow)
        self.preview = lines[self._given :][-room:]
        self._rested = started + 4 * (self._clock() - started)
        return final

    def finish(self, width: int) -> list[str]:
        text, self._open, self.preview = self._open, "", []
        return self._close(text, width)

    def _close(self, text: str, width: int) -> list[str]:
        lines = self._render(text, width)
        given, self._given = self._given, 0
        self._begun = self._begun or bool(lines)
        return lines[given:]

    def _render(self, text: str, width: int) -> list[str]:
        if not self._given:  # else the block keeps the width that it began to scroll with
            self._width = width
        lines = self._renderer.lines(text, self._width)
        return ["", *lines] if lines and self._begun else lines
