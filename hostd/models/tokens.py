"""Provider tokens that come from a command, such as a company's sign-in tool."""

import math
from collections.abc import Mapping

import anyio

from runtime_bridge import ModelError, RuntimeBridge
from runtime_bridge.kernel import Scope

from ..config.schema import TokenCommand

_MAX_TOKEN = 65_536


class CommandTokens:
    """Runs token commands, and caches each token until it expires or is refused."""

    def __init__(self, scope: Scope) -> None:
        self._bridge = RuntimeBridge(scope)
        self._tokens: dict[tuple[str, ...], tuple[str, float]] = {}
        self._lock = anyio.Lock()

    def known(self) -> list[str]:
        return [token for token, _ in self._tokens.values()]

    async def get(
        self, command: TokenCommand, env: Mapping[str, str], refused: str | None = None
    ) -> str:
        argv = command.command, *command.args
        async with self._lock:
            token, expires = self._tokens.get(argv, ("", 0.0))
            if anyio.current_time() >= expires or token == refused:
                token = await self._run(argv, env, command.timeout_ms / 1000)
                lifetime = command.refresh_interval_ms / 1000 or math.inf
                self._tokens[argv] = token, anyio.current_time() + lifetime
        return token

    async def _run(self, argv: tuple[str, ...], env: Mapping[str, str], timeout: float) -> str:
        process = await self._bridge.open_process(
            argv, cwd="/", env=env, stdin="null", stderr="null", grace=0
        )
        async with process:
            with anyio.move_on_after(timeout) as time_limit:
                await process.wait()
        assert process.stdout
        output = b"".join([chunk async for chunk in process.stdout])
        token = output.decode(errors="replace").strip()
        if time_limit.cancelled_caught:
            cause = f"did not finish within {timeout:g} s"
        elif process.returncode:
            cause = f"exited with {process.returncode}"
        elif not token or len(token) > _MAX_TOKEN or not token.isprintable():
            cause = "did not print one line with a token"
        else:
            return token
        raise ModelError("auth", f"The token command {argv[0]} {cause}. Run it by hand to see why.")
