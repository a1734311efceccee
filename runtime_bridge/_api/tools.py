"""The contract for tools: how one is described, what a call will do, and the gate's verdict."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Awaitable, Callable, Container, Mapping, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypeAlias

from .._process.launch import is_mount_point
from .paths import is_within
from .surface import Image

if TYPE_CHECKING:
    from .._process.launch import Stdio
    from .._process.process import Process
    from .bridge import RuntimeBridge
    from .guard import SandboxStatus
    from .turn_events import PlanUpdated

SandboxMode: TypeAlias = Literal["read-only", "workspace-write", "danger-full-access"]
ApprovalPolicy: TypeAlias = Literal["untrusted", "on-request", "never"]
Decision: TypeAlias = Literal["allow", "ask", "deny"]
EditStyle: TypeAlias = Literal["patch", "replace"]

_SAFE_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
_APPLICATION_DATA = ("snap", "Library", "AppData")
_TMP = Path("/tmp")
_CACHES = {
    "XDG_CACHE_HOME": "",
    "UV_CACHE_DIR": "/uv",
    "PIP_CACHE_DIR": "/pip",
    "npm_config_cache": "/npm",
    "YARN_CACHE_FOLDER": "/yarn",
    "GOCACHE": "/go-build",
    "GOPATH": "/go",
    "GOMODCACHE": "/go/pkg/mod",
    "CARGO_HOME": "/cargo",
    "PNPM_HOME": "/pnpm",
    "CHROME_CONFIG_HOME": "/chrome",
}


def tool_alias(name: str) -> str:
    """Return a stable form of `name` that every provider accepts. A valid name is unchanged."""
    if _SAFE_NAME.fullmatch(name):
        return name
    plain = name.replace(".", "__")
    if _SAFE_NAME.fullmatch(plain) and plain.count("__") == 1 and "___" not in plain:
        return plain
    digest = hashlib.sha256(name.encode(errors="replace")).hexdigest()[:8]
    return f"{re.sub(r'[^A-Za-z0-9_-]', '_', plain)[:55]}_{digest}"


@dataclass(frozen=True, slots=True)
class ToolSpec:
    """A tool's name, description and parameter schema, as the model is offered them."""

    name: str
    description: str
    input_schema: Mapping[str, Any]
    annotations: Mapping[str, Any] = field(default_factory=dict)
    """Hints as MCP defines them, such as `readOnlyHint`. They grant no permission."""

    @property
    def read_only(self) -> bool:
        """Whether the tool changes nothing, so that its calls may run beside other such calls."""
        return self.annotations.get("readOnlyHint") is True

    @property
    def alias(self) -> str:
        """The name that the model sees."""
        return tool_alias(self.name)


