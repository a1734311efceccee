"""Runs its own function in a pool of spawned processes, which it never closes."""

import asyncio
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

from runtime_bridge import hookimpl


def square(number):
    return number * number


@hookimpl
def hostd_setup(bridge):
    pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
    bridge.add_method("pool.use", lambda: asyncio.wrap_future(pool.submit(square, 7)))
