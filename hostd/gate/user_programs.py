"""Runs git, gh and ssh for a sandboxed command, outside the sandbox, to use the user's logins.

Nothing that an agent can write may have a say in that: they run in `/`, so that no project's
settings apply, and neither PATH nor another variable leads them to a writable folder.
"""

import os
import re
import shutil
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import anyio

from runtime_bridge import HostError, Process, RuntimeBridge, Stdio

from .call_environment import PolicyContext
from .git_folders import own_folders, read_bytes

TIMEOUT = 60.0
"""Seconds for an answer, which leaves time to unlock a keyring."""

_MAX_ANSWER = 1 << 16
_MAX_CERTIFICATES = 20
_NO_PROMPTS = {"GIT_TERMINAL_PROMPT": "0", "GIT_ASKPASS": "", "GCM_INTERACTIVE": "never"}
_PATH = re.compile(r"""(?<![\w./-])(~|\$HOME|\$\{HOME\})?(/[^\s\0:;'"]{0,1000})""")
_CERTIFICATE_VARIABLE = re.compile(
    r"(?i)SSL_CERT_(FILE|DIR)|\w+_CA_BUNDLE|NODE_EXTRA_CA_CERTS|PIP_CERT|GIT_SSL_CAINFO"
    r"|npm_config_cafile"
)
_CERTIFICATE_SETTING = re.compile(
    r'(?im)^[ \t]*(?:sslCAInfo|cafile|cert)[ \t]*=[ \t]*"?([^"\0\r\n]+)'
)


async def start(
    bridge: RuntimeBridge, context: PolicyContext, argv: Sequence[str], *, stderr: Stdio
) -> Process:
    """Start one of the user's programs, with pipes. Raises `HostError` if it is not installed."""
    folders = (Path(entry) for entry in os.get_exec_path(context.env))
    path = os.pathsep.join(str(each) for each in folders if _is_users(each, context))
    if not (program := shutil.which(argv[0], path=path)) or not _is_users(Path(program), context):
        raise HostError(f"{argv[0]} is not installed, or only where the agent can write.")
    env = {n: v for n, v in context.env.items() if n == "HOME" or not names_writable(v, context)}
    env |= {**_NO_PROMPTS, "PATH": path}
    return await bridge.open_process([program, *argv[1:]], cwd="/", env=env, stderr=stderr, grace=1)


async def answer_of(
    bridge: RuntimeBridge, context: PolicyContext, argv: Sequence[str], given: str = ""
) -> str:
    """What a program prints for some input. It is empty if the program fails or is missing."""
    with suppress(HostError), anyio.move_on_after(TIMEOUT):
        async with await start(bridge, context, argv, stderr="null") as process:
            assert process.stdin
            assert process.stdout
            with suppress(anyio.BrokenResourceError):
                await process.stdin.send(given.encode())
            process.stdin.close()
            output = b""
            async for chunk in process.stdout:
                output = (output + chunk)[:_MAX_ANSWER]
            return "" if await process.wait() else os.fsdecode(output)
    return ""


def names_writable(text: str, context: PolicyContext) -> bool:
    """Whether a command line or a list of paths names a place that the agent can write."""
    home = context.env.get("HOME", "")
    paths = (Path(f"{home if start else ''}{rest}") for start, rest in _PATH.findall(text))
    return not all(_is_users(path, context) for path in paths)


def certificates(context: PolicyContext) -> tuple[list[Path], list[Path]]:
    """The certificates that variables and settings name: the user's own, and then all others."""
    env, project = context.env, context.project
    named = [value for name, value in env.items() if _CERTIFICATE_VARIABLE.fullmatch(name)]
    named += _certificate_settings(file for file, _ in context.limits.settings)
    of_project = [project / ".npmrc", *(folder / "config" for folder in own_folders(project))]

    def paths(values: Sequence[str]) -> list[Path]:
        entries = (entry.strip() for value in values for entry in value.split(os.pathsep))
        whole = (re.sub(r"^~(?=/)", lambda _: env.get("HOME", "~"), each) for each in entries)
        return list(dict.fromkeys(project / each for each in whole if each))[:_MAX_CERTIFICATES]

    own = [path for path in paths(named) if _is_users(path, context)]
    others = paths([*named, *_certificate_settings(of_project)])
    return own, [path for path in others if path not in own and os.path.isfile(path)]  # noqa: PTH113


def _certificate_settings(files: Iterable[Path]) -> list[str]:
    texts = (os.fsdecode(read_bytes(file)) for file in files)
    return [value for text in texts for value in _CERTIFICATE_SETTING.findall(text)]


def _is_users(path: Path, context: PolicyContext) -> bool:
    """Whether no command can change what is at a path, nor a link on the way to it."""
    if not path.is_absolute() or context.limits.can_write(path):
        return False
    links = (step for step in (path, *path.parents) if os.path.islink(step))  # noqa: PTH114
    return not any(context.limits.can_write(link.parent) for link in links)
