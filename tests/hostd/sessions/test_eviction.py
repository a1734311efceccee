import anyio

from hostd.sessions import store


async def test_an_idle_session_of_another_runtime_leaves_memory(host, monkeypatch):
    left = anyio.Event()

    async def runtime(turn):
        turn.session_bridge.defer(left.set)

    host.bridge().add_runtime("own", runtime)
    await host.run("go", runtime="own")
    monkeypatch.setattr(store, "MAX_IDLE_SESSIONS", 1)
    for _ in range(2):
        await host.session()
    with anyio.fail_after(10):
        await left.wait()
