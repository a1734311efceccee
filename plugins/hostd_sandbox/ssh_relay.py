"""Connects a command's git to the ssh that the gate runs for it. See `ssh_client`."""

import json
import secrets
import shlex
import sys
from collections.abc import AsyncIterable, Awaitable, Callable, Sequence
from contextlib import suppress

import anyio
import h11

from runtime_bridge import HostError, Process, RuntimeBridge

from . import ssh_client
from .messages import BROKEN, HttpStream
from .ssh_client import FRAME

_FAILED = 255


class SshRelay:
    """Serves one command's transfers. Its token keeps other users of the proxy's port out."""

    def __init__(
        self,
        bridge: RuntimeBridge,
        open_ssh: Callable[[RuntimeBridge, Sequence[str]], Awaitable[Process]],
    ) -> None:
        self._bridge = bridge
        self._open_ssh = open_ssh
        self._token = secrets.token_hex(16)

    def variables(self, port: int) -> dict[str, str]:
        """Return the variables that make git use the relay at the proxy's port."""
        return {
            "GIT_SSH_COMMAND": shlex.join([sys.executable, "-I", "-S", ssh_client.__file__]),
            "GIT_SSH_VARIANT": "ssh",
            ssh_client.VARIABLE: f"{port} {self._token}",
        }

    def is_meant(self, head: h11.Request) -> bool:
        """Whether a request to the proxy comes from this command's `ssh_client`."""
        has_token = secrets.compare_digest(head.target, f"/{self._token}".encode())
        return head.method.decode() == ssh_client.METHOD and has_token

    async def serve(self, head: h11.Request, client: HttpStream) -> None:
        """Run one transfer, or tell git why not."""
        sending = anyio.Lock()

        async def send(descriptor: int, data: bytes) -> None:
            async with sending:
                await client.stream.send(FRAME.pack(descriptor, len(data)) + data)

        async def download(descriptor: int, source: AsyncIterable[bytes] | None) -> None:
            assert source
            with suppress(*BROKEN):
                async for data in source:
                    await send(descriptor, data)
                return
            process.release()

        arguments = json.loads(dict(head.headers).get(b"arguments", b"[]"))
        try:
            process = await self._open_ssh(self._bridge, [str(word) for word in arguments])
        except HostError as error:
            await send(2, f"hostd's sandbox does not allow this transfer. {error}\n".encode())
            await client.stream.send(FRAME.pack(0, _FAILED))
            return
        async with process, anyio.create_task_group() as uploading:
            uploading.start_soon(_upload, client, process)
            async with anyio.create_task_group() as downloads:
                downloads.start_soon(download, 1, process.stdout)
                downloads.start_soon(download, 2, process.stderr)
                code = await process.wait()
                for pipe in filter(None, (process.stdout, process.stderr)):
                    pipe.finish()  # a master connection that stays may hold the other end
            uploading.cancel_scope.cancel()
        await client.stream.send(FRAME.pack(0, code if code >= 0 else _FAILED))


async def _upload(client: HttpStream, process: Process) -> None:
    assert process.stdin
    with suppress(*BROKEN):
        await process.stdin.send(client.unparsed)
        async for data in client.stream:
            await process.stdin.send(data)
    process.stdin.close()
