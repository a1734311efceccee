"""Codex's own commands and patches: each is logged as a tool call, and authorized first.

Codex's sandbox is never opened: no escalation and no network. A command that needs either runs in
hostd's shell instead. So an approval request from Codex is accepted only if hostd saw the model's
call behind it.
"""

import json
import os
import re
import shlex
from dataclasses import dataclass, field
from pathlib import Path

from runtime_bridge import (
    Authorization,
    Effects,
    ToolCall,
    ToolDelta,
    ToolFinished,
    ToolResult,
    ToolStarted,
    ToolStatus,
    Turn,
)

from .items import PATCH, arguments_of
from .server import Json

SHELL = "shell"
"""Actions are logged under the names of hostd's tools, so that one rule covers every runtime."""

EXEC, WAIT = "exec_command", "write_stdin"
"""Codex's shell. Its commands have no input, so the second tool only waits for more output."""

_SYSTEM_SHELLS = {
    f"{folder}/{shell}" for folder in ("/bin", "/usr/bin") for shell in ("bash", "sh", "zsh")
}
_LONGEST_TIMEOUT_MS = 3_600_000
"""Codex's commands have no time limit, so they get the longest that hostd's shell allows."""
_MAX_STREAMED = 1 << 20
_RESULT = re.compile(
    r"^Process (?:exited with code (?P<code>-?\d+)|running with session ID (?P<process>\d+))$",
    re.MULTILINE,
)
_PATCHED_FILE = re.compile(r"\*\*\* (Add File|Update File|Delete File|Move to): (.+)")
_UNSEEN = "Denied: hostd cannot tell that this command would stay in the sandbox."
_UNSAFE_PATCH = "Not applied: Codex could lose data with this patch. Call the patch tool with it."
_STOPPED = "It was still running when the turn ended, and was stopped."


@dataclass(slots=True)
class _RunningAction:
    started: ToolStarted
    refusal: str
    """Why Codex may not run it, whatever the gate would say. Empty if it may."""
    asked: bool = False
    output: list[str] = field(default_factory=list)
    streamed: int = 0
    received: str = ""
    """The output that the model has received."""


