"""How a harness is started: its command, its environment, its files and its limits."""

import os
import shutil
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Literal

import anyio
import anyio.to_thread

from runtime_bridge import (
    Confinement,
    Credentials,
    HarnessGuard,
    HostError,
    Limits,
    Network,
    Policy,
    Process,
    RuntimeBridge,
    Sandbox,
    ToolSpec,
    Turn,
)

from .entries import HarnessEntry
from .logins import Lend, LoginFinder, UserDocuments
from .state import Furnishing, state_folder
from .variables import HarnessVariables

STATE_VARIABLE, TEMP_VARIABLE = "HOSTD_HARNESS_HOME", "HOSTD_SESSION_TMP"
UNCONFINED = Limits("danger-full-access")

_SANDBOX_TIMEOUT = 1.0
_GRACE = 2.0


@dataclass(frozen=True, slots=True)
class HarnessPlace:
    """Where a harness is to run: in a session, or in a scratch folder for `hostd doctor`."""

    cwd: Path
    env: Mapping[str, str]
    """The variables for commands."""
    exported: Callable[[str], str | None]
    """Looks up a variable of the client, also if it is a provider's key."""
    limits: Limits
    state: Path
    temp: Path
    mask: Callable[[str], str]
    lend: Lend


@dataclass(frozen=True, slots=True)
class HarnessLaunch:
    """How to start a harness. A running one is reused only for a turn with an equal launch."""

    name: str
    entry: HarnessEntry
    argv: tuple[str, ...]
    cwd: Path
    env: Mapping[str, str] = field(repr=False)
    mask: Callable[[str], str] = field(compare=False)
    state: Path | None = None
    furnishing: Furnishing | None = field(default=None, repr=False)
    limits: Limits = UNCONFINED
    model_hosts: tuple[str, ...] = ()
    confinement: Literal["none", "files", "files and hosts"] = "none"
    """Stands for `sandbox` when launches are compared."""
    judged: bool = False
    """Whether the rules are applied to each program that it starts."""
    proxy_setup: object = None
    """What the sandbox gave it for the proxy at its start, for comparing launches."""
    sandbox: Sandbox | None = field(default=None, compare=False)
    """None if it is remote or has full access, and where there is none."""
    guard: HarnessGuard | None = field(default=None, compare=False)
    """None if it is remote. Also for a trial, which gets no network."""
    tools: tuple[ToolSpec, ...] = ()

    @property
    def workspace(self) -> str:
        """The session's folder, as the harness knows it."""
        return (self.entry.remote and self.entry.cwd) or str(self.cwd)

    async def start(self, owner: RuntimeBridge) -> Process:
        """Write the harness's files, and start its process."""
        if self.furnishing:
            await anyio.to_thread.run_sync(self.furnishing.write)
        judge = self.guard.judge if self.guard and self.judged else None
        if not self.sandbox:
            start = partial(owner.open_process, confinement=Confinement(judge=judge))
            return await start(self.argv, cwd=self.cwd, env=self.env, grace=_GRACE)
        network: Network = "none"
        if self.guard:
            network = self.guard.network if self.confinement == "files and hosts" else "open"
        return await self.sandbox.open_process(
            owner,
            self.argv,
            limits=self.limits,
            network=network,
            cwd=self.cwd,
            env=self.env,
            grace=_GRACE,
            session=self.guard.session if self.guard else None,
            judge=judge,
        )


async def plan_turn(
    bridge: RuntimeBridge, name: str, entry: HarnessEntry, turn: Turn
) -> HarnessLaunch:
    """Work out how a harness runs for this turn, and put it under the turn's guard."""
    policy: Policy = await bridge.require("policy")
    mask = partial(policy.mask, session_id=turn.session_id)
    state, temp = state_folder(name, turn), turn.temp_dir
    place = HarnessPlace(
        turn.cwd, turn.env, turn.variable, turn.limits, state, temp, mask, turn.stand_in
    )
    launch = await plan(bridge, name, entry, place)
    if entry.remote:
        return launch
    guard = turn.guard_harness(launch.model_hosts)
    # Judging takes the same kernel interface as holding a process to the proxy.
    possible = launch.confinement == "files and hosts" or turn.limits.mode == UNCONFINED.mode
    judged = bool(guard.judge) and possible and sys.platform == "linux"
    setup, tools = (guard.network.ends_tls, guard.network.variables), tuple(turn.tools())
    return replace(launch, guard=guard, judged=judged, proxy_setup=setup, tools=tools)


