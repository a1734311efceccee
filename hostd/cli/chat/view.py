"""The few lines at the bottom that are redrawn: preview, plan, activity, composer and status.

It never takes the whole screen, so scrolling, searching and copying stay the terminal's own.
"""

import asyncio
import sys
from base64 import b64encode
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from time import monotonic
from typing import TypeVar

import anyio
from prompt_toolkit import ANSI, Application
from prompt_toolkit.filters import Condition, has_completions, is_done, is_searching
from prompt_toolkit.key_binding import KeyBindings
from prompt_toolkit.layout import (
    AnyContainer,
    BufferControl,
    CompletionsMenu,
    ConditionalContainer,
    Dimension,
    FormattedTextControl,
    HSplit,
    Layout,
    VerticalAlign,
    Window,
)
from prompt_toolkit.layout.processors import AfterInput, ConditionalProcessor
from prompt_toolkit.output import ColorDepth
from prompt_toolkit.output.vt100 import Vt100_Output
from prompt_toolkit.styles import Style as Styles
from prompt_toolkit.widgets import SearchToolbar

from hostd.cli.describe import Style, duration
from hostd.cli.notifications import notification
from hostd.client.terminal import aligned, fit, one_line, plain
from hostd.home import Home

from .composer import Composer
from .menu import Menu
from .scrollback import Scrollback
from .transcript import ChatTranscript

T = TypeVar("T")

_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_STYLES = {
    "prompt": "ansicyan bold",
    "hint": "dim",
    "completion-menu": "bg:default default",
    "completion-menu.completion.current": "bg:default ansicyan bold noreverse",
    "completion-menu.meta.completion": "bg:default default dim",
    "completion-menu.meta.completion.current": "bg:default ansicyan",
    "scrollbar.background": "bg:default",
    "scrollbar.button": "bg:default",
}


@dataclass
class Status:
    """The state that the bottom lines show."""

    line: str = ""
    hint: str = ""
    """Shown in the line's place."""
    hint_until: float = 0.0
    turn_since: float | None = None
    other_work_since: list[float] = field(default_factory=list)
    """The start times of work outside a turn, such as a compaction."""
    waiting: list[tuple[str, str]] = field(default_factory=list)
    """Messages that the model has not seen yet, each marked `queued` or `steering`."""

    @property
    def working_since(self) -> float | None:
        return self.turn_since or min(self.other_work_since, default=None)


