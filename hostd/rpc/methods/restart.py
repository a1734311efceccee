"""Handles `host.restart`: tries the new build, and brings the Host's work to rest.

The Host then closes with its turns suspended, and `daemon.py` replaces the process.
"""

import errno
import json
import os
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import anyio

from runtime_bridge import Caller, HostError, RuntimeBridge, protocol

from ...config.schema import Environment
from ...gate.approvals import ApprovalQueue
from ...gate.questions import QuestionQueue
from ...home import Home
from ...loader.loader import Loader
from ...turns.table import TurnTable
from ...wire import decode_line
from ..dispatch import Dispatcher

FORMAT = 2
"""Of what one process hands to the next. A build that cannot read it must have another number."""
FIRST_HOLD = 5.0
TRIAL_SECONDS = 120.0

_POLL = 0.02
_PROGRESS_EVERY = 0.5
_MAX_TRIAL_OUTPUT = 1 << 20
_OUTLAST_A_RESTART = ("turn.run", "turn.wait", "host.restart")


@dataclass(frozen=True, slots=True)
class Successor:
    """The interpreter and the environment with which the daemon goes on."""

    python: str
    env: Mapping[str, str]

    def command(self, home: Home, *flags: str) -> list[str]:
        return [self.python, "-P", "-m", "hostd.daemon", "--home", str(home.path), *flags]


@dataclass(eq=False)
class RestartMethod:
    """Prepares a hand-over. Until it calls `hand_over`, any failure leaves the Host as it was."""

    _home: Home
    _turns: TurnTable
    _approvals: ApprovalQueue
    _questions: QuestionQueue
    _dispatcher: Dispatcher
    _loader: Loader
    _on_demand: bool
    _hand_over: Callable[[Successor], int] | None
    """Suspends the turns at once, and returns how many. None unless this Host is the daemon."""
    _under_way: bool = False

    async def restart(
        self, caller: Caller, python: Path | None = None, env: Environment | None = None
    ) -> protocol.HandOver:
        """Go on in a new process, with the running turns. It is called off if the caller leaves.

        It sends `host.waiting` while work has to finish. `python` has the build to run.
        `env` replaces the environment of a daemon that was started on demand.
        """
        if self._hand_over is None:
            raise HostError("Only a daemon can be restarted, and this Host is none.")
        if (python or env) and not caller.name.startswith("uid "):
            raise HostError(
                "Only a client of the socket may choose python or env.", kind="forbidden"
            )
        if self._under_way:
            raise HostError("A restart is under way already. Wait for it.", kind="busy")
        variables = env if env is not None and self._on_demand else os.environ
        successor = Successor(str(python or sys.executable), dict(variables))
        self._under_way = True
        try:
            await self._try_out(successor, caller.bridge)
            await self._come_to_rest(caller)
            return {"turns": self._hand_over(successor)}
        finally:
            self._under_way = False
            self._turns.release(keep=())

    async def _try_out(self, successor: Successor, owner: RuntimeBridge) -> None:
        """Raise unless the new build starts as a private Host, with the plugins that run now."""
        plugins = [name for name in self._loader.plugins if self._loader.is_active(name)]
        exclusive = [name for name in plugins if self._loader.plugins[name].exclusive]
        inheritance = {"plugins": self._loader.by_hand(), "import_only": exclusive}
        output = b""
        with anyio.move_on_after(TRIAL_SECONDS) as time_limit:
            async with owner.child("trial") as trial:
                process = await trial.open_process(
                    successor.command(self._home, "--trial", json.dumps(inheritance)),
                    cwd="/",
                    env=successor.env,
                    stdin="null",
                    stderr="stdout",
                )
                assert process.stdout
                async for chunk in process.stdout:
                    output = (output + chunk)[-_MAX_TRIAL_OUTPUT:]
                await process.wait()
        if time_limit.cancelled_caught:
            output = f"it was not ready after {TRIAL_SECONDS:.0f} s".encode()
        if cause := _why_unfit(output.strip().rpartition(b"\n")[2], plugins):
            raise HostError(
                f"The new build cannot take over: {cause}\nThe daemon goes on as it was."
                " Fix that and try again. `hostd restart --now` makes no trial, and aborts turns.",
                kind="restart_failed",
            )

    async def _come_to_rest(self, caller: Caller) -> None:
        """Return in the tick in which nothing is in the way.

        One long call must not stall every other turn. So if the work is not at rest in time, the
        others go on until some of the slow work has ended. Each new try holds them twice as long.
        """
        hold, told, next_word = FIRST_HOLD, None, 0.0

        async def wait() -> None:
            nonlocal told, next_word
            if anyio.current_time() >= next_word:
                if (work := list(self._obstacles().values())) != told:
                    caller.notify("host.waiting", dict(protocol.HostWaiting(work=work)))
                told, next_word = work, anyio.current_time() + _PROGRESS_EVERY
            await anyio.sleep(_POLL)

        while True:
            self._turns.hold()
            give_way = anyio.current_time() + hold
            while (slow := self._obstacles().keys()) and anyio.current_time() < give_way:
                await wait()
            if not slow:
                return
            self._turns.release(keep=slow)
            while slow <= self._obstacles().keys():
                await wait()
            hold *= 2

    def _obstacles(self) -> dict[object, str]:
        """The turns, requests and plugins that must get further first, each with a description."""
        turns = self._turns.running()
        waiting = self._approvals.waiting_calls() | self._questions.waiting_calls()
        parents = {turn.env.session.state.settings.parent for turn in turns}
        found: dict[object, str] = {
            turn: f"session {turn.env.session.id}: {obstacle}"
            for turn in turns
            if (obstacle := turn.obstacle(waiting, has_sub_agents=turn.env.session.id in parents))
        }
        for request, method in self._dispatcher.running.items():
            if method not in _OUTLAST_A_RESTART:
                found[request] = f"a client's request {method[:100]}"
        for name, plugin in self._loader.plugins.items():
            for generation in (each for each in plugin.generations if each.scope.closing):
                found[generation] = f"the plugin {name} to finish closing"
        return found


def _why_unfit(last_line: bytes, plugins: list[str]) -> str | None:
    try:
        report: dict[str, Any] = dict(decode_line(last_line))
    except (ValueError, TypeError):
        return last_line.decode(errors="replace").removeprefix("hostd: ") or "it said nothing"
    if report.get("format") != FORMAT:
        return "it does not read what this build hands over"
    failed = (reason for name, reason in report["failed_plugins"].items() if name in plugins)
    # The daemon itself may hold that port. If another program does, the real start finds out.
    port_taken = os.strerror(errno.EADDRINUSE).lower()
    causes = (reason for reason in failed if port_taken not in reason.lower())
    return report["config_error"] or next(causes, None)
