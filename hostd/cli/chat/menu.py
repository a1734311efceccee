"""A question shown in place of the composer, answered by a key, by arrows or by typing.

A key counts as an answer only if no other key follows it shortly. So a user who starts to type
"also" or "stop" just as a question appears approves nothing, and the text goes to the composer.
"""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import anyio
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.filters import Condition
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.keys import Keys

from hostd.cli.describe import Style
from hostd.client.terminal import one_line

_AFTER_A_KEY, _AFTER_A_WORD = 0.35, 1.0


@dataclass(frozen=True)
class Option:
    """One choice in a menu. `key` selects it with a single key press."""

    value: str
    label: str
    note: str = ""
    key: str = ""


@dataclass(frozen=True)
class Question:
    """What a menu asks, and its options."""

    title: str
    options: Sequence[Option] = ()
    free: bool = False
    """What is typed is the answer, unless an option is selected."""
    yields_to_text: bool = False
    """Typing anything but an option's key declines it, so that the text can be sent."""

    @property
    def by_key(self) -> bool:
        """Whether single keys answer. If so, nothing is preselected, so Enter does nothing."""
        return any(option.key for option in self.options)


class Menu:
    """Shows one question at a time, and waits for its answer."""

    def __init__(self, changed: Callable[[], None], no_answer: Callable[[str], None]) -> None:
        self.question: Question | None = None
        self.buffer = Buffer(multiline=False, on_text_changed=lambda _: self._select_first())
        self._changed = changed
        self._no_answer = no_answer
        self._typed = ""
        self._silence: asyncio.TimerHandle | None = None
        self._one_at_a_time = anyio.Lock()
        self._answered = anyio.Event()
        self._answer: str | None = None
        self._selected: int | None = None
        by_key = Condition(lambda: bool(self.question and self.question.by_key))
        self.keys = keys = KeyBindings()
        for key, step in (("up", -1), ("c-p", -1), ("down", 1), ("c-n", 1), ("tab", 1)):
            keys.add(key)(self._mover(step))
        keys.add("enter")(self._enter)
        keys.add("escape")(lambda _: self._settle(None))
        keys.add("c-c")(lambda _: self._settle(None))
        keys.add(Keys.Any, filter=by_key)(self._key)
        keys.add(Keys.BracketedPaste, filter=by_key)(lambda _: None)

    async def ask(self, question: Question) -> str | None:
        """The chosen option's value, or None for Esc."""
        async with self._one_at_a_time:
            self.question, self._answered = question, anyio.Event()
            self.buffer.reset()
            self._select_first()
            self._changed()
            try:
                await self._answered.wait()
            finally:
                self.question = None
                self._weigh_typed()
                self._changed()
            return self._answer

    def lines(self, room: int) -> list[tuple[str, Style]]:
        if not (question := self.question):
            return []
        options = self._options()
        first = max(0, (self._selected or 0) - room + 1)
        lines: list[tuple[str, Style]] = [(one_line(question.title), "yellow")]
        for number, option in list(enumerate(options))[first : first + room]:
            chosen = number == self._selected
            words = (
                option.key and f"[{option.key}]",
                option.label,
                option.note and f"· {option.note}",
            )
            label = one_line(" ".join(words))
            lines.append((f"> {label}", "cyan") if chosen else (f"  {label}", None))
        if (below := len(options) - first - room) > 0:
            lines.append((f"  … {below} more", "dim"))
        return lines

    def _options(self) -> list[Option]:
        words = self.buffer.text.casefold().split()
        return [
            option
            for option in (self.question.options if self.question else ())
            if all(word in f"{option.label} {option.note}".casefold() for word in words)
        ]

    def _select_first(self) -> None:
        asked = self.question
        unselected = not asked or asked.by_key or (asked.free and self.buffer.text)
        self._selected = None if unselected or not self._options() else 0

    def _mover(self, step: int) -> Callable[[KeyPressEvent], None]:
        def move(_: KeyPressEvent) -> None:
            if count := len(self._options()):
                here = (-1 if step > 0 else 0) if self._selected is None else self._selected
                self._selected = (here + step) % count

        return move

    def _enter(self, _: KeyPressEvent) -> None:
        if self._typed:
            self._typed = {"yes": "y", "no": "n"}.get(self._typed.lower(), self._typed)
            self._weigh_typed()
        elif self._selected is not None:
            self._settle(self._options()[self._selected].value)
        elif self.question and self.question.free:
            self._settle(self.buffer.text.strip())

    def _key(self, event: KeyPressEvent) -> None:
        if not event.data.isprintable():
            return
        if self._silence:
            self._silence.cancel()
        wait = _AFTER_A_WORD if self._typed else _AFTER_A_KEY
        self._silence = asyncio.get_running_loop().call_later(wait, self._weigh_typed)
        self._typed += event.data
        if self.question and self.question.yields_to_text and len(self._typed) > len("yes"):
            self._weigh_typed()

    def _weigh_typed(self) -> None:
        if self._silence:
            self._silence.cancel()
        typed, self._typed = self._typed, ""
        if chosen := [
            option for option in self._options() if typed and option.key == typed.lower()
        ]:
            self._settle(chosen[0].value)
        elif typed:
            self._no_answer(typed)
            if self.question and self.question.yields_to_text:
                self._settle(None)

    def _settle(self, answer: str | None) -> None:
        """Give the keyboard back at once: the next key may be here before the asker wakes."""
        self._answer, self.question = answer, None
        self._answered.set()
        self._changed()
