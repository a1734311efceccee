"""Runs a function in a process of its own, for work that would hold up the event loop.

A thread is not enough: it keeps the GIL, and cannot be stopped when its caller leaves. Starting
the process costs about 0.1 s plus the function's imports, so do small work directly.
"""

import os
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar, TypeVarTuple, cast

T = TypeVar("T")
Args = TypeVarTuple("Args")


async def in_process(function: Callable[[*Args], T], *args: *Args) -> T:
    """Return `function(*args)`, or raise what it raises. Cancelling the caller ends the process.

    The function, its arguments and its result are pickled.
    """
    import anyio  # the child runs this module too, and needs neither of these

    from runtime_bridge import HostError, base_environment, current_bridge

    request = pickle.dumps((function, args))
    env = base_environment() | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    argv = [sys.executable, "-P", "-m", __name__]
    opening = current_bridge().open_process(argv, cwd="/", env=env, stderr="null", grace=0)
    async with await opening as child:
        assert child.stdin
        assert child.stdout
        with suppress(anyio.BrokenResourceError):  # its exit code says why
            await child.stdin.send(request)
        reply = b"".join([chunk async for chunk in child.stdout])
        if code := await child.wait():
            raise HostError(
                f"A worker process ended with code {code}. The machine may be"
                " out of memory, or hostd was upgraded: then run `hostd restart`.",
                kind="spawn_failed",
            )
    result, error = pickle.loads(reply)
    if error:
        raise error
    return cast("T", result)


def _serve() -> None:
    function, args = pickle.load(sys.stdin.buffer)
    try:
        outcome: tuple[object, Exception | None] = function(*args), None
    except Exception as error:
        outcome = None, error
    sys.stdout.buffer.write(pickle.dumps(outcome))
    sys.stdout.flush()
    os._exit(0)  # freeing a large heap would only keep the caller waiting


if __name__ == "__main__":
    _serve()
