"""Runs one hook's command. Whatever an agent could have written runs only in the sandbox."""

import glob
import os
import re
import shutil
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import anyio
from anyio.abc import ByteReceiveStream

from runtime_bridge import HostError, Limits, Policy, Process, RuntimeBridge, Sandbox

from .file import CommandHook
from .notify import last_arguments

MAX_OUTPUT = 4 << 20

_SANDBOX_TIMEOUT = 5.0
_LAST_OUTPUT_WITHIN = 1.0  # a process that the script left behind may hold its pipes open
_PROJECT_VARIABLES = ("CLAUDE_PROJECT_DIR", "HOSTD_PROJECT_DIR")
_FINDS_THE_PROJECT = re.compile(r"_PROJECT_DIR|\bPWD\b|\bpwd\b|--show-toplevel")
_PHRASE = re.compile(r"\"[^\"]*\"|'[^']*'")
# Each of these runs a project's build files or loads its configuration as code.
_RUN_PROJECT_CODE = frozenset(
    {"make", "just", "npm", "npx", "pnpm", "yarn", "bun", "bunx", "cargo", "go", "mvn", "gradle"}
    | {"pytest", "tox", "nox", "poetry", "mypy", "pre-commit", "prettier", "eslint", "bundle"}
    | {"uv", "uvx", "pdm", "hatch", "pipenv", "pylint", "flake8", "jest", "vitest", "deno", "turbo"}
    | {"rake", "rubocop", "composer", "dotnet", "cmake", "ninja", "bazel", "mix", "sbt", "lefthook"}
)
_SCRIPT_SUFFIXES = (".sh", ".py", ".js", ".mjs", ".ts", ".rb")


@dataclass(frozen=True, slots=True)
class Place:
    """Where a session's hooks run."""

    cwd: Path
    project: Path
    limits: Limits
    env: Mapping[str, str]

    def is_agents(self, path: Path) -> bool:
        """Whether an agent may have written a path: this one, its parent, or one before it."""
        limits = self.limits
        if limits.mode == "read-only":
            writable = (*limits.writable, self.project)
            limits = replace(limits, writable=writable, read_only=(self.project / ".hostd",))
        return limits.can_write(path)


def is_editable(hook: CommandHook, place: Place) -> bool:
    """Whether a command line shows that it runs something which an agent can write."""
    if place.limits.mode == "danger-full-access":
        return False
    line = _line(hook, place)
    if _FINDS_THE_PROJECT.search(line) or re.search(r"\bpython[\d.]* +-m\b", line):
        return True
    return any(_is_project_code(word, place) for word in _words(line))


def _line(hook: CommandHook, place: Place) -> str:
    line = " ".join([hook.handler.command, *(hook.handler.args or ())])
    line = re.sub(r"(?<!\w)~(?=/)|\$\{?HOME\b\}?", lambda _: place.env.get("HOME", ""), line)
    return re.sub(r">>?\s*(\"[^\"]*\"\S*|\S+)", "", line)  # what it only writes to is not run


def _words(line: str) -> list[str]:
    # A quoted phrase is a message or one path, unless a shell is given it as a command.
    phrases = [] if re.search(r"sh +-\w*c\b|\beval\b|\$\(|`", line) else _PHRASE.findall(line)
    for phrase in phrases:
        line = line.replace(phrase, "") if " " in phrase else line
    words = re.findall(r"[^\s;&|()<>`=]+", re.sub(r"[\"']", "", line))
    paths = (phrase[1:-1] for phrase in phrases)
    return [word for word in (*words, *paths) if word.strip(".")]


def _is_project_code(word: str, place: Place) -> bool:
    if word.rpartition("/")[2] in _RUN_PROJECT_CODE:
        return True
    path = place.cwd / word
    named = word.startswith(("/", "./", "../")) or os.path.lexists(path)
    if len(word) > 4_096 or not (named or any(glob.iglob(word, root_dir=place.cwd))):  # noqa: PTH207
        return False
    # A link in the project counts even if it leads out, since the agent can point it elsewhere.
    links = (each.parent for each in (path, *path.parents) if os.path.islink(each))  # noqa: PTH114
    return any(map(place.is_agents, (path, *links)))