@dataclass(frozen=True, slots=True)
class Limits:
    """What a session's actions may touch. All paths are absolute, with symlinks resolved."""

    mode: SandboxMode
    _: KW_ONLY
    writable: tuple[Path, ...] = ()
    read_only: tuple[Path, ...] = ()
    """Exceptions within `writable`."""
    unreadable: tuple[Path, ...] = ()
    homes: tuple[Path, ...] = ()
    """Folders whose dotfiles and application data are hidden. The first is the session's HOME."""
    readable: tuple[Path, ...] = ()
    """Exceptions to that, besides what is `writable`. They do not overrule `unreadable`."""
    settings: tuple[tuple[Path, Path], ...] = ()
    """Files in the home that may hold tokens, each with what is shown: itself, or a clean copy."""
    home_view: Path | None = None
    """Holds those copies, among links to the home's other entries."""
    overrides: tuple[tuple[str, str | None], ...] = ()
    """What a confined command gets in place of a secret variable. None unsets it."""
    watched: tuple[Path, ...] = ()
    """Files that may later run outside the sandbox, such as git hooks. Changes need approval."""
    temp: Path | None = None
    """Becomes TMPDIR. It is among `writable`, and the caller creates it."""
    private_tmp: bool = False
    """Whether commands see `temp` as /tmp. The gate sets it for each call; see `locate`."""
    cache: Path | None = None
    """Where tools are told to cache. It is among `writable`, and the sandbox creates it."""

    def variables(self) -> dict[str, str]:
        """Return the environment variables that point programs at `temp` and `cache`."""
        variables = {name: str(self.temp) for name in ("TMPDIR", "TMP", "TEMP") if self.temp}
        if self.cache:
            variables |= {name: f"{self.cache}{below}" for name, below in _CACHES.items()}
        return variables

    def environment(self, env: Mapping[str, str]) -> dict[str, str]:
        """Return the session's variables as a command gets them: if confined, without secrets."""
        overrides = {} if self.mode == "danger-full-access" else dict(self.overrides)
        given = ((name, overrides.get(name, value)) for name, value in env.items())
        return {name: value for name, value in given if value is not None}

    def in_sandbox(self, status: SandboxStatus) -> Limits:
        """Return the limits with `private_tmp` set. A /tmp that may be written stays as it is."""
        shared = not self.temp or is_within(_TMP, (*self.writable, *self.unreadable))
        return replace(self, private_tmp=status.private_tmp and not shared)

    def locate(self, path: Path) -> Path:
        """Return where the file is on the machine that commands see at the absolute `path`.

        A private /tmp has the session's own entries, and the machine's under all other names.
        """
        if not (self.private_tmp and self.temp and _TMP in path.parents) or ".." in path.parts[:3]:
            return path
        entry = _TMP / path.parts[2]
        own = self.temp / entry.name
        shadowed = os.path.lexists(own) and not is_mount_point(own)
        if any(is_within(root, [entry]) for root in self.writable) or (
            os.path.lexists(entry) and not shadowed
        ):
            return path
        return own / path.relative_to(entry)

    def can_read(self, path: Path) -> bool:
        """Return whether `path` may be read, after resolving symlinks."""
        if self.mode == "danger-full-access":
            return True
        path = path.resolve()
        hidden = self.is_private(path) and not is_within(path, self._exceptions())
        return not (hidden or is_within(path, self.unreadable))

    def can_write(self, path: Path) -> bool:
        """Return whether `path` may be written, after resolving symlinks."""
        if self.mode == "danger-full-access":
            return True
        path = path.resolve()
        # A home that may be written does not open its dotfiles: programs run or obey them.
        roots = filter(self.is_private, self.writable) if self.is_private(path) else self.writable
        allowed = is_within(path, roots) and not is_within(path, self.read_only)
        return allowed and self.can_read(path)

    def is_private(self, path: Path) -> bool:
        """Return whether `path` lies among the dotfiles or application data of its nearest home."""
        homes = [home.parts for home in self.homes if path.parts[: len(home.parts)] == home.parts]
        below = path.parts[max(map(len, homes)) :] if homes else ()
        return bool(below) and (below[0].startswith(".") or below[0] in _APPLICATION_DATA)

    def home_entries(self) -> dict[Path, bool]:
        """Return paths that together cover `homes` as they are now, and whether each is shown.

        A link counts as shown, since only its target has content. `unreadable` holds besides.
        """
        exceptions = self._exceptions()
        leading = (path.parts for path in (*exceptions, *self.homes))
        above = {parts[:depth] for parts in leading for depth in range(len(parts))}
        entries, folders = {}, list(self.homes)
        for folder in folders:
            with suppress(OSError), os.scandir(folder) as listing:
                for name, is_link in sorted((each.name, each.is_symlink()) for each in listing):
                    if (entry := folder / name) in self.homes:
                        continue
                    if is_link or entry in exceptions:
                        entries[entry] = True
                    elif entry.parts in above:
                        folders.append(entry)
                    else:
                        entries[entry] = not self.is_private(entry)
        return entries

    def _exceptions(self) -> set[Path]:
        sources = (source for _, source in self.settings)
        allowed = (*self.readable, *self.writable, *sources, *filter(None, [self.home_view]))
        return set(filter(self.is_private, allowed))


@dataclass(frozen=True, slots=True)
class Effects:
    """What a call is about to do, as rules see it and as an approval shows it."""

    kind: Literal["internal", "command", "patch", "external"] = "internal"
    """Selects the default if no rule matches. `external` sends data off the machine."""
    _: KW_ONLY
    command: tuple[str, ...] | str | None = None
    """An argv, or a line for the shell."""
    cwd: Path | None = None
    reads: tuple[Path, ...] = ()
    """For a tool, the gate resolves these and `writes` from `cwd`, or the session's folder."""
    writes: tuple[Path, ...] = ()
    hosts: tuple[str, ...] = ()
    diff: str | None = None
    escalate: bool = False
    """Whether the caller asks to run outside the sandbox."""
    justification: str | None = None
    group: str | None = None
    """Names a set of tools that one approval may cover, such as a server's read-only ones."""
    server: str | None = None
    """A fingerprint of the program or URL behind the tool. A saved answer holds only for it."""
    note: str | None = None
    """What the approver and the audit record should also know."""
    foreground: bool = False
    """Whether the call does nothing but run `command` to its end."""

    def __post_init__(self) -> None:
        if self.kind not in ("internal", "command", "patch", "external"):
            raise ValueError(
                f"Effects has no kind {self.kind!r}. Use 'patch' for a tool that writes files,"
                " 'command', 'external' or 'internal'."
            )
        for name in ("reads", "writes", "hosts"):
            if isinstance(getattr(self, name), str | os.PathLike):
                raise TypeError(f"Effects takes a tuple for {name}, also of one: {name}=(value,)")


