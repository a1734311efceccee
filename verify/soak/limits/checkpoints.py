"""The limits on what a checkpoint holds, and on its diff."""

import os
from pathlib import Path
from typing import Any

from hostd.testing.scripted import Call

from ...kit import Check
from ..rig import CappedDaemon
from .steps import MIB, Trial, both_sides


def changes_by(daemon: CappedDaemon, line: str, folder: Path | None = None) -> dict[str, Any]:
    daemon.model.script(Call("shell", {"command": line}))
    daemon.run("Go.", session := daemon.session(cwd=str(folder or daemon.workspace)))
    return dict(daemon.call("rewind.diff", session_id=session))


def writing_a_diff(daemon: CappedDaemon, size: int) -> str:
    """A command after which the diff has so many bytes, if the file `a` is not there yet."""
    around = len(changes_by(daemon, "echo > a")["diff"])
    (daemon.workspace / "a").unlink()
    return f"{{ yes | tr -d '\\n' | head -c {size - around}; echo; }} > a"


def new_file(check: Check, daemon: CappedDaemon) -> None:
    for name, size in (("at", 20 * MIB), ("over", 20 * MIB + 1)):
        (daemon.workspace / name).write_bytes(bytes(size))
    changed = [Path(file["path"]).name for file in changes_by(daemon, "rm at over")["files"]]
    check.equal(changed, ["at"], "what a rewind would bring back")


def _checkpoint_of(daemon: CappedDaemon, sizes: list[int]) -> object:
    (folder := daemon.workspace / f"{len(sizes)}-{sum(sizes)}").mkdir()
    for number, size in enumerate(sizes):
        (file := folder / str(number)).touch()
        os.truncate(file, size)  # sparse
    return not changes_by(daemon, "rm 0", folder)["files"] and "the change is not seen"


def file_count(daemon: CappedDaemon, size: int) -> object:
    return _checkpoint_of(daemon, [0] * size)


def total_size(daemon: CappedDaemon, size: int) -> object:
    whole, rest = divmod(size, 16 * MIB)
    return _checkpoint_of(daemon, [*[16 * MIB] * whole, rest])


def diff(daemon: CappedDaemon, size: int) -> object:
    (daemon.workspace / "a").unlink(missing_ok=True)
    text = changes_by(daemon, writing_a_diff(daemon, size))["diff"]
    return len(text) != size and text[-100:]


TRIALS: dict[str, Trial] = {
    "a checkpoint's files, 20,000": both_sides(file_count, 20_000, "20,000"),
    "a checkpoint's size, 512 MiB": both_sides(total_size, 512 * MIB, "512 MiB"),
    "a new file in a checkpoint, 20 MiB": new_file,
    "a checkpoint's diff, 1 MiB": both_sides(diff, MIB, "cut off"),
}
