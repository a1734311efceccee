"""Fresh checkouts for jobs that name a repository."""

import os
import re
import shutil
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import anyio
import anyio.to_thread

from runtime_bridge import Audit, HostError, Policy, RuntimeBridge, base_environment

from .job import Environment
from .settings import Settings

TIMEOUT = 1_800.0

_HOST = re.compile(r"(?:\w+://(?:[^/@]*@)?|(?:[^/@]*@)?(?=[^/]*:(?!/{2})))(\[[^]]*]|[^/:]+)")
_FOR_GIT = re.compile(
    r"(?i)(https?|all|no)_proxy|ssl_cert_.*|ssh_auth_sock|git_(ssh|ssl|config_).*"
)


class Checkouts:
    """Clones a repository for each job, and deletes old clones."""

    def __init__(self, settings: Settings, policy: Policy, audit: Audit) -> None:
        # Not in the Host's home, which an agent cannot read.
        cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache")
        self._folder = Path(settings.checkouts or cache / "hostd" / "jobs").expanduser().resolve()
        self._keep = settings.keep_days * 86_400
        self._policy = policy
        self._audit = audit

    async def make(
        self,
        bridge: RuntimeBridge,
        name: str,
        repo: str,
        ref: str | None,
        env: Environment | None = None,
    ) -> Path:
        """Clone with the git settings in the submitter's `env`, or else the daemon's."""
        git = partial(_git, bridge, os.environ if env is None else env)
        if host := _HOST.match(repo):
            verdict = self._policy.host_verdict(host[1])
            denied = verdict and verdict.decision == "deny"
            decision = "deny" if denied else "allow"
            self._audit.record("connection", host=host[1], decision=decision, purpose="checkout")
            if verdict and denied:
                raise HostError(f"Policy denies the host {host[1]}. {verdict.reason}")
        folder = self._folder / name
        try:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            with anyio.fail_after(TIMEOUT):
                await git(self._folder, "clone", "-q", "--no-hardlinks", "--", repo, name)
                if ref:
                    await _switch(git, folder, ref)
        except OSError as error:
            cause = error.strerror or f"it took over {TIMEOUT:g} s"
            raise HostError(f"Cannot check out {repo} in {self._folder}: {cause}.") from None
        return folder

    async def prune(self) -> None:
        for folder in self._folder.glob("job-" + "[0-9a-f]" * 12):
            with suppress(OSError):
                if folder.lstat().st_mtime < time.time() - self._keep:
                    await anyio.to_thread.run_sync(shutil.rmtree, folder)


async def _switch(git: Callable[..., Awaitable[None]], folder: Path, ref: str) -> None:
    try:
        await git(folder, "checkout", "-q", ref, "--")
    except HostError:  # a ref that a clone does not bring, such as a pull request's
        await git(folder, "fetch", "-q", "--", "origin", ref)
        await git(folder, "checkout", "-q", "FETCH_HEAD", "--")


async def _git(bridge: RuntimeBridge, given: Environment, cwd: Path, *args: str) -> None:
    env = base_environment(given) | {k: v for k, v in given.items() if _FOR_GIT.fullmatch(k)}
    env["PATH"] = os.environ.get("PATH", os.defpath)  # a client's may lead into a workspace
    env |= {"GIT_TERMINAL_PROMPT": "0", "GIT_ALLOW_PROTOCOL": "file:git:http:https:ssh"}
    said = b""
    async with await bridge.open_process(
        ["git", *args], cwd=cwd, env=env, stdin="null", stderr="stdout", grace=1
    ) as process:
        assert process.stdout
        async for chunk in process.stdout:
            said = (said + chunk)[-2_000:]
        if await process.wait():
            raise HostError(f"git {args[0]} failed: {said.decode(errors='replace').strip()}")
