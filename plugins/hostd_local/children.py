"""The daemon's end of the programs in `child`. A job goes by pipe, since it may hold a key."""

import os
import re
import sys
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Self

from runtime_bridge import (
    InternalError,
    ModelError,
    OnDelta,
    PeerEnded,
    Progress,
    RuntimeBridge,
    StdioPeer,
)

MAX_REPORT_BYTES = 1 << 20
GRACE = 1.0
"""Neither program has anything to save."""
RUNTIME_VARIABLES = re.compile(r"HOME|PATH|TMPDIR|LANG|PYTHON[A-Z]+|(LC|LD|DYLD|GGML|CUDA|HIP)_\w+")
"""Those of the daemon's that Python and llama.cpp need."""


class Child:
    """A running program. It ends with the scope that it was started in."""

    def __init__(self, peer: StdioPeer) -> None:
        self._peer = peer

    @classmethod
    async def start(
        cls, scope: RuntimeBridge, program: str, job: Mapping[str, object], env: Mapping[str, str]
    ) -> Self:
        inherited = {k: v for k, v in os.environ.items() if RUNTIME_VARIABLES.fullmatch(k)}
        process = await scope.open_process(
            [sys.executable, "-P", "-m", f"{__package__}.child.{program}"],
            env=inherited | dict(env),
            grace=GRACE,
        )
        peer = StdioPeer(scope, process, max_line=MAX_REPORT_BYTES)
        await peer.send(job)
        return cls(peer)

    @property
    def running(self) -> bool:
        return self._peer.process.returncode is None

    async def wait(self) -> None:
        await self._peer.wait()

    async def result(self, failure: str, on_delta: OnDelta) -> Any:
        """Pass on progress until the result comes. An error's message opens with `failure`."""
        with suppress(PeerEnded):
            while True:
                match await self._peer.receive():
                    case {"progress": progress}:
                        on_delta(Progress(**progress))
                    case {"result": result}:
                        return result
                    case {"error": {"kind": kind, "message": message}}:
                        raise ModelError(kind, f"{failure}: {message}")
                    case {"bug": {"error": error, "frames": frames}}:
                        bug = RuntimeError(error)
                        bug.add_note(f"In the child process:\n{frames}")
                        raise InternalError.logged(bug)
        raise ModelError("bad_request", f"{failure}: {self.exit_message()}")

    def exit_message(self) -> str:
        return self._peer.explain(f"its process {self._peer.cause}")