class CodexActions:
    """Tracks the commands and patches that Codex runs during one thread."""

    def __init__(self, turn: Turn, *, possible: bool) -> None:
        self.possible = possible
        """False if Codex needs its sandbox, and the sandbox fails or cannot enforce the limits."""
        self.denials: dict[str, str] = {}
        self.left_no_process = True
        """False once a process may have survived: only the sandbox ends a command's children."""
        self._turn = turn
        self._unseen: dict[str, ToolCall] = {}
        self._open: dict[str, _RunningAction] = {}
        self._known: set[str] = set()
        self._by_process: dict[str, str] = {}
        self._waits: dict[str, str] = {}
        """For each call to `write_stdin`, the call that started its command."""

    @property
    def running(self) -> bool:
        return bool(self._open)

    def expect(self, call: ToolCall) -> bool:
        """Note a call that the model made. True if Codex is to run it, and false if hostd is."""
        asked = arguments_of(call.arguments)
        if call.name == WAIT:
            self._waits[call.call_id] = self._by_process.get(str(asked.get("session_id")), "")
            return True
        self._unseen[call.call_id] = call
        if call.name == EXEC:
            return not self._needs_hostds_shell(asked)
        is_patch = self.possible and call.name == PATCH
        files = _PATCHED_FILE.findall(str(asked.get("input", call.arguments)))
        added = [self._turn.cwd / name.strip() for action, name in files if action == "Add File"]
        return is_patch and not _could_lose_data(len(files), added)

    async def run_by_hostd(self, call: ToolCall) -> ToolResult:
        """Run a call through the gate. A command of Codex's is observed, as if Codex had run it."""
        if call.name != EXEC:
            return await self._turn.call_tool(call)
        arguments = _shell_arguments(arguments_of(call.arguments))
        effects = Effects(
            "command",
            command=str(arguments.get("command", "")),
            cwd=self._turn.cwd / str(arguments.get("cwd", "")),
            escalate="escalate" in arguments,
            justification=str(arguments.get("justification", "")) or None,
        )
        self._turn.emit(ToolStarted(call.call_id, SHELL, arguments, effects))
        with_limit = json.dumps({"timeout_ms": _LONGEST_TIMEOUT_MS} | arguments)
        return await self._turn.call_tool(ToolCall(call.call_id, SHELL, with_limit))

    def claim(self, call_id: str) -> ToolCall | None:
        return self._unseen.pop(call_id, None)

    def start(self, item: Json) -> None:
        if item["id"] in self._known:
            return
        self._known.add(item["id"])
        call = self.claim(item["id"])
        started = _command(item, call) if "command" in item else _patch(item, call, self._turn.cwd)
        self._open[item["id"]] = _RunningAction(started, _refusal(item, started, self._turn.cwd))
        self._turn.emit(started)

    async def decide(self, question: Json) -> bool:
        """Answer an approval request.

        A second request for the same call would rerun it or send it input, and is always declined.
        """
        action = self._open.get(question["itemId"])
        if action is None or action.asked:
            return False
        action.asked = True
        started = action.started
        if action.refusal:
            authorization = Authorization(False, action.refusal)
        else:
            authorization = await self._turn.authorize(
                started.call_id, started.tool, started.arguments, started.effects
            )
        if not authorization.allowed:
            self.denials[started.call_id] = authorization.reason
            self._end(ToolFinished(started.call_id, "denied", authorization.reason))
        elif started.tool == SHELL and self._turn.limits.mode == "danger-full-access":
            self.left_no_process = False
        return authorization.allowed

    def stream(self, call_id: str, text: str) -> None:
        if (action := self._open.get(call_id)) and action.streamed < _MAX_STREAMED:
            action.streamed += len(text)
            action.output.append(text)
            self._turn.emit(ToolDelta(call_id, text))

    def finish(self, item: Json) -> None:
        self.start(item)
        if not (action := self._open.get(item["id"])):
            return
        status: ToolStatus = "completed" if item["status"] == "completed" else "failed"
        if action.started.tool == PATCH:
            paths = ", ".join(change["path"] for change in item["changes"])
            outcome = f"Changed {paths}" if status == "completed" else f"Could not change {paths}"
            details = {"diff": action.started.effects.diff}
            self._end(ToolFinished(item["id"], status, outcome, details=details))
            return
        code = item.get("exitCode")
        output = item.get("aggregatedOutput") or "".join(action.output)  # deltas can miss some
        end = ToolFinished(item["id"], status, output)
        self._end(end if code is None else _exited(item["id"], code, output))

    def note_result(self, result: ToolResult) -> None:
        """Finish a call from the result that the model receives.

        Codex sends no event for a call that it could not start, or for a command that the sandbox
        stopped at once, and it reports some other endings late.
        """
        if call := self.claim(result.call_id):
            asked = arguments_of(call.arguments)
            tool, asked = (
                (SHELL, _shell_arguments(asked)) if call.name == EXEC else (call.name, asked)
            )
            self._turn.emit(ToolStarted(call.call_id, tool, asked))
            self._turn.emit(ToolFinished(call.call_id, "failed", error=result.text))
            return
        call_id = self._waits.pop(result.call_id, result.call_id)
        header, _, output = result.text.partition("\nOutput:\n")
        action = self._open.get(call_id)
        if action is None or action.started.tool == PATCH:
            return
        state = _RESULT.search(header)
        if state is None:
            if call_id == result.call_id:
                self._end(ToolFinished(call_id, "failed", error=result.text))
            return
        action.received += output
        if state["code"]:
            self._end(_exited(call_id, int(state["code"]), action.received))
        else:
            self._by_process[state["process"]] = call_id

    def interrupt(self) -> None:
        """Log every running action as interrupted. The caller must then stop the server."""
        for call_id, action in list(self._open.items()):
            self.left_no_process = False
            output = max("".join(action.output), action.received, key=len)
            self._end(ToolFinished(call_id, "interrupted", output, error=_STOPPED))

    def _needs_hostds_shell(self, asked: Json) -> bool:
        if _leaves_sandbox(asked) or not self.possible:
            return True
        line = asked.get("cmd")
        return isinstance(line, str) and self._turn.opens_sandbox(
            SHELL, Effects("command", command=line)
        )

    def _end(self, finished: ToolFinished) -> None:
        if self._open.pop(finished.call_id, None):
            self._turn.emit(finished)


