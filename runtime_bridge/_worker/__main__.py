"""The template process: it imports what every worker needs, and then serves as a fork server."""

import asyncio
import fcntl
import gc
import os
import signal
import socket
import traceback
from typing import Any, NoReturn

import anyio

from .. import _public  # noqa: F401 (what plugins import)
from .._api.signature import Signature
from .._process import _keeper
from . import codec, inside

_CONTROL = 3


def _warm_up() -> None:
    """Do once what anyio and pydantic would otherwise do at their first use in each worker."""

    def sample(text: str, number: int = 0) -> dict[str, int]:
        return {text: number}

    asyncio.run(anyio.sleep(0))
    signature = Signature(sample, type)
    _ = signature.input_schema, signature.result_schema
    gc.freeze()  # a collection in a worker would copy the pages that it shares with the others


def _fork_worker(
    channel: socket.socket, descriptors: list[int], request: dict[str, Any]
) -> tuple[int, list[int]]:
    """Start a keeper's child, with a fork in place of a new program."""
    if (pid := os.fork()) == 0:
        try:
            _become_worker(descriptors, request)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)
    for descriptor in descriptors:
        os.close(descriptor)
    return pid, []


def _become_worker(descriptors: list[int], request: dict[str, Any]) -> NoReturn:
    os.setpgid(0, 0)
    signal.set_wakeup_fd(-1)
    for number in (signal.SIGCHLD, signal.SIGTERM):
        signal.signal(number, signal.SIG_DFL)
    # Move all out of the way first: a source may have the number of another's target.
    sources = [fcntl.fcntl(each, fcntl.F_DUPFD, _keeper.MAX_DESCRIPTORS) for each in descriptors]
    for target, source in enumerate(sources):
        os.dup2(source, target, inheritable=target < inside.CALLS)
    os.closerange(len(sources), max(sources) + 1)
    os.chdir(request["cwd"])
    os.environb.clear()
    os.environb.update(request["env"])
    inside.run(codec.decode(bytes.fromhex(request["argv"][1].decode()), lambda *_: None))


if __name__ == "__main__":
    _warm_up()
    _keeper.serve(socket.socket(fileno=_CONTROL), os.getppid(), _fork_worker)