class View:
    """The chat's user interface: a prompt_toolkit application below the scrollback."""

    def __init__(self, submit: Callable[[str], None], *, verbose: bool) -> None:
        self.status = Status()
        self.keys = KeyBindings()
        self.scrollback = Scrollback()
        self.transcript = ChatTranscript(self.scrollback, verbose=verbose)
        self.composer = Composer(Home().path / "history", submit)
        self.menu = Menu(self._refocus, self.composer.buffer.insert_text)
        self._above: list[str] = []
        output = Vt100_Output.from_pty(sys.stdout, enable_bell=False)
        output.enable_cpr = False  # to know where the cursor is would only serve to fill the screen
        self.app: Application[None] = Application(
            layout=self._layout(),
            key_bindings=self.keys,
            style=Styles.from_dict(_STYLES),
            output=output,
            color_depth=ColorDepth.ANSI_COLORS_ONLY
            if self.scrollback.coloured
            else ColorDepth.MONOCHROME,
            erase_when_done=True,
            min_redraw_interval=0.03,
            before_render=self._prepare_frame,
        )
        self.app.ttimeoutlen = self.app.timeoutlen = 0.05  # Esc, and not the start of Alt-X

    def say(self, text: str, style: Style = "dim") -> None:
        self.transcript.interject()
        self.scrollback.line(text, style)
        self.app.invalidate()

    def table(self, rows: Iterable[Sequence[object]]) -> None:
        self.say("\n".join(aligned(rows)), None)

    async def during(self, work: Callable[[], Awaitable[T]]) -> T:
        """Be on the screen for as long as `work` takes."""
        started = asyncio.Event()
        running = asyncio.create_task(self.app.run_async(started.set))
        await started.wait()
        try:
            return await work()
        finally:
            if self.app.is_running and not self.app.is_done:
                self.app.exit()
            await running

    async def animate(self) -> None:
        while True:
            await anyio.sleep(0.125)
            if self.status.hint and monotonic() > self.status.hint_until:
                self.status.hint = ""
            elif self.status.working_since is None:
                continue
            self.app.invalidate()

    @contextmanager
    def working(self, activity: str = "") -> Iterator[None]:
        self.scrollback.status(activity)
        self.status.other_work_since.append(since := monotonic())
        try:
            yield
        finally:
            self.status.other_work_since.remove(since)
            self.app.invalidate()

    def notify(self, text: str, *, after: float | None = None) -> None:
        """Have the terminal tell the user, who may be in another window. See `notification`."""
        self.app.output.write_raw(notification(text, after=after))
        self.app.invalidate()

    def copy(self, text: str) -> None:
        """Ask the terminal to put text on the clipboard."""
        self.app.output.write_raw(f"\x1b]52;c;{b64encode(plain(text).encode()).decode()}\a")

    def flush(self) -> None:
        """Write what is left, once the application has ended."""
        self.scrollback.end_line()
        sys.stdout.write(self.scrollback.take())
        sys.stdout.flush()

    def _layout(self) -> Layout:
        asking = Condition(lambda: self.menu.question is not None)
        by_key = Condition(lambda: bool(self.menu.question and self.menu.question.by_key))
        empty = Condition(lambda: not self.composer.buffer.text) & ~is_searching
        hint = AfterInput(self._placeholder, "class:hint")
        search = SearchToolbar(ignore_case=True)
        draft = BufferControl(
            self.composer.buffer,
            key_bindings=self.composer.keys,
            input_processors=[ConditionalProcessor(hint, empty)],
            search_buffer_control=search.control,
            preview_search=True,
        )
        self._draft = self._field(draft, lambda: "> ")
        unanswered = Condition(lambda: not self.menu.buffer.text)
        answer = BufferControl(
            self.menu.buffer,
            key_bindings=self.menu.keys,
            input_processors=[ConditionalProcessor(hint, unanswered)],
        )
        self._answer = self._field(answer, lambda: "  " if by_key() else ": ")
        self._answer.always_hide_cursor = by_key
        parts: list[AnyContainer] = [
            ConditionalContainer(
                self._text(lambda: "\n".join(self._above)), Condition(lambda: bool(self._above))
            ),
            ConditionalContainer(self._draft, ~asking),
            ConditionalContainer(self._answer, asking),
            search,
            CompletionsMenu(max_height=8, scroll_offset=1),
            ConditionalContainer(self._text(self._footer), ~has_completions & ~is_done),
        ]
        return Layout(HSplit(parts, align=VerticalAlign.TOP), self._draft)

    def _field(self, control: BufferControl, prompt: Callable[[], str]) -> Window:
        return Window(
            control,
            height=lambda: Dimension(min=1, max=max(self._rows // 2, 1)),
            dont_extend_height=True,
            wrap_lines=True,
            get_line_prefix=lambda line, wraps: [
                ("class:prompt", "  " if line or wraps else prompt())
            ],
        )

    def _text(self, painted: Callable[[], str]) -> Window:
        return Window(FormattedTextControl(lambda: ANSI(painted())), dont_extend_height=True)

    @property
    def _rows(self) -> int:
        return self.app.output.get_size().rows

    def _refocus(self) -> None:
        self.app.layout.focus(self._answer if self.menu.question else self._draft)
        self.app.invalidate()

    def _prepare_frame(self, app: Application[None]) -> None:
        room = max(self._rows // 3, 2)
        lines = [line.expandtabs() for line in self.transcript.preview(room)]
        if lines or not self.scrollback.after_gap:
            lines.append("")
        asked = self.menu.lines(max(room, 5))
        lines += self._painted(asked or self._progress(room))
        self._above = lines
        if finished := self.scrollback.take():
            app.renderer.erase(leave_alternate_screen=False)
            app.output.write_raw(finished)

    def _progress(self, room: int) -> Iterable[tuple[str, Style]]:
        if plan := self.transcript.plan:
            done = sum(style == "dim" for _, style in plan)
            skipped = max(0, min(done, len(plan) - room))  # finished steps make room first
            yield from [plan[0], *plan[1 + skipped :]][: room + 1]
        if (since := self.status.working_since) is not None:
            elapsed = monotonic() - since
            spinner = _SPINNER[int(elapsed * 8) % len(_SPINNER)]
            yield f"{spinner} {duration(elapsed)} · {self.scrollback.activity or 'Working…'}", "dim"
        for why, text in self.status.waiting[-3:]:
            yield f"  ↳ {why}: {one_line(text[:500])}", "dim"

    def _placeholder(self) -> str:
        if question := self.menu.question:
            how = "A key" if question.by_key else "Type" if question.free else "Type to search"
            words = f"{how}{', or ↑↓ and Enter' if question.options else ''} · Esc cancels"
        elif self.status.turn_since:
            words = "Type to steer, Esc cancels"
        else:
            words = "Ask, / for commands, @ for files"
        return fit(words, self.scrollback.width - 4)

    def _footer(self) -> str:
        hint = self.status.hint
        return self._painted([(f"  {hint or self.status.line}", "yellow" if hint else "dim")])[0]

    def _painted(self, lines: Iterable[tuple[str, Style]]) -> list[str]:
        screen = self.scrollback
        return [screen.paint(fit(plain(text), screen.width - 1), style) for text, style in lines]
