"""The `sandbox` service, which starts confined processes."""

import os
import shutil
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

import anyio

from runtime_bridge import (
    Check,
    Limits,
    Network,
    Process,
    RuntimeBridge,
    SandboxStatus,
    SpawnError,
    Stdio,
    hookimpl,
)

from .backend import Command
from .choice import BackendChoice, choose
from .denials import explain
from .doctor import checks
from .paths import within
from .proxy import Proxy, proxy_variables
from .settings import Settings


class SandboxService:
    """Starts confined processes, with the best back end that works on this machine."""

    def __init__(self, bridge: RuntimeBridge, settings: Settings) -> None:
        self._bridge = bridge
        self._settings = settings
        self._choice: BackendChoice | None = None
        self._choosing = anyio.Lock(fast_acquire=True)

    async def status(self) -> SandboxStatus:
        """Return the back end in use, and what it does not enforce."""
        backend = (await self._chosen()).backend
        return backend.status if backend else SandboxStatus(None)

    async def open_process(
        self,
        bridge: RuntimeBridge,
        argv: Sequence[str],
        *,
        limits: Limits,
        network: Network,
        cwd: Path,
        env: Mapping[str, str],
        stdin: Stdio = "pipe",
        stdout: Stdio = "pipe",
        stderr: Stdio = "pipe",
        grace: float = 5.0,
    ) -> Process:
        """Start a command in the sandbox, owned by `bridge`. Raises `SpawnError` if it cannot."""
        choice = await self._chosen()
        if not (backend := choice.backend):
            raise SpawnError(f"No sandbox works here: {choice.causes}. See `hostd doctor`.")
        _ensure_found(argv, cwd, env)
        env = {**_playwright_browsers(env), **env, **limits.variables()}
        proxy = None
        with ExitStack() as lent, ExitStack() as on_failure:
            try:
                _make_folders(limits)
                if callable(network) and backend.status.enforces_hosts:
                    proxy = Proxy(bridge.child("proxy"), network, env)
                    on_failure.callback(proxy.release)
                    env |= proxy_variables(proxy.port)
                command = Command(
                    argv, cwd, env, limits, network == "open", proxy.port if proxy else 0
                )
                start = backend.prepare(command, lent)
            except (OSError, ValueError) as error:
                raise SpawnError(f"Cannot confine {argv[0]!r}: {error}.") from error
            process = await start.open(
                bridge, cwd, stdin=stdin, stdout=stdout, stderr=stderr, grace=grace
            )
            on_failure.pop_all()
        process.name = f"{Path(argv[0]).name} (pid {process.pid}, {backend.status.backend})"
        if proxy:
            proxy.serve_for(process)
        return process

    def explain(self, output: str, limits: Limits) -> str | None:
        """Return advice if a failed command's output suggests that the sandbox caused it."""
        backend = self._choice and self._choice.backend
        return explain(output, limits, backend.status.backend if backend else None)

    @hookimpl
    async def hostd_doctor(self) -> list[Check]:
        """Report the sandbox's state. If no back end worked before, try them again."""
        if self._choice and not self._choice.backend:
            self._choice = None  # the user may have fixed the cause
        return list(checks(await self._chosen()))

    @hookimpl
    def hostd_health(self) -> list[Check]:
        """Report that no back end works, once that is known."""
        from .doctor import checks

        return list(checks(self._choice)) if self._choice and not self._choice.backend else []

    async def _chosen(self) -> BackendChoice:
        async with self._choosing:
            if not self._choice or self._choice.stale:
                self._choice = await choose(self._bridge, self._settings)
            return self._choice


def _ensure_found(argv: Sequence[str], cwd: Path, env: Mapping[str, str]) -> None:
    """Check that the program exists, so that the error is the same with every back end."""
    if isinstance(argv, str) or not argv or not argv[0]:
        raise SpawnError("A command is a list of words, with the program first.")
    if "/" in argv[0]:
        found = os.access(cwd / argv[0], os.F_OK)
    else:
        path = os.pathsep.join(os.path.join(cwd, entry) for entry in os.get_exec_path(env))  # noqa: PTH118
        found = shutil.which(argv[0], os.F_OK, path) is not None
    if not found:
        raise SpawnError(f"Cannot run {argv[0]!r}: not found. Install it, or give its full path.")


def _make_folders(limits: Limits) -> None:
    """Create the cache, and `.ssh`: only an existing folder can be hidden from a command."""
    keys = (path for path in limits.unreadable if path.name == ".ssh")
    exposed = (path for path in keys if within(str(path), map(str, limits.writable)))
    for folder in filter(None, (limits.cache, *exposed)):
        if not folder.is_dir():
            with suppress(OSError):  # with a home that cannot be written, commands still run
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)


def _playwright_browsers(env: Mapping[str, str]) -> dict[str, str]:
    """Point Playwright at its browsers in the user's cache, since commands get another cache."""
    browsers = Path(env.get("XDG_CACHE_HOME") or f"{env.get('HOME')}/.cache", "ms-playwright")
    return {"PLAYWRIGHT_BROWSERS_PATH": str(browsers)} if os.access(browsers, os.F_OK) else {}
