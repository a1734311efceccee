import anyio

from hostd_models.pool import KEEP_ALIVE, Pool


async def test_idle_connections_close_side_by_side():
    """One after another takes a tick of the loop each, which is seconds on a busy Host."""
    steps = []

    class Stream:
        async def aclose(self):
            steps.append("begin")
            with anyio.CancelScope(shield=True):
                await anyio.sleep(0.001)
            steps.append("end")

    pool = Pool()
    pool._idle["server"] = [(Stream(), 0.0), (Stream(), 0.0)]
    await pool.aclose()
    assert steps == ["begin", "begin", "end", "end"]


async def test_only_connections_that_were_long_idle_are_closed():
    closed = []

    class Stream(str):
        async def aclose(self):
            closed.append(self)

    pool, now = Pool(), anyio.current_time()
    pool._idle["server"] = [(Stream("old"), now - KEEP_ALIVE), (Stream("new"), now)]
    await pool.close_idle()
    assert closed == ["old"]