@dataclass(frozen=True, slots=True, kw_only=True)
class Action:
    """A tool call that the gate is deciding on, with its effects."""

    session_id: str
    call_id: str
    tool: str
    arguments: Mapping[str, Any]
    effects: Effects
    turn_id: str | None = None
    agent: str | None = None


@dataclass(frozen=True, slots=True)
class Verdict:
    """A decision on an action from a rule or a hook, with the reason."""

    decision: Decision
    reason: str = ""


@dataclass(frozen=True, slots=True)
class ToolOutput:
    """A tool's result, for when a plain string is not enough."""

    text: str
    _: KW_ONLY
    failed: bool = False
    images: tuple[Image, ...] = ()
    details: Mapping[str, Any] = field(default_factory=dict)
    """JSON for clients, such as `exit_code` or `diff`. It is logged, but not sent to the model."""


class ToolContext(Protocol):
    """One call's view of its session. A tool receives it by annotating a parameter with it."""

    @property
    def session_id(self) -> str:
        """The id of the calling session."""

    @property
    def call_id(self) -> str:
        """The id of this call."""

    @property
    def turn_id(self) -> str | None:
        """The id of the calling turn, or None for a call outside any turn."""

    @property
    def cwd(self) -> Path:
        """The session's working folder."""

    @property
    def env(self) -> Mapping[str, str]:
        """The client's variables, without provider keys. Confined commands get no secret ones."""

    @property
    def limits(self) -> Limits:
        """What the call may read and write, including what was approved outside the sandbox."""

    @property
    def temp_dir(self) -> Path:
        """The session's temporary folder, which its commands can read and write."""

    @property
    def output_limit(self) -> int:
        """How many characters of output the model gets. Longer output is cut in the middle."""

    @property
    def results_filtered(self) -> bool:
        """Whether a `hostd_after_call` hook must see the output first. If so, return long output
        whole, and write none of it to a file: the gate does that after the hooks.
        """

    @property
    def bridge(self) -> RuntimeBridge:
        """The call's own scope, which closes when the call ends."""

    @property
    def session_bridge(self) -> RuntimeBridge:
        """The session's scope. Make a child of it for what must outlast the call."""

    def progress(self, text: str) -> None:
        """Stream output to the clients that watch the session."""

    def mask(self, text: str) -> str:
        """Return text without secrets, for a file. The Host masks results and progress itself."""

    def settled(self, text: str) -> int:
        """Return how much of an unfinished text can be masked now, whatever follows it."""

    def emit(self, event: PlanUpdated) -> None:
        """Report a new plan to the session."""

    async def ask(self, question: str, options: Sequence[str] = ()) -> str | None:
        """Ask the user, who may pick an option or write anything else.

        None means no answer. Where nobody is there, it comes at once.
        """

    def seconds_waited(self) -> float:
        """Return how long the call's connections have waited for approvals, with any open one.

        A time limit on the call's processes should not count that.
        """

    @property
    def resumed_state(self) -> Mapping[str, Any] | None:
        """What this call gave to `allow_restart` in the last process. None in its first run."""

    def allow_restart(self, state: Mapping[str, Any]) -> None:
        """Let a restart cancel this call while it waits in `ask`, or for a sub-agent's turn.

        The next process runs the tool again, with the JSON `state` as `resumed_state`. The open
        question and the sub-agents' turns go on. Without this, a restart waits for the call's end.
        """

    async def open_process(
        self,
        argv: Sequence[str],
        *,
        cwd: Path | None = None,
        env: Mapping[str, str] | None = None,
        stdin: Stdio = "null",
        stderr: Stdio = "stdout",
        grace: float = 1.0,
        owner: RuntimeBridge | None = None,
    ) -> Process:
        """Start a process under `limits`, which ends with `owner`, or else with the call.

        `env` adds to the session's. With an `owner`, the user can reach the process's servers.
        """


@dataclass(frozen=True, slots=True)
class Tool:
    """A tool with a schema of its own. `RuntimeBridge.add_tool` makes one from a function."""

    spec: ToolSpec
    run: Callable[[Mapping[str, Any], ToolContext], Awaitable[ToolOutput]]
    inspect: Callable[[Mapping[str, Any], ToolContext], Awaitable[Effects]]
    """Checks the arguments and says what `run` would do, without doing it."""
    _: KW_ONLY
    essential: bool = False
    """Whether it is offered even to a model with a small context window."""
    deferred: bool = False
    """Whether the model must find it by searching. It is still listed and callable."""
    edit_style: EditStyle | None = None
    """If given, it is offered to the models that edit files in this style. All may call it."""
    discovery: bool = False
    """Whether it only leads to MCP tools. An agent has it unless its `mcp_servers` is empty."""
    while_planning: bool = False
    """Whether plan mode and reviews may use it unasked, although it is not read-only."""
    sessions: Container[str] | None = None
    """If given, only the sessions with these ids have it. It is consulted at each use."""
