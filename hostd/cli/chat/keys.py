"""The keys that act on the turn or on the chat. Those that edit are the composer's."""

from __future__ import annotations

from time import monotonic
from typing import TYPE_CHECKING

from prompt_toolkit.filters import Condition, has_completions, is_searching
from prompt_toolkit.key_binding import KeyPressEvent

if TYPE_CHECKING:
    from .chat import Chat

HELP = (
    ("Enter", "send; during a turn, steer it"),
    ("Tab", "complete; during a turn, queue for after it"),
    ("Ctrl-J", "new line; also Alt-Enter, or \\ and Enter"),
    ("Esc", "cancel the turn; twice, rewind"),
    ("↑ ↓ Ctrl-R", "earlier messages, and search in them"),
    ("Ctrl-G", "write in $VISUAL or $EDITOR"),
    ("Ctrl-O", "show folded output in full"),
    ("Ctrl-D", "exit; asks first if something still runs"),
    ("@file", "name a file; a picture is attached"),
    ("!command", "run it yourself, unconfined; the model sees the output"),
)

_AGAIN_WITHIN = 2.0


class ControlKeys:
    """Binds the keys that cancel, queue, rewind and exit."""

    def __init__(self, chat: Chat) -> None:
        self._chat = chat
        self._view = view = chat.view
        self._draft = draft = view.composer.buffer
        add = view.keys.add
        composing = Condition(lambda: view.menu.question is None) & ~is_searching
        working = Condition(lambda: view.status.turn_since is not None)
        add("escape", filter=composing)(self._escape)
        add("c-c", filter=composing)(self._interrupt)
        add("c-d", filter=composing & Condition(lambda: not draft.text))(
            lambda _: chat.submit("/exit")
        )
        add("c-o")(lambda _: view.transcript.unfold())
        add("c-z")(lambda event: event.app.suspend_to_background())
        add("tab", filter=composing & working & ~has_completions)(self._queue)

    def _queue(self, _: KeyPressEvent) -> None:
        if text := self._view.composer.take().strip():
            self._view.status.waiting.append(("queued", text))

    def _escape(self, _: KeyPressEvent) -> None:
        if self._draft.complete_state:
            self._draft.cancel_completion()
        elif not (self._chat.cancel() or self._draft.text) and self._again("Esc again to rewind"):
            self._chat.submit("/rewind")

    def _interrupt(self, _: KeyPressEvent) -> None:
        if self._draft.text:
            self._view.composer.take()
        elif not self._chat.cancel() and self._again("Ctrl-C again to leave"):
            self._chat.submit("/exit")

    def _again(self, hint: str) -> bool:
        """Whether this is the second press of a key. After the first, say what that would do."""
        status = self._view.status
        second = status.hint == hint
        status.hint, status.hint_until = "" if second else hint, monotonic() + _AGAIN_WITHIN
        return second
