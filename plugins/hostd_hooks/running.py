"""Runs one hook's command. Whatever an agent could have written runs only in the sandbox."""

import json
import os
import re
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import anyio
from anyio.abc import ByteReceiveStream

from runtime_bridge import (
    HostError,
    Limits,
    Policy,
    Process,
    RuntimeBridge,
    Sandbox,
    SandboxSession,
)

from .file import CommandHook
from .replies import objection_in
from .scripts import SHELL, with_own_scripts

MAX_OUTPUT = 4 << 20

_SANDBOX_TIMEOUT = 5.0
_LAST_OUTPUT_WITHIN = 1.0  # a process that the script left behind may hold its pipes open
_PROJECT_VARIABLES = ("CLAUDE_PROJECT_DIR", "HOSTD_PROJECT_DIR")
_TRIPWIRE = Path(__file__).with_name("tripwire.py")
_NOT_FOUND = re.compile(r"No such file|not found|No module named|Cannot find module")


class Hindered(HostError):
    """A hook gave no answer, and it seems that confining it is the cause."""


@dataclass(frozen=True, slots=True)
class HookPlace:
    """Where a session's hooks run."""

    session_id: str
    session_bridge: RuntimeBridge
    cwd: Path
    project: Path
    limits: Limits
    env: Mapping[str, str]

    @property
    def agents_folders(self) -> tuple[Path, ...]:
        """Where an agent may have written: this one, its parent, or one before it."""
        return (*self.limits.writable, self.project)


@dataclass(frozen=True, slots=True)
class Outcome:
    """How a command ended."""

    code: int
    stdout: str
    stderr: str
    sandboxed: bool = False


