"""Commands that stay, and what the system says of them. A sandbox hides their real pids."""

import os
import secrets
from contextlib import suppress

import anyio
import psutil


class Sleepers:
    """A command line that leaves three processes: in the background, after setsid, and in front."""

    def __init__(self):
        self._seconds = f"300.{secrets.randbelow(10**9)}"
        sleep = f"sleep {self._seconds}"
        self.command = f"{sleep} & setsid {sleep} & {sleep}"

    def running(self):
        """Of the whole machine, since one that escaped would no longer be a descendant."""
        processes = psutil.process_iter(["cmdline"])
        return sum(each.info["cmdline"] == ["sleep", self._seconds] for each in processes)

    async def started(self):
        await until(lambda: self.running() == 3)


def programs():
    """The command line of each process below this one, but for the Hosts' fork servers."""
    found = {}
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            if child.ppid() != os.getpid() and child.status() != psutil.STATUS_ZOMBIE:
                found[child.pid] = " ".join(child.cmdline())
    return found


async def until(condition):
    """For what sends no event."""
    pause = 0.02
    with anyio.fail_after(120):
        while not condition():
            await anyio.sleep(pause := min(pause * 1.5, 0.5))
