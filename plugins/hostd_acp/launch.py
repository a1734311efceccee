"""How a harness is started for a turn: its command, its environment and its limits."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Literal

import anyio

from runtime_bridge import (
    Audit,
    Credentials,
    HostError,
    Limits,
    Network,
    Policy,
    RuntimeBridge,
    Sandbox,
    ToolSpec,
    Turn,
)

from .entries import HarnessEntry
from .state import CACHE, from_home, state_folder

STATE_VARIABLE = "HOSTD_HARNESS_HOME"
UNCONFINED = Limits("danger-full-access")

_REFERENCE = re.compile(r"\$\{(?:env:)?([A-Za-z_]\w*)(?::-([^}]*))?\}", re.ASCII)
_UNLISTED_HOST = "unlisted.invalid"  # denied only if policy denies every unlisted host
_SANDBOX_TIMEOUT = 1.0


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
    limits: Limits = UNCONFINED
    confinement: Literal["none", "files", "files and hosts"] = "none"
    """Stands for `sandbox` and `network` when launches are compared."""
    sandbox: Sandbox | None = field(default=None, compare=False)
    """None if it is remote or has full access, and where there is none."""
    network: Network = field(default="open", compare=False)
    """Open by default, because the harness must reach its model."""
    tools: tuple[ToolSpec, ...] = ()

    @property
    def workspace(self) -> str:
        """The session's folder, as the harness knows it."""
        return (self.entry.remote and self.entry.cwd) or str(self.cwd)


async def plan_launch(
    bridge: RuntimeBridge, name: str, entry: HarnessEntry, turn: Turn
) -> HarnessLaunch:
    """Work out the command, environment and sandbox of a harness for this turn."""
    policy: Policy = await bridge.require("policy")
    state = state_folder(name, turn)
    argv, own = expand(name, entry, turn.env, await bridge.require("credentials"), state)
    env = {**(turn.env if entry.remote else turn.limits.environment(turn.env)), **own}
    mask = partial(policy.mask, session_id=turn.session_id)
    launch = HarnessLaunch(name, entry, argv, turn.cwd, env, mask)
    if entry.remote:  # ssh needs the user's keys, and the remote Host has its own sandbox
        policy.admit_sandbox(None)
        return launch
    confined = turn.limits.mode != "danger-full-access"
    sandbox = await usable_sandbox(turn.bridge) if confined else None
    policy.admit_sandbox((await sandbox.status()).backend if sandbox else None)
    env[STATE_VARIABLE] = str(state)
    _ = turn.temp_dir  # reading this creates the folder, so that the sandbox can mount it
    roots = [from_home(root, turn.env) for root in entry.writable_roots]
    if "DSH_HOME" in own or any(Path(word).name == "dsh" for word in argv):
        # DeepSeek Harness needs a home and a place to unpack itself. It refuses every command
        # if its own sandbox cannot start, as it cannot within another.
        env.setdefault("PKG_NATIVE_CACHE_PATH", str(state / CACHE))
        env.setdefault("DSH_PERMISSION_MODE", "danger-full-access" if sandbox else turn.limits.mode)
        roots.append(env.setdefault("DSH_HOME", str(state / "dsh")))
    unlisted = policy.host_verdict(_UNLISTED_HOST)
    proxied = bool(sandbox and unlisted and unlisted.decision == "deny")
    audit: Audit = await bridge.require("audit")
    return replace(
        launch,
        state=state,
        limits=_widened(turn.limits, [state, *(turn.cwd / root for root in roots)]),
        confinement="files and hosts" if proxied else "files" if sandbox else "none",
        sandbox=sandbox,
        network=partial(_admits, policy, audit, turn.session_id) if proxied else "open",
        tools=() if proxied else tuple(turn.tools()),  # the proxy does not lead to the Host
    )


def expand(
    name: str, entry: HarnessEntry, env: Mapping[str, str], credentials: Credentials, state: Path
) -> tuple[tuple[str, ...], dict[str, str]]:
    """The entry's command and variables, with values in place of `${NAME}` and `~`."""

    def lookup(variable: str) -> str | None:
        if variable == STATE_VARIABLE:
            return str(state)
        return credentials.get(variable, env) or credentials.get(variable)

    argv = [_substitute(word, lookup, name) for word in entry.argv]
    own = {key: _substitute(value, lookup, name) for key, value in entry.env.items()}
    words = (from_home(argv[0], env), *argv[1:])
    return words, {key: from_home(value, env) for key, value in own.items()}


async def usable_sandbox(bridge: RuntimeBridge) -> Sandbox | None:
    """None if no plugin provides one, or if it has no back end that works here."""
    sandbox: Sandbox | None = None
    with anyio.move_on_after(_SANDBOX_TIMEOUT):
        sandbox = await bridge.require("sandbox")
    return sandbox if sandbox and (await sandbox.status()).backend else None


async def _admits(policy: Policy, audit: Audit, session_id: str, host: str, port: int) -> bool:
    verdict = policy.host_verdict(f"[{host}]:{port}" if ":" in host else f"{host}:{port}")
    allowed = verdict is None or verdict.decision == "allow"
    what = {"session_id": session_id, "host": host, "port": port, "purpose": "harness"}
    audit.record("connection", decision="allow" if allowed else "deny", **what)
    return allowed


def _substitute(text: str, lookup: Callable[[str], str | None], harness: str) -> str:
    def value(reference: re.Match[str]) -> str:
        variable, default = reference.groups()
        if (found := lookup(variable) or default) is None:
            raise HostError(
                f"[harnesses.{harness}] needs {variable}, which is not set. Export it.",
                kind="variable_unset",
            )
        return found

    return _REFERENCE.sub(value, text)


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
