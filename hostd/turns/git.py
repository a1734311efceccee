"""Runs git for the Host's own questions. It is confined, as a repository can make it run code."""

from dataclasses import replace
from typing import NamedTuple

from runtime_bridge import Limits, RuntimeBridge

from ..gate.call import reading_only
from ..gate.call_environment import CallEnvironment
from ..gate.sandboxing import Sandboxing

MORE = "(and more)"
"""The last line of an output that was cut."""

_GIT = ("git", "--no-optional-locks", "-c", "core.fsmonitor=false")
_SANDBOX = "hostd/git"
"""All sessions ask in one sandbox, since building one takes longer than most questions."""


class ReadOnlyGit(NamedTuple):
    """Read-only git in a session's working folder."""

    env: CallEnvironment
    sandboxing: Sandboxing

    @property
    def limits(self) -> Limits:
        """The session's limits on reading, with nothing to write and nothing of its own."""
        if self.env.limits.mode == "danger-full-access":
            return Limits("read-only")
        limits = reading_only(self.env.limits)
        readable = tuple(path for path in limits.readable if path != limits.temp)
        return replace(limits, writable=(), readable=readable, temp=None)

    async def lines(
        self, *arguments: str, max_lines: int = 200, max_bytes: int = 20_000
    ) -> str | None:
        """Return the first lines that git prints, or None if it fails."""
        env, output = self.env, b""
        limits = self.limits
        async with RuntimeBridge(env.scope).child("git") as owner:
            process = await self.sandboxing.open_process(
                env,
                owner,
                (*_GIT, *arguments),
                limits,
                "none",
                sandbox_id=_SANDBOX,
                cwd=env.cwd,
                env=limits.environment(env.context.env),
                stdin="null",
                stderr="null",
            )
            assert process.stdout
            async for chunk in process.stdout:
                if len(output := output + chunk) > max_bytes:
                    break
            else:
                if await process.wait():
                    return None
        whole_lines = output[:max_bytes].split(b"\n")[:-1][:max_lines]
        more = [MORE.encode()] if len(whole_lines) < output.count(b"\n") else []
        return b"\n".join([*whole_lines, *more]).decode(errors="replace")
