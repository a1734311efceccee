"""How a harness is started for a turn: its command, its environment and its limits."""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import anyio

from runtime_bridge import Credentials, HostError, Limits, RuntimeBridge, Sandbox, ToolSpec, Turn

from .entries import Entry

STATE_VARIABLE = "HOSTD_HARNESS_HOME"
UNCONFINED = Limits("danger-full-access")

_REFERENCE = re.compile(r"\$\{(?:env:)?([A-Za-z_]\w*)(?::-([^}]*))?\}", re.ASCII)
_SECRET_NAME = re.compile(r"key$|token|secret|passw", re.IGNORECASE)
_SHORTEST_SECRET = 12  # masking a shorter value would also hide ordinary words
_SANDBOX_PATIENCE = 1.0


@dataclass(frozen=True, slots=True)
class Launch:
    """A running harness serves another turn only if that turn's launch is equal."""

    name: str
    entry: Entry
    argv: tuple[str, ...]
    cwd: Path
    env: Mapping[str, str] = field(repr=False)
    limits: Limits = UNCONFINED
    tools: tuple[ToolSpec, ...] = ()
    temp_inode: int = 0
    """A sandbox stays bound to the folder that it started with, even if that is made anew."""

    @property
    def workspace(self) -> str:
        """The session's folder, as the harness knows it."""
        return (self.entry.remote and self.entry.cwd) or str(self.cwd)

    def mask(self, text: str) -> str:
        """`text` without the secrets that the entry gave the harness."""
        for name in self.entry.env:
            if _SECRET_NAME.search(name) and len(self.env[name]) >= _SHORTEST_SECRET:
                text = text.replace(self.env[name], f"<{name}>")
        return text


def plan_launch(name: str, entry: Entry, turn: Turn, credentials: Credentials) -> Launch:
    state = state_folder(name, turn.env)
    argv, own = expand(name, entry, turn.env, credentials)
    env = {**turn.env, **own}
    if entry.remote:  # ssh needs the user's keys, and the far side has a sandbox of its own
        return Launch(name, entry, argv, turn.cwd, env)
    env[STATE_VARIABLE] = str(state)
    folders = [state]
    if "DSH_HOME" in own or any(Path(word).name == "dsh" for word in argv):
        # DeepSeek Harness needs a home, and a place to unpack its native modules.
        env.setdefault("PKG_NATIVE_CACHE_PATH", str(state / "cache"))
        folders.append(turn.cwd / env.setdefault("DSH_HOME", str(state / "dsh")))
    for folder in folders:
        _make_private(folder)
    folders += [turn.cwd / _from_home(root, turn.env) for root in entry.writable_roots]
    writable = dict.fromkeys((*turn.limits.writable, *(folder.resolve() for folder in folders)))
    limits = replace(turn.limits, writable=tuple(writable))
    tools = tuple(turn.tools())
    return Launch(name, entry, argv, turn.cwd, env, limits, tools, turn.temp_dir.stat().st_ino)


def state_folder(name: str, env: Mapping[str, str]) -> Path:
    """Not under hostd's home, all of which is hidden from the harness."""
    base = Path(env.get("XDG_STATE_HOME", ""))
    if not base.is_absolute():
        base = Path(_from_home("~/.local/state", env))
    return base / "hostd" / "harnesses" / name


def expand(
    name: str, entry: Entry, env: Mapping[str, str], credentials: Credentials
) -> tuple[tuple[str, ...], dict[str, str]]:
    """The entry's command and variables, with values in place of `${NAME}` and `~`."""

    def lookup(variable: str) -> str | None:
        if variable == STATE_VARIABLE:
            return str(state_folder(name, env))
        return credentials.get(variable, env) or credentials.get(variable)

    argv = [_substitute(word, lookup, name) for word in entry.argv]
    own = {key: _substitute(value, lookup, name) for key, value in entry.env.items()}
    words = (_from_home(argv[0], env), *argv[1:])
    return words, {key: _from_home(value, env) for key, value in own.items()}


async def usable_sandbox(bridge: RuntimeBridge) -> Sandbox | None:
    """None if no plugin provides one, or if it has no back end that works here."""
    sandbox: Sandbox | None = None
    with anyio.move_on_after(_SANDBOX_PATIENCE):
        sandbox = await bridge.require("sandbox")
    return sandbox if sandbox and (await sandbox.status()).backend else None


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


def _from_home(text: str, env: Mapping[str, str]) -> str:
    if text.partition(os.sep)[0] != "~":
        return text
    return (env.get("HOME") or str(Path.home())) + text[1:]


def _make_private(folder: Path) -> None:
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise HostError(f"Cannot make the harness's folder {folder}: {error.strerror}.") from None
