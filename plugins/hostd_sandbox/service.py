"""The `sandbox` service, which starts confined processes."""

import os
import shutil
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import anyio

from runtime_bridge import (
    Check,
    GuardedNetwork,
    Handle,
    Judge,
    Limits,
    Network,
    Process,
    Quota,
    RuntimeBridge,
    SandboxSession,
    SandboxStatus,
    SpawnError,
    Stdio,
    hookimpl,
)

from . import lent_files
from .backend import Command, Unavailable
from .choice import BackendChoice, choose
from .denials import explain
from .doctor import checks
from .own_servers import OwnServers
from .paths import within
from .proxy import Proxy, java_build_variables, proxy_variables
from .settings import Settings
from .shared import SharedSandbox
from .trust import JavaScope, Trust, TrustStore

_TRUST_FOLDER = ".hostd-certificates"


class SandboxService:
    """Starts confined processes, with the best back end that works on this machine."""

    def __init__(self, bridge: RuntimeBridge, settings: Settings) -> None:
        self._bridge = bridge
        self._settings = settings
        self._choice: BackendChoice | None = None
        self._choosing = anyio.Lock(fast_acquire=True)
        self._sessions: dict[str, tuple[SharedSandbox, Handle]] = {}
        self._trust_store = TrustStore()
        self._own_servers = OwnServers()
        bridge.defer(self._close_sessions)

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
        session: SandboxSession | None = None,
        judge: Judge | None = None,
    ) -> Process:
        """Start a command in the sandbox, owned by `bridge`. Raises `SpawnError` if it cannot."""
        choice = await self._chosen()
        if not (backend := choice.backend):
            raise SpawnError(f"No sandbox works here: {choice.causes}. See `hostd doctor`.")
        limits = limits.in_sandbox(backend.status)
        _ensure_found(argv, cwd, env, limits)
        users_env = env
        env = {**_playwright_browsers(env), **env, **limits.variables()}
        proxy = None
        with ExitStack() as lent, ExitStack() as on_failure:
            try:
                _make_folders(limits)
                guard = network if isinstance(network, GuardedNetwork) else None
                direct = network == "open" or bool(guard and guard.direct)
                if callable(network) and (direct or backend.status.enforces_hosts):
                    trust = await self._trust(guard, limits)
                    proxy = Proxy(bridge.child("proxy"), network, env, trust, self._own_servers)
                    on_failure.callback(proxy.release)
                    env |= _prepare_for(proxy, guard, trust, limits, env)
                    env |= {} if direct else java_build_variables(proxy.port, env)
                command = Command(
                    argv,
                    cwd,
                    env,
                    limits,
                    direct,
                    proxy.port if proxy else 0,
                    publish=bool(session and session.publish),
                    reserved_ports=session.reserved_ports if session else (),
                    quota=self._quota(limits),
                )
                _link_cargo_settings(command, users_env, mounted=backend.status.private_tmp)
                if session:
                    shared = self._shared_by(session)
                else:
                    shared = lent.enter_context(closing(SharedSandbox()))
                self._own_servers.sandboxes.add(shared)
                start = await backend.prepare(command, shared, lent)
            except (OSError, Unavailable) as error:
                raise SpawnError(f"Cannot confine {argv[0]!r}: {error}.") from error
            process = await start.judged_by(judge).open(
                bridge, cwd, stdin=stdin, stdout=stdout, stderr=stderr, grace=grace
            )
            on_failure.pop_all()
        process.name = f"{Path(argv[0]).name} (pid {process.pid}, {backend.status.backend})"
        self._own_servers.processes.add(process)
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
        return list(checks(await self._chosen(), self._settings))

    async def _trust(self, guard: GuardedNetwork | None, limits: Limits) -> Trust | None:
        if guard and guard.ends_tls and limits.temp:
            return await self._trust_store.trust(guard.trusted, guard.trusted_inside)
        return None

    def _quota(self, limits: Limits) -> Quota:
        memory, temp_space = self._settings.memory_mb << 20, self._settings.temp_mb << 20
        return Quota(memory=memory, temp=limits.temp or "", temp_space=temp_space)

    def _shared_by(self, session: SandboxSession) -> SharedSandbox:
        """Return what a session's commands share. It ends with the session, or with the plugin."""

        def close() -> None:
            shared, _ = self._sessions.pop(session.id)
            shared.close()
            if shared.tmp:
                shared.tmp.close()

        if session.id not in self._sessions:
            with ExitStack() as on_failure:
                shared = on_failure.enter_context(closing(SharedSandbox()))
                self._sessions[session.id] = shared, session.bridge.defer(close)
                on_failure.pop_all()
        return self._sessions[session.id][0]

    async def _close_sessions(self) -> None:
        for _, handle in list(self._sessions.values()):
            await handle.aclose()

    @hookimpl
    def hostd_health(self) -> list[Check]:
        """Report that no back end works, once that is known."""
        choice = self._choice
        return list(checks(choice, self._settings)) if choice and not choice.backend else []

    async def _chosen(self) -> BackendChoice:
        async with self._choosing:
            if not self._choice or self._choice.stale:
                self._choice = await choose(self._bridge, self._settings)
            return self._choice


