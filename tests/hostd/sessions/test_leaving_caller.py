import anyio

from hostd.client import Client
from hostd.testing import ScratchHost


async def test_a_caller_that_leaves_is_not_reported_for_a_turn_that_ends_slowly(tmp_path, model):
    running = anyio.Event()

    async def runtime(turn):
        running.set()
        await anyio.sleep_forever()

    async with ScratchHost(tmp_path, model, 'runtime = "slow"', deadline=0.5) as host:
        host.bridge().add_runtime("slow", runtime)
        session = await host.session()
        async with Client(host.home, start=False) as client, anyio.create_task_group() as group:
            group.start_soon(client.call, "turn.run", {"session_id": session, "input": "go"})
            await running.wait()
            [scope] = [held for held in host._host.kernel.root.walk() if held.name[:5] == "turn:"]
            scope.defer(lambda: anyio.sleep(0.7), deadline=30)  # as a process's grace period does
            group.cancel_scope.cancel()
        await host.wait_for(session, "turn.finished")
        assert (await host.call("host.resources"))["problems"] == []
