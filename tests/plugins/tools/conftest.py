from dataclasses import dataclass
from pathlib import Path

import pytest

from hostd.testing import ScratchHost


@dataclass
class Bench:
    """A session of a real Host, to call tools in."""

    host: ScratchHost
    session_id: str
    folder: Path

    async def call(self, tool, **arguments):
        result = await self.host.call(
            "tool.call", session_id=self.session_id, name=tool, arguments=arguments
        )
        return result["status"], result["output"]

    async def events(self, event_type):
        return await self.host.events(self.session_id, event_type)


@pytest.fixture
def open_bench(host):
    async def open_bench(**settings):
        session_id = await host.session(**{"sandbox_mode": "danger-full-access"} | settings)
        return Bench(host, session_id, host.workspace.resolve())

    return open_bench


@pytest.fixture
async def bench(open_bench):
    return await open_bench()