async def plan(
    bridge: RuntimeBridge, name: str, entry: HarnessEntry, place: HarnessPlace
) -> HarnessLaunch:
    """Work out the command, environment and sandbox of a harness. Nothing is started."""
    policy: Policy = await bridge.require("policy")
    credentials: Credentials = await bridge.require("credentials")
    folders = {STATE_VARIABLE: str(place.state), TEMP_VARIABLE: str(place.temp)}
    variables = HarnessVariables(
        name, lambda n: folders.get(n) or place.exported(n), credentials.get
    )
    own = {key: variables.expand(value) for key, value in entry.env.items()}
    argv = (variables.expand(entry.argv[0]), *map(variables.substitute, entry.argv[1:]))
    launch = HarnessLaunch(name, entry, argv, place.cwd, {**place.env, **own}, place.mask)
    if entry.remote:  # ssh needs the user's keys, and the remote Host has its own sandbox
        policy.admit_sandbox(None)
        return launch

    preset = entry.preset
    if argv[0] == preset.command and not shutil.which(argv[0], path=launch.env.get("PATH")):
        message = f"{argv[0]} is not on PATH. Install it: {preset.install}"
        raise HostError(message, kind="harness_failed")
    sandbox = await usable_sandbox(bridge) if place.limits.mode != UNCONFINED.mode else None
    status = await sandbox.status() if sandbox else None
    policy.admit_sandbox(status.backend if status else None)
    proxied = bool(status and status.enforces_hosts)
    documents = await anyio.to_thread.run_sync(
        UserDocuments.read, entry, own, variables, place.limits
    )
    lend = place.lend if proxied else _as_it_is
    login = LoginFinder(entry, own, documents, variables, lend).find()

    env = place.limits.environment(place.env) | {STATE_VARIABLE: str(place.state)}
    env |= {key: variables.expand(value) for key, value in preset.env.items()}
    if preset.sandbox_mode_in:
        env[preset.sandbox_mode_in] = UNCONFINED.mode if sandbox else place.limits.mode
    env |= login.env
    seeds = {place.state / file: text for file, text in preset.seeds.items()}
    links, opened = _links(entry, variables, place.state)
    roots = [*map(variables.expand, entry.writable_roots), *(env[key] for key in preset.writes)]
    limits = _widened(place.limits, [place.state, *(place.cwd / root for root in roots)])
    return replace(
        launch,
        env=env,
        state=place.state,
        furnishing=Furnishing((place.state, place.temp), {**seeds, **login.files}, links),
        limits=replace(limits, readable=(*limits.readable, *opened)),
        model_hosts=tuple(sorted(login.hosts)),
        confinement="files and hosts" if proxied else "files" if sandbox else "none",
        sandbox=sandbox,
    )


async def usable_sandbox(bridge: RuntimeBridge) -> Sandbox | None:
    """None if no plugin provides one, or if it has no back end that works here."""
    sandbox: Sandbox | None = None
    with anyio.move_on_after(_SANDBOX_TIMEOUT):
        sandbox = await bridge.require("sandbox")
    return sandbox if sandbox and (await sandbox.status()).backend else None


def _as_it_is(name: str, value: str, hosts: Sequence[str], header: str) -> str:
    """Without the proxy, nothing would swap a stand-in."""
    return value


def _links(
    entry: HarnessEntry, variables: HarnessVariables, state: Path
) -> tuple[dict[Path, Path], list[Path]]:
    """Return the links for a preset's mirrors, and the targets that become readable."""
    links, opened = {}, []
    for mirror in entry.preset.mirrors:
        for name in mirror.only:
            if os.access(target := Path(variables.expand(mirror.folder), name), os.F_OK):
                links[state / mirror.into / name] = target
                opened += [target, target.resolve()] if mirror.opens else []
    return links, opened


def _widened(limits: Limits, folders: Iterable[Path]) -> Limits:
    """Make more folders writable.

    A folder inside a writable one is skipped: it adds nothing, and the harness could replace it
    with a link.
    """
    given, resolved = list(limits.writable), list(limits.writable)
    for folder in folders:
        if not any(map(Path(os.path.normpath(folder)).is_relative_to, given + resolved)):
            try:
                if not folder.exists():
                    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            except OSError as error:
                raise HostError(
                    f"Cannot make {folder} for the harness: {error.strerror}."
                ) from None
            given.append(Path(os.path.normpath(folder)))
            resolved.append(folder.resolve())
    return replace(limits, writable=tuple(resolved))
