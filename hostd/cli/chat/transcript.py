"""The chat's transcript: answers as Markdown, output folded tighter, and the plan kept live."""

from collections import deque

from hostd.cli.describe import Style, plural, tokens
from hostd.cli.transcript import Card, Transcript, plan_lines
from hostd.client import types
from hostd.client.terminal import fit, plain

from .markdown import Renderer, Stream
from .scrollback import Scrollback

_SHOWN_OF_A_MESSAGE = 20
_SHOWN_OF_OWN_COMMAND = 100
_KEPT_OUTPUTS = 20
_USER_COMMAND = "user/command"


class ChatTranscript(Transcript):
    """A transcript that renders Markdown, and keeps shortened output for Ctrl-O."""

    head_lines, tail_lines = 3, 3

    def __init__(self, scrollback: Scrollback, *, verbose: bool) -> None:
        super().__init__(scrollback, answers=True, verbose=verbose)
        self.plan: list[tuple[str, Style]] = []
        self._scrollback = scrollback
        self._renderer = Renderer(coloured=scrollback.coloured)
        self._stream = Stream(self._renderer)
        self._folded: deque[tuple[str, str, bool]] = deque(maxlen=_KEPT_OUTPUTS)
        self._just_folded = False
        self._own_commands: dict[str, Card] = {}

    def preview(self, room: int) -> list[str]:
        """Return the unfinished end of the streaming message, and print its final lines."""
        self._scrollback.painted(self._stream.advance(self._scrollback.width, room))
        return self._stream.preview

    def interject(self) -> None:
        """Start a new block for the chat's own text. A streaming message continues below it."""
        self._current = None
        self._scrollback.gap()

    def ask_about(self, call_id: str) -> None:
        """Prepare for an approval request, placing it directly below its call if possible."""
        if self._current is None or self._current is not self._cards.get(call_id):
            self.interject()
        self.reviewed(call_id)

    def unfold(self) -> None:
        """Show in full the latest output that was folded; the next time, the one before."""
        self.interject()
        if not self._folded:
            self._scrollback.line("Nothing more is folded.", "dim")
            return
        title, text, is_diff = self._folded.pop()
        self._scrollback.line(title, "bold")
        if is_diff:
            self._scrollback.diff(text)
        else:
            self._scrollback.line(text.rstrip("\n"))

    def replay(self, events: list[types.LoggedEvent]) -> None:
        for event in events:
            if event["type"] == "message" and event.get("source") == _USER_COMMAND:
                title, _, output = event["text"].partition("\n$ ")[2].partition("\n")
                self.command_started("past", title)
                self.command_ended("past", output.removesuffix("[exit code 0]"), failed=False)
            self.show(event)

    def command_started(self, key: str, line: str) -> None:
        """Begin to draw a command that the user runs."""
        self._own_commands[key] = card = Card(f"! {line}", head_lines=_SHOWN_OF_OWN_COMMAND)
        self._print_title(card)

    def command_printed(self, key: str, text: str) -> None:
        self._stream_output(self._own_commands[key], text)

    def command_ended(self, key: str, output: str, *, failed: bool) -> None:
        """Draw the rest of its output. If it failed, the last line says how."""
        card, self._just_folded = self._own_commands.pop(key), False
        before, _, last = output.rpartition("\n")
        self._rest_of_output(card, before if failed else output)
        if failed:
            self._output(card, last, "red")
        if self._just_folded:
            self._folded.append((card.title, output, False))
        self._scrollback.status("")

    def _write_answer(self, text: str) -> None:
        self._stream.feed(text)

    def _end_answer(self) -> None:
        self._scrollback.painted(self._stream.finish(self._scrollback.width))
        self._stream = Stream(self._renderer)

    def _begin_block(self) -> None:
        self._end_answer()
        self.interject()

    def _on_message(self, event: types.Message) -> None:
        if event["role"] == "assistant":
            super()._on_message(event)
        elif not event.get("source"):
            self._begin_block()
            lines = plain(event["text"]).strip("\n").split("\n")
            for number, line in enumerate(lines[:_SHOWN_OF_A_MESSAGE]):
                self._scrollback.line(f"{' ' if number else '>'} {fit(line, 2000)}", "cyan")
            if len(lines) > _SHOWN_OF_A_MESSAGE:
                self._scrollback.line(f"  … {plural(len(lines), 'line')} in all", "dim")
            if images := event.get("images"):
                self._scrollback.line(f"  with {plural(len(images), 'image')}", "dim")

    def _on_approval_requested(self, event: types.ApprovalRequested) -> None:
        self._scrollback.status("An approval request will show when you stop typing…")

    def _on_plan_updated(self, event: types.PlanUpdated) -> None:
        self.plan = plan_lines(event) if event["plan"] and "turn_id" in event else []

    def _on_tool_finished(self, event: types.ToolFinished) -> None:
        card = self._cards.get(event["call_id"])
        self._just_folded = False
        super()._on_tool_finished(event)
        if card and self._just_folded:
            diff = card.diff if event["status"] == "completed" else None
            self._folded.append((card.title, diff or event["output"], bool(diff)))

    def _on_turn_finished(self, event: types.TurnFinished) -> None:
        super()._on_turn_finished(event)
        if self.plan:
            self._begin_block()
            for line, style in self.plan:
                self._scrollback.line(line, style)
            self.plan = []
        if event["status"] != "completed":
            self._begin_block()
            failed = event["status"] == "failed"
            self._scrollback.line(event.get("error") or "Cancelled.", "red" if failed else "yellow")
        if spent := tokens(event.get("usage") or {}):
            self._scrollback.line(spent, "dim")

    def _fold(self, lines: int) -> str:
        self._just_folded = True
        return f"… {plural(lines, 'line')} more (Ctrl-O) …"