@dataclass(frozen=True, slots=True)
class Run:
    """One hook, for one event."""

    bridge: RuntimeBridge
    hook: CommandHook
    place: HookPlace
    stdin: str
    timeout: float
    last_arguments: tuple[str, ...] = ()

    async def outcome(self) -> Outcome:
        """Run it where it may run. Raises `HostError` if there is no exit code."""
        wanted = self.hook.handler.sandbox
        if self.place.limits.mode == "danger-full-access":
            return await self._unconfined()
        if self.hook.of_project:
            why = "it is a project's"
        elif not await self._may_leave():
            why = "the administrator says so"
        elif wanted:
            why = 'it has "sandbox": true'
        elif wanted is False:
            return await self._unconfined()
        elif isinstance(ended := await self._watched(), Outcome):
            return ended
        else:
            why = f'{ended} ("sandbox": false would allow that)'
        return await self._sandboxed(why)

    async def without_agents_files(self) -> Outcome:
        """Run it in a sandbox in which it changes nothing, and no agent can have a say in it."""
        place = self.place
        limits = replace(
            place.limits,
            mode="read-only",
            writable=(),
            read_only=(),
            watched=(),
            temp=None,
            cache=None,
            unreadable=(*place.limits.unreadable, *place.agents_folders),
        )
        apart = replace(self, place=replace(place, cwd=Path("/"), limits=limits))
        return await apart._sandboxed("its answer is being confirmed", shared=False)

    @property
    def _argv(self) -> list[str]:
        handler = self.hook.handler
        if handler.args is None:
            return [SHELL, "-c", handler.command]
        words, project = [handler.command, *handler.args], str(self.place.project)
        return [word.replace("${CLAUDE_PROJECT_DIR}", project) for word in words]

    @property
    def _env(self) -> dict[str, str]:
        return {**self.place.env, **dict.fromkeys(_PROJECT_VARIABLES, str(self.place.project))}

    async def _may_leave(self) -> bool:
        policy: Policy = await self.bridge.require("policy")
        try:
            policy.admit_sandbox(None)
        except HostError:
            return False
        return True

    async def _unconfined(self) -> Outcome:
        argv, cwd = [*self._argv, *self.last_arguments], self.place.cwd
        async with self.bridge.child("hook") as owner:
            return await self._talk(await owner.open_process(argv, cwd=cwd, env=self._env, grace=1))

    async def _watched(self) -> Outcome | str:
        """Run it with the user's rights, or return why it was stopped before it had any effect."""
        place, env = self.place, self._env
        # What an agent plants must not take the place of a program or a module that a guard uses.
        env["PATH"] = os.pathsep.join(sorted(os.get_exec_path(env), key=self._is_agents))
        if re.search(r"\bpython[\d.]* +-(c\b| |$)", self.hook.handler.command):
            env["PYTHONSAFEPATH"] = "1"
        job = {
            "argv": [*self._argv, *self.last_arguments],
            "env": env,
            "folders": list(map(str, place.agents_folders)),
            "exceptions": list(map(str, place.limits.unreadable)),
        }
        if not hasattr(os, "memfd_create"):
            return "only Linux can watch it"
        with os.fdopen(os.memfd_create("hook"), "w+") as file:
            print(json.dumps(job), file=file, flush=True)
            async with self.bridge.child("hook") as owner:
                argv = [sys.executable, "-I", "-S", str(_TRIPWIRE)]
                process = await owner.open_process(
                    argv, cwd=place.cwd, env={}, grace=1, pass_fds=[file.fileno()]
                )
                outcome = await self._talk(process)
            file.seek(0)
            if not (left := file.read()):
                return outcome
        if (stop := json.loads(left)) == job:
            return "it cannot be watched here"
        reason, effect = stop
        if effect:  # a second start would repeat it
            raise Hindered(
                f"it was stopped outside the sandbox, because {reason}. It had already {effect},"
                " so it was not started again inside. Split it into two hooks, or give it"
                ' "sandbox": true, or false if it runs none of the project\'s code.'
            )
        return str(reason)

    def _is_agents(self, folder: str) -> bool:
        path = self.place.cwd / folder
        return any(map(path.is_relative_to, self.place.agents_folders))

    async def _sandboxed(self, why: str, *, shared: bool = True) -> Outcome:
        place, argv, limits = self.place, self._argv, self.place.limits
        explanation = f"It runs in the sandbox, because {why}."
        with anyio.move_on_after(_SANDBOX_TIMEOUT) as waiting:
            sandbox: Sandbox = await self.bridge.require("sandbox")
        if waiting.cancelled_caught:
            raise Hindered(f"there is no sandbox. {explanation}")
        policy: Policy = await self.bridge.require("policy")
        ports = policy.reserved_ports(place.env)
        session = SandboxSession(place.session_id, place.session_bridge, reserved_ports=ports)
        async with self.bridge.child("hook") as owner:
            try:
                if not self.hook.of_project:
                    argv, limits = with_own_scripts(
                        owner, argv, limits, place.env, place.agents_folders
                    )
                process = await sandbox.open_process(
                    owner,
                    [*argv, *self.last_arguments],
                    limits=limits,
                    network="none",
                    cwd=place.cwd,
                    env=limits.environment(self._env),
                    grace=1,
                    session=session if shared and not place.session_bridge.closed else None,
                )
            except (HostError, OSError) as error:
                raise Hindered(f"{error} {explanation}") from None
            outcome = await self._talk(process)
        said = outcome.stderr.strip()[-500:]
        if outcome.code not in (0, 2) and not objection_in(outcome.stdout):
            # A script of the user's was written for more rights than it had here.
            is_users = limits.readable != place.limits.readable
            hindered = is_users and (sandbox.explain(said, limits) or _NOT_FOUND.search(said))
            error_type = Hindered if hindered else HostError
            raise error_type(f"it exited with {outcome.code}. {said}\n{explanation}")
        return replace(outcome, sandboxed=True)

    async def _talk(self, process: Process) -> Outcome:
        stdout, stderr = bytearray(), bytearray()
        async with anyio.create_task_group() as pipes:
            pipes.start_soon(_send, process, self.stdin)
            pipes.start_soon(_collect, process.stdout, stdout)
            pipes.start_soon(_collect, process.stderr, stderr)
            with anyio.move_on_after(self.timeout):
                await process.wait()
            pipes.cancel_scope.deadline = anyio.current_time() + _LAST_OUTPUT_WITHIN
        if (code := process.returncode) is None:
            raise HostError(f"it did not end within {self.timeout:g} s")
        if len(stdout) > MAX_OUTPUT:
            raise HostError(f"it printed more than {MAX_OUTPUT >> 20} MiB")
        return Outcome(code, stdout.decode("utf-8-sig", "replace"), stderr.decode(errors="replace"))


async def _send(process: Process, text: str) -> None:
    assert process.stdin
    with suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):  # it need not read
        await process.stdin.send(text.encode(errors="replace"))
    await process.stdin.aclose()


async def _collect(pipe: ByteReceiveStream | None, kept: bytearray) -> None:
    assert pipe
    async for chunk in pipe:
        kept += chunk[: MAX_OUTPUT + 1 - len(kept)]
