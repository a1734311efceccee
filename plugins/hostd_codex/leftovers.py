"""What a Codex that was killed leaves behind: its home, and its sandbox's empty stand-ins."""

import json
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_NOTE = "stand-ins.json"


@contextmanager
def noted(stand_ins: Iterable[Path], home: Path) -> Iterator[None]:
    """If this Host is killed within the block, the next one removes them."""
    with suppress(OSError):
        (home / _NOTE).write_text(json.dumps(list(map(str, stand_ins))))
    try:
        yield
    finally:
        (home / _NOTE).unlink(missing_ok=True)


def remove_if_empty(paths: Iterable[Path]) -> None:
    for path in paths:
        with suppress(OSError):
            if path.is_dir():
                path.rmdir()
            elif not path.stat().st_size:
                path.unlink()


def clean_up_after_killed_hosts(folder: Path) -> None:
    import psutil

    for home in folder.iterdir():
        host_pid = home.name.partition("-")[0]
        if host_pid.isdecimal() and not psutil.pid_exists(int(host_pid)):
            with suppress(OSError, ValueError):
                remove_if_empty(map(Path, json.loads((home / _NOTE).read_text())))
            shutil.rmtree(home, ignore_errors=True)
