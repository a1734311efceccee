import platform
import subprocess
import sys

import pytest

COUNT_ARENAS = """
import ctypes, threading
from hostd.heap import share_one_arena
{}
(thread := threading.Thread(target=bytearray, args=[10_000])).start()
thread.join()
ctypes.CDLL(None).malloc_stats()
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="arenas are glibc's")
@pytest.mark.parametrize(("line", "arenas"), [("", 2), ("share_one_arena()", 1)])
def test_a_thread_gets_no_arena_of_its_own(line, arenas):
    argv = [sys.executable, "-c", COUNT_ARENAS.format(line)]
    done = subprocess.run(argv, env={}, capture_output=True, text=True, check=True)
    assert done.stderr.count("Arena ") == arenas
