"""The daemon's end of the programs in `child`. A job goes by pipe, since it may hold a key."""

import json
import os
import re
import sys
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Self

import anyio
from anyio.streams.buffered import BufferedByteReceiveStream

from runtime_bridge import InternalError, ModelError, OnDelta, Process, Progress, RuntimeBridge

MAX_REPORT_BYTES = 1 << 20
LAST_WORDS_BYTES = 1500
GRACE = 1.0
"""Neither program has anything to save."""
RUNTIME_VARIABLES = re.compile(r"HOME|PATH|TMPDIR|LANG|PYTHON[A-Z]+|(LC|LD|DYLD|GGML|CUDA|HIP)_\w+")
"""Those of the daemon's that Python and llama.cpp need."""


class Child:
    """A running program. It ends with the scope that it was started in."""

    def __init__(self, process: Process) -> None:
        assert process.stdin
        assert process.stdout
        assert process.stderr
        self._process = process
        self._stdin, self._stdout, self._stderr = process.stdin, process.stdout, process.stderr
        self._errors = b""
        self._ended = anyio.Event()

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
        child = cls(process)
        scope.spawn(child._listen)
        # If it has died already, `result` says why.
        with suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
            await child._stdin.send(json.dumps(job).encode() + b"\n")
        return child

    @property
    def running(self) -> bool:
        return self._process.returncode is None

    async def wait(self) -> None:
        await self._ended.wait()

    async def result(self, failure: str, on_delta: OnDelta) -> Any:
        """Pass on progress until the result comes. An error's message opens with `failure`."""
        reports = BufferedByteReceiveStream(self._stdout)
        with suppress(anyio.IncompleteRead):
            while True:
                match parse_report(await reports.receive_until(b"\n", MAX_REPORT_BYTES)):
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
        await self.wait()
        raise ModelError("bad_request", f"{failure}: {self.last_words()}")

    def last_words(self) -> str:
        code = self._process.returncode or 0
        end = f"was ended by signal {-code}" if code < 0 else f"exited with code {code}"
        words = self._errors.decode(errors="replace").strip()
        return f"its process {end}." + (f" It last wrote:\n{words}" if words else "")

    async def _listen(self) -> None:
        try:
            async for chunk in self._stderr:
                self._errors = (self._errors + chunk)[-LAST_WORDS_BYTES:]
            await self._process.wait()
        finally:
            self._ended.set()


def parse_report(line: bytes) -> object:
    try:
        return json.loads(line)
    except ValueError:  # a library printed something
        return None
