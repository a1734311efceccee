"""Writes a patch's files as one transaction, and takes back one that a kill cut short."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from runtime_bridge import FileTransaction, FileWrite


@dataclass(slots=True)
class PlannedFile:
    """The planned new state of one path."""

    path: Path
    found: os.stat_result | None
    """The status of the existing file when the patch was drafted, if there was one."""
    exists: bool
    attributes_from: Path | None
    """The file whose mode, owner and attributes the new one takes."""
    content: bytes | None = None


def commit(changes: Sequence[PlannedFile], journals: Path, umask: int = 0) -> None:
    """Apply all changes or none. Raises `Conflict` if a file has changed since it was drafted."""
    transaction = FileTransaction(journals)
    writes = (
        FileWrite(
            change.path,
            change.found,
            "nothing" if change.content is None else "file",
            change.content or b"",
            attributes_from=change.attributes_from,
        )
        for change in changes
        if change.found or change.content is not None  # else it was added and deleted again
    )
    transaction.apply(writes, umask=umask)
    transaction.finish()


def recover(journals: Path) -> list[str]:
    """Roll back the patches of Hosts that died. Returns what could not be rolled back."""
    problems = (transaction.roll_back() for transaction in FileTransaction.interrupted(journals))
    return list(filter(None, problems))
