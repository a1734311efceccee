import anyio

from hostd_memory.learner import Learner
from hostd_memory.settings import Settings


async def test_the_backlog_outlasts_the_task_that_first_opened_it(host):
    bridge, opened, waiting = host.bridge(), anyio.Event(), []
    learner = Learner(bridge, None, Settings(), None, None)

    async def learn():
        waiting.append(len(learner.backlog))
        opened.set()
        try:
            await anyio.sleep_forever()
        finally:
            waiting.append(len(learner.backlog))

    bridge.spawn(learn)
    await opened.wait()
    await bridge.aclose()
    assert waiting == [0, 0]