def _own_scripts(hook: CommandHook, place: Place) -> list[Path]:
    """The user's scripts that a command names, which the sandbox hides if among the dotfiles."""
    named = (Path(word) for word in _words(_line(hook, place)) if os.path.isfile(word))  # noqa: PTH113
    return [
        path.resolve()
        for path in named
        if path.is_absolute() and not _is_project_code(str(path), place)
        if path.suffix in _SCRIPT_SUFFIXES or os.access(path, os.X_OK)
    ]


async def run_command(
    bridge: RuntimeBridge, hook: CommandHook, place: Place, stdin: str, timeout: float
) -> tuple[int, str, str]:
    """Return the exit code, stdout and stderr. Raises `HostError` if there is no exit code."""
    stdout, stderr = bytearray(), bytearray()
    async with bridge.child("hook") as owner:
        process = await _start(owner, hook, place, last_arguments(hook, stdin))
        async with anyio.create_task_group() as pipes:
            pipes.start_soon(_send, process, stdin)
            pipes.start_soon(_collect, process.stdout, stdout)
            pipes.start_soon(_collect, process.stderr, stderr)
            with anyio.move_on_after(timeout):
                await process.wait()
            pipes.cancel_scope.deadline = anyio.current_time() + _LAST_OUTPUT_WITHIN
        code = process.returncode
    if code is None:
        raise HostError(f"it did not end within {timeout:g} s")
    if len(stdout) > MAX_OUTPUT:
        raise HostError(f"it printed more than {MAX_OUTPUT >> 20} MiB")
    return code, stdout.decode("utf-8-sig", "replace"), stderr.decode(errors="replace")


async def _start(owner: RuntimeBridge, hook: CommandHook, place: Place, more: list[str]) -> Process:
    env = {**place.env, **dict.fromkeys(_PROJECT_VARIABLES, str(place.project))}
    argv, limits = [*_argv(hook, place), *more], place.limits
    if limits.mode == "danger-full-access":
        return await owner.open_process(argv, cwd=place.cwd, env=env, grace=1)
    if not (hook.of_project or is_editable(hook, place)) and await _may_leave(owner):
        folders = env.get("PATH", os.defpath).split(os.pathsep)
        env["PATH"] = os.pathsep.join(
            each for each in folders if not place.is_agents(place.cwd / each)
        )
        if re.search(r"\bpython[\d.]* +-(c\b| |$)", hook.handler.command):
            env["PYTHONSAFEPATH"] = "1"  # or its imports would find the project's files first
        return await owner.open_process(argv, cwd=place.cwd, env=env, grace=1)
    with anyio.move_on_after(_SANDBOX_TIMEOUT) as waiting:
        sandbox: Sandbox = await owner.require("sandbox")
    if waiting.cancelled_caught:
        raise HostError("it must run in the sandbox, and there is none")
    if not hook.of_project:
        limits = replace(limits, readable=(*limits.readable, *_own_scripts(hook, place)))
    return await sandbox.open_process(
        owner, argv, limits=limits, network="none", cwd=place.cwd, env=env, grace=1
    )


async def _may_leave(bridge: RuntimeBridge) -> bool:
    policy: Policy = await bridge.require("policy")
    try:
        policy.admit_sandbox(None)
    except HostError:
        return False
    return True


def _argv(hook: CommandHook, place: Place) -> list[str]:
    handler = hook.handler
    if handler.args is None:
        return [shutil.which("bash", path=os.defpath) or "/bin/sh", "-c", handler.command]
    words = [handler.command, *handler.args]
    return [word.replace("${CLAUDE_PROJECT_DIR}", str(place.project)) for word in words]


async def _send(process: Process, text: str) -> None:
    assert process.stdin
    with suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):  # it need not read
        await process.stdin.send(text.encode(errors="replace"))
    await process.stdin.aclose()


async def _collect(pipe: ByteReceiveStream | None, kept: bytearray) -> None:
    assert pipe
    async for chunk in pipe:
        kept += chunk[: MAX_OUTPUT + 1 - len(kept)]
