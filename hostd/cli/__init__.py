"""The `hostd` command. To start quickly, it imports one subcommand only."""

import os
import signal
import sys
from collections.abc import Sequence
from io import TextIOWrapper

from hostd.cli.dispatch import dispatch
from hostd.client import ClientError, UsageError
from hostd.client.terminal import warn


def main(argv: Sequence[str] | None = None) -> int:
    """Run the `hostd` command, and return its exit code."""
    _prepare_stdio()
    _export_umask()
    try:
        try:
            return dispatch(sys.argv[1:] if argv is None else argv)
        except ClientError as error:
            warn(str(error))
            return 2 if isinstance(error, UsageError) else 1
        finally:
            sys.stdout.flush()
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        _discard_output()
        return 128 + signal.SIGPIPE
    except OSError as error:  # a full disk behind stdout, say
        warn(": ".join(map(str, filter(None, (error.filename, error.strerror or error)))))
        _discard_output()
        return 1


def _prepare_stdio() -> None:
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        stream = getattr(sys, name)
        if stream is None:  # closed by the caller: the socket must not take its number
            setattr(sys, name, os.fdopen(os.open(os.devnull, os.O_RDWR), mode))
        elif isinstance(stream, TextIOWrapper):
            stream.reconfigure(encoding=None if stream.isatty() else "utf-8", errors="replace")


def _export_umask() -> None:
    """A strict umask travels with the environment, since the daemon serves other shells too."""
    os.umask(umask := os.umask(0o077))
    if umask & 0o077 & ~0o022:
        os.environ["HOSTD_UMASK"] = f"{umask:03o}"


def _discard_output() -> None:
    """Keep the interpreter from trying again, and complaining, as it exits."""
    nowhere = os.open(os.devnull, os.O_WRONLY)
    os.dup2(nowhere, 1)
    os.dup2(nowhere, 2)
