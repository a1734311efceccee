"""`--worktree`: a session works in a git worktree and on a branch of its own."""

from __future__ import annotations

import argparse
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING

from hostd.cli.describe import abbreviated
from hostd.client import ClientError, RpcError, SyncClient
from hostd.client.terminal import warn

if TYPE_CHECKING:
    from hostd.client.types import Worktree

Connect = Callable[[], AbstractContextManager[SyncClient]]


def add_worktree_option(parser: argparse.ArgumentParser) -> None:
    """Add `--worktree`."""
    parser.add_argument("--worktree", action="store_true", help="work in a fresh git worktree")


@contextmanager
def working_folder(connect: Connect, cwd: str, *, worktree: bool) -> Iterator[str]:
    """Yield `cwd`, or its place in a new worktree, which is removed again if it holds no work."""
    if not worktree:
        yield cwd
        return
    with connect() as client:
        try:
            made: Worktree = client.call("worktree.create", {"cwd": cwd})
        except RpcError as error:
            if error.kind == "method_not_found":
                raise ClientError(
                    "--worktree needs the checkpoints plugin: see `hostd plugin list`."
                ) from None
            raise
    warn(f"Working in {abbreviated(made['path'])}, on the branch {made['branch']}.")
    try:
        yield made["cwd"]
    finally:
        try:
            with connect() as client:
                _remove_or_keep(client, made, cwd)
        except ClientError as error:
            warn(f"The worktree {abbreviated(made['path'])} stays: {error}")


def _remove_or_keep(client: SyncClient, made: Worktree, cwd: str) -> None:
    if reason := client.call("worktree.remove", {"path": made["path"]})["reason"]:
        warn(f"Kept {abbreviated(made['path'])}, on the branch {made['branch']}: {reason}.")
        return
    for session in client.list_sessions(cwd=made["cwd"])["sessions"]:
        client.call("session.update", {"session_id": session["session_id"], "cwd": cwd})
    warn(f"Removed the worktree, which held no work. The session goes on in {abbreviated(cwd)}.")