def _prepare_for(
    proxy: Proxy,
    guard: GuardedNetwork | None,
    trust: Trust | None,
    limits: Limits,
    env: Mapping[str, str],
) -> dict[str, str]:
    """Write the files that a command needs to use its proxy, and return its variables."""
    if not guard:
        return proxy_variables(proxy.port)
    variables = proxy_variables(proxy.port) if trust or not guard.direct else {}
    variables |= proxy.ssh.variables(proxy.port) if proxy.ssh else {}
    files = {file: os.fsencode(text) for file, text in guard.files.items()}
    if trust and limits.temp:
        files |= trust.files(folder := limits.temp / _TRUST_FOLDER)
        # Java ignores the proxy's variables, but a connection to loopback is led there anyway.
        java: JavaScope = "all" if guard.inspects_loopback else "build tools"
        variables |= trust.variables(folder, env, java="none" if guard.direct else java)
    lent_files.write_all(files)
    return variables | dict(guard.variables)


def _ensure_found(argv: Sequence[str], cwd: Path, env: Mapping[str, str], limits: Limits) -> None:
    """Check that the program exists, so that the error is the same with every back end."""
    if isinstance(argv, str) or not argv or not argv[0]:
        raise SpawnError("A command is a list of words, with the program first.")
    if "/" in argv[0]:
        found = os.access(limits.locate(cwd / argv[0]), os.F_OK)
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


def _link_cargo_settings(command: Command, env: Mapping[str, str], *, mounted: bool) -> None:
    """Give cargo the user's settings. It keeps them beside its cache, which commands get anew."""
    if not (cache := command.limits.cache):
        return
    home = Path(env.get("CARGO_HOME") or f"{env.get('HOME')}/.cargo")
    for file in (home / "config.toml", home / "config"):
        shown = file if mounted else command.copies().get(file, file)
        link = cache / "cargo" / file.name
        # Commands can write the cache, so no link in it may lead this write elsewhere.
        with suppress(OSError), ExitStack() as opened:
            if not file.is_file() or (link.is_symlink() and link.readlink() == shown):
                continue
            link.parent.mkdir(exist_ok=True)
            folder = os.open(link.parent, os.O_DIRECTORY | os.O_NOFOLLOW)
            opened.callback(os.close, folder)
            with suppress(FileNotFoundError):
                os.unlink(link.name, dir_fd=folder)
            os.symlink(shown, link.name, dir_fd=folder)


def _playwright_browsers(env: Mapping[str, str]) -> dict[str, str]:
    """Point Playwright at its browsers in the user's cache, since commands get another cache."""
    browsers = Path(env.get("XDG_CACHE_HOME") or f"{env.get('HOME')}/.cache", "ms-playwright")
    return {"PLAYWRIGHT_BROWSERS_PATH": str(browsers)} if os.access(browsers, os.F_OK) else {}
