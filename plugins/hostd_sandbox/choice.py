"""Picks the first back end under which a trial run works."""

import os
import platform
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import anyio

from runtime_bridge import Limits, RuntimeBridge, SpawnError

from .backend import SHORTAGES, Backend, Command, Unavailable
from .bubblewrap import Bubblewrap
from .landlock import Landlock
from .seatbelt import Seatbelt
from .seccomp import ARCHITECTURES
from .settings import Settings
from .shared import SharedSandbox

RETRY_SECONDS = 60.0

_TRIAL_TIMEOUT = 20.0
# Makes the connection broker use every kernel permission that it needs.
_BROKER_TRIAL = """
from _socket import *
server = socket(); server.bind(("127.0.0.1", 0)); server.listen()
socket().connect(server.getsockname())
"""


@dataclass(frozen=True, slots=True)
class BackendChoice:
    """The back end that was chosen, if any, and why the others were not."""

    backend: Backend | None
    rejected: dict[str, str]
    """Why each back end that was preferred to it does not work."""
    provisional: bool = False
    """A trial failed for lack of resources, so a better back end may work later."""
    created_at: float = field(default_factory=time.monotonic)

    @property
    def stale(self) -> bool:
        """Whether it is time to run the trials again."""
        return self.provisional and time.monotonic() - self.created_at >= RETRY_SECONDS

    @property
    def causes(self) -> str:
        """The reasons for all rejections, as one line."""
        return "; ".join(f"{name} ({cause})" for name, cause in self.rejected.items())


async def choose(bridge: RuntimeBridge, settings: Settings) -> BackendChoice:
    """Try the back ends in order of preference, and return the first that works."""
    rejected, provisional = {}, False
    for name, make in _candidates(bridge, settings):
        if settings.backend not in ("auto", name):
            continue
        try:
            backend = make()
            await _run_trial(bridge, backend)
        except (Unavailable, SpawnError, OSError) as error:
            rejected[name] = str(error).rstrip(".")
            provisional |= _is_temporary(error)
        else:
            rejected.pop(name, None)
            return BackendChoice(backend, rejected, provisional)
    here = f"there is none for {platform.system()} on {platform.machine()}"
    return BackendChoice(None, rejected or {settings.backend: here}, provisional)


def _is_temporary(error: Unavailable | SpawnError | OSError) -> bool:
    if isinstance(error, Unavailable):
        return error.temporary
    return (error.errno if isinstance(error, OSError) else error.details.get("errno")) in SHORTAGES


def _candidates(
    bridge: RuntimeBridge, settings: Settings
) -> Iterator[tuple[str, Callable[[], Backend]]]:
    if platform.system() == "Darwin":
        yield "sandbox-exec", Seatbelt
    elif platform.system() == "Linux" and platform.machine() in ARCHITECTURES:
        for brokered in (True, False):
            yield "bubblewrap", partial(Bubblewrap, bridge, brokered=brokered)
        for brokered in (True, False):
            yield "landlock", partial(Landlock, settings.landlock_abi, brokered=brokered)


async def _run_trial(bridge: RuntimeBridge, backend: Backend) -> None:
    brokered = backend.status.enforces_hosts and not isinstance(backend, Seatbelt)
    argv = (sys.executable, "-I", "-S", "-c", _BROKER_TRIAL if brokered else "")
    env = {name: value for name, value in os.environ.items() if name == "LD_LIBRARY_PATH"}
    command = Command(argv, Path("/"), env, Limits("read-only"))
    with anyio.move_on_after(_TRIAL_TIMEOUT):
        with closing(SharedSandbox()) as shared, ExitStack() as lent:
            start = await backend.prepare(command, shared, lent)
            process = await start.open(bridge, Path("/"), stdin="null", stderr="stdout", grace=0)
        async with process:
            assert process.stdout
            output = b"".join([chunk async for chunk in process.stdout])
            if code := await process.wait():
                raise Unavailable.from_output(output, code)
            return
    raise Unavailable(f"a trial run did not end in {_TRIAL_TIMEOUT:g} s", temporary=True)
