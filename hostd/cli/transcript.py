"""Draws a session's events for a person: the plan, commands with their output, diffs, answers.

Deltas are a preview that may have gaps, so what was drawn from them is always checked against the
logged event that follows.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from hostd.cli.describe import Style, headline, plural, progress_bar, replacement, styled_diff
from hostd.cli.screen import Screen
from hostd.client.terminal import fit, one_line

if TYPE_CHECKING:
    from hostd.client import types

_TITLE_LINES = 8
_DIFF_LINES = 200
_LINE_CELLS = 400
_STEPS: dict[str, tuple[str, Style]] = {
    "completed": ("[x]", "dim"),
    "in_progress": ("[>]", "cyan"),
    "pending": ("[ ]", None),
}


class Card:
    """What has been drawn of one call."""

    def __init__(self, title: str, diff: str | None = None, *, head_lines: int = 0) -> None:
        self.title = title
        self.head_lines = head_lines
        """How many lines to show before folding, if not the transcript's number."""
        self.diff = diff
        self.shown: list[str] = []
        self.partial = ""
        self.titled = False


class Transcript:
    """Draws events on a screen. Without `answers`, the caller prints the final answer."""

    head_lines, tail_lines = 8, 12

    def __init__(self, screen: Screen, *, answers: bool, verbose: bool = False) -> None:
        self._screen = screen
        self._answers = answers
        self.verbose = verbose
        self._streamed: list[str] = []
        self._held = ""  # a message that is the answer, unless more work follows
        self._thought = ""
        self._thought_shown = False
        self._label = ""
        self._cards: dict[str, Card] = {}
        self._current: Card | None = None

    def show(self, event: types.Event) -> None:
        if draw := getattr(self, f"_on_{event['type'].replace('.', '_')}", None):
            draw(event)

    def replay(self, events: list[types.LoggedEvent]) -> None:
        """Draw past events, including the user's messages and every answer."""
        answers, self._answers = self._answers, True
        for event in events:
            if event["type"] == "message" and event["role"] == "user" and not event.get("source"):
                self._screen.line()
                self._screen.line(f"> {fit(one_line(event['text'][:2000]), _LINE_CELLS)}", "bold")
            elif event["type"] == "turn.finished" and event["status"] != "completed":
                self._screen.line(event.get("error") or "The turn was aborted.", "red")
            else:
                self.show(event)
        self._answers = answers
        self._screen.end_line()

    def reviewed(self, call_id: str) -> None:
        """The user has just seen this call's diff in a question, so it is not drawn again."""
        if card := self._cards.get(call_id):
            card.diff = None

    def break_off(self) -> None:
        """Abandon the message that is being streamed."""
        self._streamed.clear()
        self._thought = ""
        self._end_answer()

    def _on_turn_started(self, event: types.TurnStarted) -> None:
        self._screen.status("Working…")

    def _on_turn_finished(self, event: types.TurnFinished) -> None:
        if self._held != event.get("text"):
            self._release()
        self._held = self._thought = self._label = ""
        self._streamed.clear()
        self._cards.clear()
        self._end_answer()

    def _on_progress(self, event: types.Progress) -> None:
        if self._screen.can_redraw:
            self._screen.status(progress_bar(event))
        elif event["label"] != self._label:
            self._label = event["label"]
            self._screen.line(f"{self._label}…")

    def _on_notice(self, event: types.Notice) -> None:
        self._release()
        self._end_answer()
        self._screen.line(event["text"], "yellow")

    def _on_model_retrying(self, event: types.Retrying) -> None:
        self.break_off()
        self._screen.line(
            f"{event['message']} Trying again in {event['delay']:.1f} s "
            f"({event['attempt']} of {event['max_attempts']}).",
            "yellow",
        )

    def _on_reasoning_delta(self, event: types.ReasoningDelta) -> None:
        if self.verbose:
            self._thought_shown = True
            self._screen.write(event["text"], "dim")
        else:
            self._thought = (self._thought + event["text"])[:_LINE_CELLS]
            self._screen.status(f"Thinking: {self._thought}")

    def _on_text_delta(self, event: types.TextDelta) -> None:
        if self._answers:
            if not self._streamed:
                self._begin_message(self._thought)
            self._streamed.append(event["text"])
            self._write_answer(event["text"])

    def _on_message(self, event: types.Message) -> None:
        if event["role"] != "assistant":
            return
        text, streamed = event["text"], "".join(self._streamed)
        if not streamed:
            self._begin_message(event.get("reasoning") or "")
        self._streamed.clear()
        self._thought, self._thought_shown = "", False
        if not (self._answers or event.get("calls")):
            self._held = text
        elif text.startswith(streamed):
            self._write_answer(text[len(streamed) :])
        elif text.strip() != streamed.strip():
            self._end_answer()
            self._screen.line("(Some of that was skipped. In full:)", "dim")
            self._write_answer(text)
        self._end_answer()

    def _write_answer(self, text: str) -> None:
        self._screen.write(text)

    def _end_answer(self) -> None:
        self._screen.end_line()

    def _begin_message(self, thought: str) -> None:
        self._release()
        self._begin_block()
        if thought.strip() and not self._thought_shown:
            brief = thought if self.verbose else fit(one_line(thought[:_LINE_CELLS]), 160)
            self._screen.line(f"Thinking: {brief}", "dim")

    def _begin_block(self) -> None:
        self._current = None
        self._screen.end_line()

    def _release(self) -> None:
        if self._held:
            self._screen.line(self._held.rstrip("\n"))
            self._held = ""

    def _on_plan_updated(self, event: types.PlanUpdated) -> None:
        self._release()
        self._begin_block()
        for line, style in plan_lines(event):
            self._screen.line(line, style)

    def _on_surface_replaced(self, event: types.SurfaceReplaced) -> None:
        if words := replacement(event):
            self._release()
            self._begin_block()
            self._screen.line(words, "yellow")

    def _on_tool_started(self, event: types.ToolStarted) -> None:
        self._release()
        card = self._cards[event["call_id"]] = Card(headline(event), event.get("diff"))
        # The plan speaks for itself. Beside another call, a title waits for its output.
        if event["tool"] != "update_plan" and (
            len(self._cards) == 1 or event.get("observed") or "turn_id" not in event
        ):
            self._print_title(card)

    def _on_tool_delta(self, event: types.ToolDelta) -> None:
        if card := self._cards.get(event["call_id"]):
            self._stream_output(card, event["text"])

    def _stream_output(self, card: Card, text: str) -> None:
        *lines, partial = (card.partial + text).split("\n")
        card.partial = partial[-8 * _LINE_CELLS :]
        head = card.head_lines or self.head_lines
        for line in lines if self.verbose else lines[: head - len(card.shown)]:
            card.shown.append(line)
            self._output(card, line)
        hidden = lines[-1] if lines and len(card.shown) >= head else ""
        self._screen.status(_last_drawn(card.partial or hidden))

    def _on_tool_finished(self, event: types.ToolFinished) -> None:
        card = self._cards.pop(event["call_id"], None) or Card(event["tool"])
        completed = event["status"] == "completed"
        output = "\n".join(filter(None, (event["output"].rstrip("\n"), event.get("error"))))
        if not completed:
            before, _, last = output.rpartition("\n")
            is_command = "timed_out" in (event.get("details") or {})  # whose output has a footer
            is_refusal = event["status"] in ("denied", "interrupted") and not before
            explains_itself = is_command or is_refusal
            self._rest_of_output(card, before if explains_itself else output)
            self._output(card, last if explains_itself else event["status"], "red")
        elif card.diff:
            self._diff(card, card.diff)
        elif event["tool"] != "update_plan":
            if not card.titled:
                self._print_title(card)
            self._rest_of_output(card, output)
        self._screen.status("Working…")

    def _rest_of_output(self, card: Card, output: str) -> None:
        lines = output.rstrip("\n").split("\n") if output.strip() else []
        pairs = enumerate(zip(lines, card.shown, strict=False))
        same = next((n for n, (line, shown) in pairs if line != shown), len(card.shown))
        head = max(same, card.head_lines or self.head_lines)
        skipped = len(lines) - head - self.tail_lines
        if skipped > 1 and not self.verbose:
            lines[head : -self.tail_lines] = [self._fold(skipped)]
        for line in lines[same:]:
            self._output(card, line)

    def _output(self, card: Card, line: str, style: Style = "dim") -> None:
        self._print_title(card)
        self._screen.line(f"  {self._clip(_last_drawn(line))}", style)

    def _diff(self, card: Card, diff: str) -> None:
        self._print_title(card)
        lines = list(styled_diff(diff))
        shown = lines if self.verbose else lines[:_DIFF_LINES]
        for line, style in shown:
            self._screen.line(f"  {self._clip(line)}", style)
        if len(shown) < len(lines):
            self._screen.line(f"  {self._fold(len(lines) - len(shown))}", "dim")

    def _print_title(self, card: Card) -> None:
        """Print a call's title, unless the lines above already belong to that call."""
        if card is not self._current:
            self._begin_block()
            self._current, card.titled = card, True
            lines = card.title.rstrip().split("\n")
            if len(lines) > _TITLE_LINES and not self.verbose:
                lines[_TITLE_LINES:] = ["…"]
            self._screen.line("\n  ".join(map(self._clip, lines)), "bold")

    def _fold(self, lines: int) -> str:
        return f"… {plural(lines, 'line')} more …"

    def _clip(self, line: str) -> str:
        return line if self.verbose else fit(line, _LINE_CELLS)


def plan_lines(event: types.PlanUpdated) -> list[tuple[str, Style]]:
    """Return a plan as the styled lines of a checklist."""
    explanation = event.get("explanation")
    heading = f"Plan: {one_line(explanation)}" if explanation else "Plan"
    lines: list[tuple[str, Style]] = [(heading, "bold")]
    for step in event["plan"]:
        box, style = _STEPS.get(step["status"], _STEPS["pending"])
        lines.append((f"  {box} {one_line(step['step'])}", style))
    return lines


def _last_drawn(line: str) -> str:
    """What would be left of a line that redraws itself, as a progress bar does."""
    return line.rstrip("\r").rpartition("\r")[2]