def read_command(line: str) -> tuple[str, ...] | str:
    """Return the model's command line if a system shell runs it, and otherwise the whole argv."""
    try:
        argv = tuple(shlex.split(line))
    except ValueError:
        return line
    plain = len(argv) == 3 and argv[0] in _SYSTEM_SHELLS and argv[1] == "-c"
    return argv[2] if plain else argv


def _could_lose_data(paths: int, added: list[Path]) -> bool:
    """Codex replaces a file that is in the way, and does not undo a patch that fails midway."""
    return paths > 1 or any(map(os.path.lexists, added))


def _refusal(item: Json, started: ToolStarted, cwd: Path) -> str:
    """Check what hostd could not take over: a patch under a login, or one inside a command."""
    if started.tool == SHELL:
        return _UNSEEN if started.effects.escalate else ""
    changes = item["changes"]
    paths = sum(2 if change["kind"].get("move_path") else 1 for change in changes)
    added = [cwd / change["path"] for change in changes if change["kind"]["type"] == "add"]
    return _UNSAFE_PATCH if _could_lose_data(paths, added) else ""


def _leaves_sandbox(asked: Json) -> bool:
    return asked.get("sandbox_permissions") not in (None, "use_default")


def _shell_arguments(asked: Json) -> Json:
    """The arguments of Codex's shell, as hostd's takes them."""
    names = {"command": "cmd", "cwd": "workdir", "timeout_ms": "timeout_ms"}
    arguments = {ours: asked.get(theirs) for ours, theirs in names.items()}
    if _leaves_sandbox(asked):
        arguments |= {"escalate": True, "justification": asked.get("justification")}
    return {name: value for name, value in arguments.items() if value}


def _exited(call_id: str, code: int, output: str) -> ToolFinished:
    error, details = f"exit code {code}" if code else "", {"exit_code": code}
    status: ToolStatus = "failed" if code else "completed"
    return ToolFinished(call_id, status, output, error=error, details=details)


def _command(item: Json, call: ToolCall | None) -> ToolStarted:
    asked = arguments_of(call.arguments) if call else {}
    command = read_command(item["command"])
    effects = Effects(
        "command", command=command, cwd=Path(item["cwd"]), escalate="cmd" not in asked
    )
    return ToolStarted(item["id"], SHELL, _shell_arguments(asked) | {"command": command}, effects)


def _patch(item: Json, call: ToolCall | None, cwd: Path) -> ToolStarted:
    """An accepted patch may write anywhere, so every path that it touches goes to the gate."""
    writes: list[Path] = []
    for change in item["changes"]:
        path, moved_to = cwd / change["path"], change["kind"].get("move_path")
        writes += [path, cwd / moved_to] if moved_to else [path]
        if path.is_symlink():  # limits judge a link's target, but the link itself may go
            writes.append(path.parent)
    diff = "".join(_diff(change, cwd) for change in item["changes"])
    asked = arguments_of(call.arguments) if call else {}
    arguments = {"input": asked.get("input") or asked.get("cmd") or diff}
    effects = Effects("patch", cwd=cwd, writes=tuple(writes), diff=diff)
    return ToolStarted(item["id"], PATCH, arguments, effects)


def _diff(change: Json, cwd: Path) -> str:
    """Build a unified diff. Codex gives hunks for an update, but only content for other changes."""

    def label(side: str, name: str) -> str:
        path = cwd / name
        return f"{side}/{path.relative_to(cwd)}" if path.is_relative_to(cwd) else name

    kind, text = change["kind"]["type"], change["diff"]
    moved_to = change["kind"].get("move_path")
    old, new = label("a", change["path"]), label("b", moved_to or change["path"])
    if kind == "update":
        hunks = text.removesuffix(f"\n\nMoved to: {moved_to}")
        return f"--- {old}\n+++ {new}\n{hunks}"
    lines = text.removesuffix("\n").split("\n") if text else []
    if kind == "add":
        head, sign = f"--- /dev/null\n+++ {new}\n@@ -0,0 +1,{len(lines)} @@\n", "+"
    else:
        head, sign = f"--- {old}\n+++ /dev/null\n@@ -1,{len(lines)} +0,0 @@\n", "-"
    return head + "".join(f"{sign}{line}\n" for line in lines)
