"""Runs git with none of the hooks or monitors that a repository names, and reads git's files."""

import os
import re
import stat
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import anyio

from runtime_bridge import HostError, RuntimeBridge, base_environment, folder_of

MAX_OUTPUT = 256 << 20
FILE_FLAGS = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY

_NO_PROGRAMS = ("-c", "core.fsmonitor=", "-c", f"core.hooksPath={os.devnull}")
_NO_CACHES = ("-c", "core.commitGraph=false", "-c", "core.multiPackIndex=false")
"""A command may have damaged them."""
_REF_NAME = re.compile(r"refs(/(?!\.)[^/\0- ]+)+(?<!\.lock)")
_REF_VALUE = re.compile(r"[0-9a-f]{40,64}|ref: refs/\S+")


@dataclass(frozen=True, slots=True)
class Git:
    """The git command, with a working folder and variables."""

    bridge: RuntimeBridge
    cwd: Path
    env: Mapping[str, str]

    def with_env(self, **variables: str) -> "Git":
        return Git(self.bridge, self.cwd, {**self.env, **variables})

    async def run(self, *args: str, given: bytes = b"", limit: int | None = None) -> bytes:
        """Return the command's output. With a `limit`, stop it after that many bytes."""
        process = await self.bridge.open_process(
            ["git", *_NO_PROGRAMS, *_NO_CACHES, *args],
            cwd=self.cwd,
            env={**base_environment(), "LC_ALL": "C", **self.env},
            grace=1,
        )
        assert process.stdin
        assert process.stdout
        assert process.stderr
        stdin, stderr = process.stdin, process.stderr
        output, complaint = bytearray(), bytearray()

        async def send() -> None:
            with suppress(anyio.BrokenResourceError):
                await stdin.send(given)
            stdin.close()

        async def listen() -> None:
            async for chunk in stderr:
                complaint[:] = (complaint + chunk)[-1_000:]

        async with process, anyio.create_task_group() as group:
            group.start_soon(send)
            group.start_soon(listen)
            async for chunk in process.stdout:
                output += chunk
                if len(output) > (limit or MAX_OUTPUT):
                    await process.aclose()
                    break
            code = await process.wait()
        if limit and len(output) > limit:
            return bytes(output[:limit])
        if code:
            raise HostError(f"git {args[0]}: {complaint.decode(errors='replace').strip()}")
        return bytes(output)

    async def text(self, *args: str) -> str:
        return os.fsdecode(await self.run(*args)).removesuffix("\n")

    async def fields(self, *args: str) -> list[str]:
        """Run a command that is told, with `-z`, to end each field with a NUL."""
        return os.fsdecode(await self.run(*args)).split("\0")[:-1]

    async def succeeds(self, *args: str) -> bool:
        with suppress(HostError):
            await self.run(*args)
            return True
        return False


@contextmanager
def opened(path: Path) -> Iterator[BinaryIO | None]:
    """Open a regular file that the agent may have written. Yields None if that is not possible."""
    with ExitStack() as stack:
        file = None
        with suppress(OSError, ValueError), folder_of(path) as folder:
            descriptor = os.open(path.name, FILE_FLAGS, dir_fd=folder)
            stack.callback(os.close, descriptor)
            if stat.S_ISREG(os.fstat(descriptor).st_mode):
                file = stack.enter_context(open(descriptor, "rb", closefd=False))
        yield file


def read_bytes(path: Path) -> bytes:
    """Return the content of a regular file that the agent may have written, or else nothing."""
    with suppress(OSError), opened(path) as file:
        if file and (size := os.fstat(file.fileno()).st_size) <= MAX_OUTPUT:
            return file.read(size)
    return b""


def git_dir_of(work_tree: Path) -> Path:
    """Return the git folder of a work tree. A linked worktree or a submodule names it in a file."""
    marker = work_tree / ".git"
    return _followed(work_tree, _line(marker).removeprefix("gitdir: ") or ".git")


def common_dir_of(git_dir: Path) -> Path:
    """Return the git folder that has the objects and refs, which linked worktrees share."""
    pointer = _line(git_dir / "commondir")
    return _followed(git_dir, pointer) if pointer else git_dir


def head_of(work_tree: Path) -> str:
    """Return what is checked out: `ref: refs/heads/NAME`, a commit's id, or nothing."""
    head = _line(git_dir_of(work_tree) / "HEAD")
    return head if _REF_VALUE.fullmatch(head) and head.isprintable() else ""


def refs_of(git_dir: Path) -> dict[str, str]:
    """Return the value of each ref, loose or packed."""
    packed = os.fsdecode(read_bytes(git_dir / "packed-refs")).split("\n")[:-1]
    refs = {name: value for value, _, name in (line.partition(" ") for line in packed)}
    for folder, _, names in os.walk(git_dir / "refs"):
        for file in (Path(folder, name) for name in names):
            refs[str(file.relative_to(git_dir))] = _line(file)
    return {n: v for n, v in refs.items() if _REF_NAME.fullmatch(n) and _REF_VALUE.fullmatch(v)}


async def ignored_in(own: Git, work_tree: Path, only: Sequence[str] = ()) -> list[str]:
    """List the untracked files that git ignores in a work tree, as absolute paths.

    Without `only`, a folder stands for all that is in it. `own` runs in hostd's repository, so the
    configuration of the work tree's, which can name programs, is never read.
    """
    git_dir = git_dir_of(work_tree)
    args = ["ls-files", "-z", "--others", "--ignored", "--exclude-standard"]
    if (excludes := common_dir_of(git_dir) / "info/exclude").is_file():
        args.append(f"--exclude-from={excludes}")
    args += ["--", *(f":(literal){path}" for path in only)] if only else ["--directory"]
    # The user's global configuration may name a file of patterns.
    env = {name: value for name, value in own.env.items() if name != "GIT_CONFIG_GLOBAL"}
    git = Git(own.bridge, work_tree, env | {"GIT_WORK_TREE": str(work_tree)})
    listed = None
    if (git_dir / "index").is_file():
        with suppress(HostError):  # a split or damaged index
            listed = await git.with_env(GIT_INDEX_FILE=str(git_dir / "index")).fields(*args)
    if listed is None:
        listed = await git.fields(*args)
    return [f"{work_tree}/{path.removesuffix('/')}" for path in listed]


def _line(path: Path) -> str:
    data = read_bytes(path) if os.path.isfile(path) else b""  # noqa: PTH113 (pathlib may raise)
    return os.fsdecode(data[:4_096].partition(b"\0")[0]).strip()


def _followed(base: Path, pointer: str) -> Path:
    return Path(os.path.realpath(base / pointer))
