"""`fs/read_text_file` and `fs/write_text_file`.

A sandboxed process does the reading and writing. The harness runs meanwhile, so if the Host did
it, a folder could be swapped for a link between the check and the use.
"""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import anyio
from acp import RequestError, schema

from runtime_bridge import Effects, HostError, base_environment

from .actions import AllowedAction, GatedActions
from .calls import unified_diff
from .peer import Json

MAX_FILE = 16 << 20
_TIMEOUT = 30.0
_WRITE = 'mkdir -p -- "${1%/*}/" && cat > "$1"'
_LINE = re.compile(r"[^\n]*\n|[^\n]+")


class FileRequests:
    """The handlers of a harness's `fs/*` requests."""

    def __init__(self, actions: GatedActions) -> None:
        self._actions = actions

    async def read(self, params: Json) -> Json:
        request = schema.ReadTextFileRequest.model_validate(params)
        path = await self._resolve(request.path)
        if self._actions.turn.limits.can_read(path) and not os.path.lexists(path):
            raise RequestError.resource_not_found(request.path)
        allowed = await self._actions.authorize(
            "read_file", {"path": str(path)}, Effects(reads=(path,))
        )
        with self._actions.reporting_failure(allowed):
            lines = _LINE.findall(self._actions.mask(await self._text(allowed, path)))
        lines = lines[max((request.line or 1) - 1, 0) :][: request.limit]
        self._actions.report.finish(allowed.call_id, "completed", f"Lines read: {len(lines)}.")
        return {"content": "".join(lines)}

    async def write(self, params: Json) -> Json:
        request = schema.WriteTextFileRequest.model_validate(params)
        path, data = await self._resolve(request.path), request.content.encode(errors="replace")
        if len(data) > MAX_FILE:
            raise HostError(
                f"The file is larger than {MAX_FILE >> 20} MiB. Write it with a command."
            )
        old = None
        if self._actions.turn.limits.can_read(path) and os.path.lexists(path):
            old = await self._text(AllowedAction(call_id=""), path)
        diff = unified_diff(str(path), old, request.content)
        effects = Effects("patch", reads=(path,), writes=(path,), diff=diff)
        allowed = await self._actions.authorize("write_file", {"path": str(path)}, effects)
        with self._actions.reporting_failure(allowed):
            await self._run(allowed, ["/bin/sh", "-c", _WRITE, "sh", str(path)], data)
        self._actions.report.finish(allowed.call_id, "completed", f"Wrote {path}.", diff=diff)
        return {}

    async def _resolve(self, path: str) -> Path:
        """Return where the file is on the machine, since the harness may have its own /tmp."""
        turn, sandbox = self._actions.turn, self._actions.sandbox
        limits = turn.limits.in_sandbox(await sandbox.status()) if sandbox else turn.limits
        try:
            return Path(os.path.realpath(limits.locate(turn.cwd / path)))
        except ValueError:
            raise HostError(f"{path[:200]!r} cannot be the path of a file.") from None

    async def _text(self, allowed: AllowedAction, path: Path) -> str:
        if not os.path.isfile(path):  # noqa: PTH113 (pathlib raises for a name that is too long)
            raise HostError(f"{path} is not a file.")
        data = await self._run(allowed, ["head", "-c", str(MAX_FILE + 1), "--", str(path)])
        if len(data) > MAX_FILE:
            raise HostError(f"{path} is larger than {MAX_FILE >> 20} MiB. Read it with a command.")
        try:
            return data.decode()
        except UnicodeDecodeError:
            raise HostError(f"{path} is not UTF-8 text. Read it with a command.") from None

    async def _run(self, allowed: AllowedAction, argv: Sequence[str], given: bytes = b"") -> bytes:
        turn = self._actions.turn
        # never run a program from the workspace
        env = base_environment(turn.env) | {"PATH": os.defpath}
        process = await self._actions.open_process(
            allowed, argv, cwd=turn.cwd, env=env, stdin="pipe"
        )
        assert process.stdin
        assert process.stdout
        async with process:
            with anyio.move_on_after(_TIMEOUT):
                with suppress(anyio.BrokenResourceError):  # its output says why
                    await process.stdin.send(given)
                process.stdin.close()
                output = b"".join([chunk async for chunk in process.stdout])
                if await process.wait():
                    raise HostError(output[-1_000:].decode(errors="replace").strip())
                return output
        raise HostError(f"{argv[-1]} did not answer within {_TIMEOUT:g} s.")
