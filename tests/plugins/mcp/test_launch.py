import threading
from types import SimpleNamespace

import anyio
import anyio.to_thread

from hostd_mcp import launch


async def test_a_reload_need_not_wait_for_a_slow_import_of_the_sdk(monkeypatch):
    began, may_end, ended = threading.Event(), threading.Event(), threading.Event()

    def import_module(name):
        began.set()
        may_end.wait(3)
        ended.set()

    monkeypatch.setattr(launch, "importlib", SimpleNamespace(import_module=import_module))
    async with anyio.create_task_group() as group:
        group.start_soon(launch.import_sdk)
        await anyio.to_thread.run_sync(began.wait)
        group.cancel_scope.cancel()
    waited = ended.is_set()
    may_end.set()
    assert not waited
