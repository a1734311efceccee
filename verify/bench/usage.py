"""What a process and its descendants use: CPU time and memory. Linux only."""

import re
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil


def cpu_milliseconds(pid: int) -> float:
    """So far, with the descendants that have ended."""
    seconds = 0.0
    for process in _tree(pid):
        with suppress(psutil.NoSuchProcess):
            spent = process.cpu_times()
            seconds += spent.user + spent.system + spent.children_user + spent.children_system
    return seconds * 1_000


def resident_mib(pid: int) -> float:
    """Anonymous and shared memory by PSS, and each mapped file by its largest RSS in the tree.

    Summed RSS would count twice what a fork shares with its parent. Plain PSS would give part of
    Python's libraries away to the benchmark and the model, which map them too.
    """
    anonymous = 0
    files = Counter[str]()
    for process in _tree(pid):
        with suppress(psutil.NoSuchProcess, ProcessLookupError, FileNotFoundError):
            totals = Path(f"/proc/{process.pid}/smaps_rollup").read_text()
            anonymous += sum(map(int, re.findall(r"Pss_(?:Anon|Shmem): +(\d+)", totals))) << 10
            maps = (each for each in process.memory_maps() if Path(each.path).is_file())
            files |= Counter({each.path: each.rss - each.anonymous for each in maps})
    return (anonymous + files.total()) / (1 << 20)


def _tree(pid: int) -> list[psutil.Process]:
    root = psutil.Process(pid)
    return [root, *root.children(recursive=True)]
