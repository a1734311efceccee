"""Measures a confined tree's memory and its temp folder. It runs in the tree's keeper.

Control groups and disk quotas need rights that an ordinary user often lacks, and the limits of
`setrlimit` hold for single processes and break sanitizers. So the keeper measures, and kills.
"""

# ruff: noqa: PTH123
import os
import time

INTERVAL = 0.1
"""Seconds between measurements."""


class QuotaMeter:
    """Checks one tree against a `Quota`, whose fields are the arguments."""

    def __init__(self, memory: int, temp: bytes, temp_space: int) -> None:
        self._memory = memory
        self._temp = temp
        self._temp_space = temp_space
        self._measured_at = time.monotonic()
        self._free = self._free_space()
        """What the temp folder's file system had left when the folder was last measured."""

    def is_due(self) -> bool:
        """Return whether it is time for the next measurement."""
        return time.monotonic() >= self._measured_at + INTERVAL

    def exceeded(self, tree: list[int]) -> bytes | None:
        """Return the name of the limit that the tree is over, if any."""
        self._measured_at = time.monotonic()
        # The first sum is quick, but counts a page once for each fork that shares it.
        quick, exact = ("status", (b"RssAnon:", b"RssShmem:")), ("smaps_rollup", (b"Pss:",))
        if all(sum(_size(pid, *how) for pid in tree) > self._memory for how in (quick, exact)):
            return b"memory"
        free = self._free_space()
        # Walking the folder is slow, so it waits until the file system has filled noticeably.
        if self._free - free > min(self._free, self._temp_space) // 8:
            self._free = free
            if _space_used(self._temp) > min(free, self._temp_space):
                return b"temp"
        self._free = max(self._free, free)
        return None

    def _free_space(self) -> int:
        try:
            status = os.statvfs(self._temp)
        except OSError:
            return 0
        return status.f_bavail * status.f_frsize


def prefer_as_victim() -> None:
    """Have the kernel kill this process and its children first if the machine is out of memory."""
    try:
        with open("/proc/self/oom_score_adj", "wb", buffering=0) as score:
            score.write(b"1000")
    except OSError:
        pass


def _size(pid: int, file: str, fields: tuple[bytes, ...]) -> int:
    try:
        with open(f"/proc/{pid}/{file}", "rb") as lines:
            return sum(int(line.split()[1]) << 10 for line in lines if line.startswith(fields))
    except OSError:
        return 0


def _space_used(root: bytes) -> int:
    used, folders = 0, [root]
    while folders:
        try:
            with os.scandir(folders.pop()) as entries:
                for entry in entries:
                    used += entry.stat(follow_symlinks=False).st_blocks * 512
                    if entry.is_dir(follow_symlinks=False):
                        folders.append(entry.path)
        except OSError:
            continue
    return used
