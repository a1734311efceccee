"""Runs git's plumbing with none of the user's or the workspace's programs switched on."""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

import anyio

from runtime_bridge import HostError, RuntimeBridge, base_environment

MAX_OUTPUT = 256 << 20

_NO_CONFIGURATION = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_ATTR_NOSYSTEM": "1",
    "LC_ALL": "C",
}


class Git:
    def __init__(self, bridge: RuntimeBridge, git_dir: Path, work_tree: Path) -> None:
        self._bridge = bridge
        self._work_tree = work_tree
        self._argv = ["git", f"--git-dir={git_dir}", f"--work-tree={work_tree}"]

    async def run(
        self,
        *args: str,
        given: bytes = b"",
        limit: int | None = None,
        env: Mapping[str, str] = _NO_CONFIGURATION,
        accept: int = 0,
        cwd: Path | None = None,
    ) -> bytes:
        """Its output. With a `limit`, it is stopped once that many bytes have come."""
        process = await self._bridge.open_process(
            [*self._argv, *args],
            cwd=cwd or self._work_tree,
            env={**base_environment(), **env},
            grace=1,
        )
        assert process.stdin
        assert process.stdout
        assert process.stderr
        stdin, stderr = process.stdin, process.stderr
        output, complaint = bytearray(), bytearray()

        async def send() -> None:
            with suppress(anyio.BrokenResourceError):
                await stdin.send(given)
            stdin.close()

        async def listen() -> None:
            async for chunk in stderr:
                complaint[:] = (complaint + chunk)[-1_000:]

        async with process, anyio.create_task_group() as group:
            group.start_soon(send)
            group.start_soon(listen)
            async for chunk in process.stdout:
                output += chunk
                if len(output) > (limit or MAX_OUTPUT):
                    await process.aclose()
                    break
            code = await process.wait()
        if limit and len(output) > limit:
            return bytes(output[:limit])
        if code not in (0, accept):
            raise HostError(f"git {args[0]}: {complaint.decode(errors='replace').strip()}")
        return bytes(output)

    async def users_setting(self, name: str) -> str:
        """From the user's global configuration. Reading it runs nothing."""
        with suppress(HostError):
            value = await self.run("config", "--global", "--includes", "--get", name, env={})
            return os.fsdecode(value).strip()
        return ""

    async def paths(self, *args: str, given: Iterable[str] = (), accept: int = 0) -> list[str]:
        """For a command that is told, with `-z`, to end each path with a NUL."""
        listed = b"".join(os.fsencode(path) + b"\0" for path in given)
        return os.fsdecode(await self.run(*args, given=listed, accept=accept)).split("\0")[:-1]
