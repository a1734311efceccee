"""Names the plugin that blocks the event loop, and interrupts one that will not let go.

A blocked loop can notice nothing, so a thread asks it for a sign of life, and reads its stack when
none comes.
"""

import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterable
from types import FrameType

from runtime_bridge import RuntimeBridge
from runtime_bridge.kernel import Scope

WARN_AFTER = 1.0
INTERRUPT_AFTER = 30.0


class Watchdog:
    """A thread that notices a blocked event loop."""

    def __init__(self, scope: Scope, plugins: Callable[[], Iterable[Scope]]) -> None:
        self._scope = scope
        self._plugins = plugins
        self._loop_thread = threading.get_ident()
        self._answered = threading.Event()
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._watch, name="hostd-watchdog", daemon=True)
        # Only a signal gets a thread out of a blocking call, and only the main one takes signals.
        self._can_interrupt = (
            threading.current_thread() is threading.main_thread()
            and signal.getsignal(signal.SIGUSR2) == signal.SIG_DFL
        )

    def start(self) -> None:
        self._scope.defer(self._stop)
        if self._can_interrupt:
            signal.signal(signal.SIGUSR2, self._interrupt)
        self._thread.start()

    def _stop(self) -> None:
        self._stopping.set()
        self._answered.set()
        self._thread.join()
        if self._can_interrupt:
            signal.signal(signal.SIGUSR2, signal.SIG_DFL)

    def _watch(self) -> None:
        while not self._stopping.wait(WARN_AFTER / 2):
            self._answered.clear()
            try:
                self._scope.supervisor.loop.call_soon_threadsafe(self._answered.set)
            except RuntimeError:  # the loop was closed under its Host
                return
            self._await_answer()

    def _await_answer(self) -> None:
        asked, named = time.monotonic(), None
        while not (self._stopping.is_set() or self._answered.wait(WARN_AFTER)):
            culprit = self._culprit(sys._current_frames().get(self._loop_thread))
            if culprit is None:
                continue
            scope, site = culprit
            if scope is not named:
                named = scope
                RuntimeBridge(scope).log.warning(
                    f"{scope.name} blocks the event loop at {site}."
                    " Await instead, or use anyio.to_thread.run_sync."
                )
            if self._can_interrupt and time.monotonic() - asked > INTERRUPT_AFTER:
                asked = time.monotonic()
                signal.pthread_kill(self._loop_thread, signal.SIGUSR2)

    def _interrupt(self, number: int, frame: FrameType | None) -> None:
        if not self._answered.is_set() and self._culprit(frame):
            raise TimeoutError(f"it blocked the event loop for {INTERRUPT_AFTER:g} s")

    def _culprit(self, innermost: FrameType | None) -> tuple[Scope, str] | None:
        """The plugin whose code is nearest the top of a stack, and its line."""
        scopes = [scope for scope in self._plugins() if scope.activation.source]
        for frame, line in traceback.walk_stack(innermost) if innermost else ():
            for scope in scopes:
                if scope.activation.wrote(frame.f_code.co_filename):
                    return scope, f"{frame.f_code.co_filename}:{line}"
        return None
