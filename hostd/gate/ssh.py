"""Git over SSH for a sandboxed command.

The command's git hands over the arguments that it would give to ssh. Once they are allowed, the
user's ssh runs that one transfer, and the command gets its input and output. So it can use the
user's agent, keys and host aliases, but for nothing else, and it sees none of them.
"""

import os
import pwd
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from runtime_bridge import Process, RuntimeBridge

from ..paths import exists
from ..policy.patterns import canonical_host
from ..policy.requests import Request, normalised
from . import user_programs
from .authorizer import Denied
from .call_environment import PolicyContext
from .request_kinds import PUSH
from .stand_ins import Login, Secret

_TRANSFER = re.compile(
    r"""(?ax) (?: -o\ SendEnv=GIT_PROTOCOL\  )? (?: -[46]\  )? (?: -p\ (?P<port>\d{1,5})\  )?
        (?P<destination> (?:\w[\w.-]{0,99}@)? (?: \w[\w.-]{0,252} | [0-9a-f:]{2,45} ) )
        \ (?P<service> git-(?:upload|receive)-pack ) \ '(?P<path> [\w/~][\w/~.@+%-]{0,999} )'"""
)
_OPTIONS = (
    *("BatchMode=yes", "ForwardAgent=no", "ForwardX11=no", "ClearAllForwardings=yes"),
    *("PermitLocalCommand=no", "RequestTTY=no", "ConnectTimeout=30"),
)
_KEYS = ("id_ed25519", "id_ecdsa", "id_rsa")


def is_set_up(context: PolicyContext) -> bool:
    """Whether the user has anything to log in with."""
    return bool(context.env.get("SSH_AUTH_SOCK")) or exists(_folder(context))


@dataclass(frozen=True, slots=True)
class Transfer:
    """One fetch or push over SSH. The rules see it as the same transfer over HTTP."""

    argv: Sequence[str]
    request: Request
    secret: Secret

    @classmethod
    async def parse(
        cls, bridge: RuntimeBridge, context: PolicyContext, arguments: Sequence[str]
    ) -> Self:
        """Read the arguments that git gave to ssh. Raises `Denied` for all but a transfer."""
        found = _TRANSFER.fullmatch(" ".join(arguments))
        if not found or ".." in found["path"].split("/"):
            raise Denied("Only git's fetch and push can use SSH from the sandbox.")
        options = [word for option in _OPTIONS for word in ("-o", option)]
        options += ["-p", found["port"]] if found["port"] else []
        ssh = [*await _users_ssh(bridge, context), *options]
        destination = ["--", found["destination"]]
        settings = await user_programs.answer_of(bridge, context, [*ssh, "-G", *destination])
        values = dict(line.partition(" ")[::2] for line in settings.splitlines())
        if not (values.get("hostname") and values.get("port", "").isdecimal()):
            raise Denied("Your ssh is missing, or cannot read its settings.")
        host, port = canonical_host(values["hostname"]), int(values["port"])
        path = normalised(f"/{found['path']}/{found['service']}")
        return cls(
            [*ssh, *destination, f"{found['service']} '{found['path']}'"],
            Request(host, port, ("POST",), path, reads=found["service"] != PUSH),
            Secret(f"ssh:{host}", "", (), Login(""), offer="your SSH agent and keys"),
        )

    async def start(self, bridge: RuntimeBridge, context: PolicyContext) -> Process:
        return await user_programs.start(bridge, context, self.argv, stderr="pipe")


async def _users_ssh(bridge: RuntimeBridge, context: PolicyContext) -> list[str]:
    """The command that the user's own git would run."""
    setting = ["git", "config", "core.sshCommand"]
    line = context.env.get("GIT_SSH_COMMAND")
    if line := line or (await user_programs.answer_of(bridge, context, setting)).strip():
        if user_programs.names_writable(line, context):
            raise Denied("Your command for ssh names a file that the agent can write.")
        return ["sh", "-c", f'{line} "$@"', "ssh"]
    folder = _folder(context)
    if folder.parent == Path(pwd.getpwuid(os.geteuid()).pw_dir):
        return ["ssh"]
    # ssh takes the home from the user database, but the session's is HOME.
    config = folder / "config" if exists(folder / "config") else os.devnull
    keys = [word for key in _KEYS if exists(folder / key) for word in ("-i", str(folder / key))]
    own = ["-F", str(config), "-o", f'UserKnownHostsFile="{folder}/known_hosts"']
    return ["ssh", *own, *(keys or ["-o", "IdentityFile=none"])]


def _folder(context: PolicyContext) -> Path:
    return Path(context.env.get("HOME") or Path.home(), ".ssh")
