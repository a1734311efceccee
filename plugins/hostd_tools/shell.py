"""`shell`: run one command to its end. Nothing that it starts outlives the call."""

import json
import os
import re
import shutil
import signal
from contextlib import closing, suppress
from pathlib import Path
from typing import Annotated, TypeAlias

import anyio
from pydantic import Field

from runtime_bridge import Effects, HostError, InvalidArguments, Process, ToolContext, ToolOutput

from .capture import Capture
from .files import check_os_string, locate

DEFAULT_TIMEOUT_MS = 120_000
MAX_TIMEOUT_MS = 3_600_000
MAX_WORD_BYTES = 128 << 10  # Linux's limit, with the closing NUL
_MIN_WAIT = 0.05  # or a question that opens at the last moment would keep the loop busy

# No user is present to quit a pager, save in an editor or type a password.
NON_INTERACTIVE_ENV = {
    "PAGER": "cat",
    "GIT_PAGER": "cat",
    "GH_PAGER": "cat",
    "EDITOR": "false",
    "VISUAL": "false",
    "GIT_EDITOR": "true",  # accepts a prepared message, as `git rebase --continue` needs
    "GIT_SEQUENCE_EDITOR": "true",
    "GIT_TERMINAL_PROMPT": "0",
    "TERM": "dumb",
    "NO_COLOR": "1",
    "PYTHONUNBUFFERED": "1",  # or a timeout would lose what was printed
}

Command: TypeAlias = tuple[str, ...] | str


async def shell(
    context: ToolContext,
    command: Annotated[str | list[str], Field(description="A bash command line, or an argv.")],
    cwd: str | None = None,
    timeout_ms: Annotated[int | None, Field(description="Default 120000.", ge=0)] = None,
    escalate: Annotated[bool, Field(description="Ask to run outside the sandbox.")] = False,
    justification: Annotated[str | None, Field(description="Why, if escalating.")] = None,
) -> ToolOutput:
    """Run a command and return its output. It gets no input, and background jobs end with it."""
    timeout = min(timeout_ms or DEFAULT_TIMEOUT_MS, MAX_TIMEOUT_MS) / 1000
    process = await context.open_process(
        argv_of(parse_command(command)), cwd=working_folder(context, cwd), env=NON_INTERACTIVE_ENV
    )
    with closing(Capture.of(context, context.progress)) as capture:
        code = await _run(context, process, capture, timeout)
        footer = _timed_out(timeout) if code is None else _exited(code, process.left_running)
        if process.exceeded:
            footer = f"[{describe_limit(process.exceeded)}]"
        return ToolOutput(
            capture.finish(footer) or "[no output]",
            failed=code != 0,
            details={"exit_code": code, "timed_out": code is None, "truncated": capture.truncated},
        )


async def inspect_shell(
    context: ToolContext,
    command: str | list[str],
    cwd: str | None = None,
    timeout_ms: int | None = None,
    escalate: bool = False,
    justification: str | None = None,
) -> Effects:
    """Describe the command to the gate."""
    return Effects(
        kind="command",
        command=parse_command(command),
        cwd=working_folder(context, cwd),
        escalate=escalate,
        justification=justification,
        foreground=True,
    )


def parse_command(command: str | list[str]) -> Command:
    """Normalize the model's `command` to a shell line or an argv.

    The result depends only on the argument, so the gate checks exactly what will run.
    """
    if isinstance(command, str) and (argv := _json_argv(command)) is not None:
        command = argv
    words = [command] if isinstance(command, str) else command
    if not words or not words[0].strip():
        raise InvalidArguments("The command is empty.")
    for word in words:
        check_os_string(word, "command")
        if len(os.fsencode(word)) >= MAX_WORD_BYTES:
            raise InvalidArguments(
                f"A command line must be under {MAX_WORD_BYTES >> 10} KiB. "
                "Write long text to a file with a file tool."
            )
    if re.match(r"\s*apply_patch(\s|$)", words[0]):
        raise InvalidArguments(
            "apply_patch is not a program. Call that tool, apart from other commands."
        )
    if isinstance(command, str) or (len(words) == 1 and re.search(r"[\s|&;<>$`]", words[0])):
        return words[0]
    return tuple(words)


def _json_argv(text: str) -> list[str] | None:
    with suppress(ValueError, RecursionError):
        value = json.loads(text)
        if isinstance(value, list) and all(isinstance(word, str) for word in value):
            return value
    return None


def argv_of(command: Command) -> tuple[str, ...]:
    """Return the argv that runs a command."""
    match command:
        case str():
            # The system's own shell: the client's PATH may lead into the workspace.
            return (shutil.which("bash", path=os.defpath) or "/bin/sh", "-c", command)
        case ("bash" | "sh" | "zsh" as program, "-lc", line):
            # Models write this from habit, but a login shell would reset the client's PATH.
            return (program, "-c", line)
        case _:
            return command


def working_folder(context: ToolContext, cwd: str | None) -> Path:
    """Resolve a call's `cwd`. Raises `InvalidArguments` if it is not a folder."""
    folder = locate(context, cwd or ".")
    if not os.path.isdir(folder):  # noqa: PTH112 (pathlib raises for a name that is too long)
        if not context.cwd.is_dir():
            raise HostError(
                f"The working folder {context.cwd} was renamed or deleted. Tell the user."
            )
        raise InvalidArguments(f"{folder} is not a folder. Leave cwd out to run in {context.cwd}.")
    return folder


async def _run(
    context: ToolContext, process: Process, capture: Capture, timeout: float
) -> int | None:
    """Wait for the exit code, which is None after a timeout, and end the whole tree."""

    async def read() -> None:
        assert process.stdout is not None
        async for chunk in process.stdout:
            capture.feed(chunk)

    async with anyio.create_task_group() as readers:
        readers.start_soon(read)
        code = await _wait(context, process, timeout)
        await process.aclose()
    return code


async def _wait(context: ToolContext, process: Process, timeout: float) -> int | None:
    """Wait for the exit code. The time in which the user is asked about a host does not count."""
    deadline, left = anyio.current_time() + timeout, timeout
    while left > 0:
        with anyio.move_on_after(max(left, _MIN_WAIT)):
            return await process.wait()
        left = deadline + context.seconds_waited() - anyio.current_time()
    return None


def describe_limit(exceeded: str) -> str:
    """Say why the sandbox killed a command, and what can be done about it."""
    if exceeded == "memory":
        cause = "it used more memory than allowed. Run fewer jobs at once"
    else:
        cause = "the session's temp folder grew too large. Delete files in $TMPDIR"
    return f"killed because {cause}, or have the user raise {exceeded}_mb under [plugins.sandbox]"


def _timed_out(timeout: float) -> str:
    advice = " Set timeout_ms to allow longer." if timeout * 1000 < MAX_TIMEOUT_MS else ""
    return f"[timed out after {timeout:g} s; the command and all it started were stopped.{advice}]"


def _exited(code: int, left_running: int) -> str:
    notes = []
    if code > 0:
        notes.append(f"[exit code {code}]")
    elif code < 0:
        notes.append(f"[killed by signal {-code}: {signal.strsignal(-code)}]")
    if left_running:
        count = (
            "1 background process" if left_running == 1 else f"{left_running} background processes"
        )
        notes.append(f"[stopped {count}: nothing outlives the command that started it]")
    return "\n".join(notes)
