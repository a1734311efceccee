"""Where a message is written: several lines, history, pastes, and completion of `/` and `@`."""

import re
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import anyio
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.completion import CompleteEvent, Completer, Completion, ThreadedCompleter
from prompt_toolkit.document import Document
from prompt_toolkit.filters import has_completions, is_searching
from prompt_toolkit.history import FileHistory
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.keys import Keys

from hostd.cli.describe import plural
from hostd.client.terminal import plain

from .mentions import Files, dropped_picture, mention

_FOLD_PASTES_OVER = 12, 1500  # lines, characters
_REMEMBERED = 2000
_PAUSE, _PAUSE_IN_A_DRAFT = 0.5, 1.2


class _History(FileHistory):
    """The file of past messages, readable only by its owner. Write errors are ignored."""

    max_bytes: int | None = 0
    """Nothing is written until the configuration is known."""

    def configure(self, table: Mapping[str, Any]) -> None:
        """Apply the table `[history]` of config.toml."""
        self.max_bytes = 0 if table.get("persistence") == "none" else table.get("max_bytes")

    def load_history_strings(self) -> Iterator[str]:
        with suppress(OSError):
            yield from islice(super().load_history_strings(), _REMEMBERED)

    def store_string(self, string: str) -> None:
        if self.max_bytes == 0:
            return
        with suppress(OSError):
            (file := Path(str(self.filename))).touch(0o600)
            super().store_string(string)
            if self.max_bytes and file.stat().st_size > self.max_bytes:
                newest = file.read_bytes()[-self.max_bytes :]
                file.write_bytes(b"".join(newest.partition(b"\n# ")[1:]))  # whole entries only


class Suggestions(Completer):
    """Completes `/commands` and `@files`."""

    def __init__(self) -> None:
        self.commands: Mapping[str, str] = {}
        self.files = Files(Path())

    def get_completions(self, document: Document, event: CompleteEvent) -> Iterator[Completion]:
        if re.fullmatch(r"/[\w:-]*", typed := document.text):
            for name, summary in self.commands.items():
                if name.startswith(typed[1:]):
                    yield Completion(f"/{name} ", -len(typed), f"/{name}", summary)
        elif found := re.search(r"(?<!\S)@(\S*)$", document.current_line_before_cursor):
            for path in map(plain, self.files.matching(found[1])):
                ending = "" if path.endswith("/") else " "
                yield Completion(mention(path) + ending, -len(found[0]), path)


class Composer:
    """The input box in which the user writes a message."""

    def __init__(self, history: Path, submit: Callable[[str], None]) -> None:
        self.suggestions = Suggestions()
        self.history = _History(history)
        self.buffer = Buffer(
            history=self.history,
            completer=ThreadedCompleter(self.suggestions),
            complete_while_typing=True,
            on_text_changed=self._touched,
            tempfile_suffix=".md",
        )
        self._submit = submit
        self._pastes: dict[str, str] = {}
        self._touched_at = 0.0
        self.keys = keys = KeyBindings()
        keys.add("enter", filter=~is_searching)(self._enter)
        keys.add("tab", filter=has_completions)(lambda _: self._complete())
        keys.add("c-j")(lambda _: self.buffer.insert_text("\n"))
        keys.add("escape", "enter")(lambda _: self.buffer.insert_text("\n"))
        keys.add("escape", *"[13;2u")(lambda _: self.buffer.insert_text("\n"))
        keys.add(Keys.BracketedPaste)(self._paste)
        keys.add("c-g")(self._edit)

    def offer(self, text: str) -> None:
        """Put text back for editing, in front of whatever has been typed since."""
        if text:
            self.buffer.document = Document(text + self.buffer.text)

    async def pause(self) -> None:
        """Wait until the user is not typing, so that no key of a message answers a question."""
        since = time.monotonic()
        while True:
            wanted = _PAUSE_IN_A_DRAFT if self.buffer.text else _PAUSE
            if (left := max(since, self._touched_at) + wanted - time.monotonic()) <= 0:
                return
            await anyio.sleep(left)

    def _touched(self, _: Buffer) -> None:
        self._touched_at = time.monotonic()

    def _enter(self, event: KeyPressEvent) -> None:
        buffer = self.buffer
        if event.data != "\r" or buffer.document.char_before_cursor == "\\":  # as with Shift
            if event.data == "\r":
                buffer.delete_before_cursor()
            buffer.insert_text("\n")
            return
        typed = buffer.text
        self._complete()
        if buffer.text.rstrip() != typed.rstrip() and not re.fullmatch(r"/[\w:-]* ?", typed):
            return  # it chose a file, and the message may go on
        if text := self.take().strip():
            self._submit(text)

    def _complete(self) -> None:
        if (state := self.buffer.complete_state) and state.completions:
            self.buffer.apply_completion(state.current_completion or state.completions[0])
        self.buffer.complete_state = None

    def _paste(self, event: KeyPressEvent) -> None:
        text = plain(re.sub(r"\r\n?", "\n", event.data))
        lines = text.rstrip("\n").count("\n") + 1
        if picture := dropped_picture(text):
            text = f"{mention(picture)} "
        elif lines > _FOLD_PASTES_OVER[0] or len(text) > _FOLD_PASTES_OVER[1]:
            label = f"[paste {len(self._pastes) + 1}: {plural(lines, 'line')}]"
            self._pastes[label], text = text, label
        self.buffer.insert_text(text, fire_event=False)

    def _edit(self, event: KeyPressEvent) -> None:
        self.buffer.document = Document(self._expanded())
        self.buffer.open_in_editor()

    def _expanded(self) -> str:
        labels = r"\[paste \d+: [^]\[]+\]"
        return re.sub(labels, lambda found: self._pastes.get(found[0], found[0]), self.buffer.text)

    def take(self) -> str:
        """Empty the composer. What it held goes into the history."""
        text = self._expanded()
        if text.strip() and text not in self.buffer.history.get_strings()[-1:]:
            self.buffer.history.append_string(text)
        self.buffer.reset()
        self._pastes.clear()
        return text
