import subprocess
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

import anyio
import pytest

from hostd.client import Client
from hostd.testing import ScratchHost


@dataclass
class Desk:
    """A user at a Host whose workspace is a git repository."""

    host: ScratchHost
    session: str = ""
    asked: list = field(default_factory=list)

    def rules(self, *rules, more="", file=None):
        file = file or self.host.home / "policy.toml"
        file.parent.mkdir(exist_ok=True)
        file.write_text(f"rules = [{', '.join(rules)}]\n{more}")

    async def open(self, **settings):
        self.session = await self.host.session(**settings)
        return self.session

    async def call(self, tool, *answers, **arguments):
        async with self.answering(*answers):
            return await self.host.call(
                "tool.call", session_id=self.session, name=tool, arguments=arguments
            )

    async def shell(self, command, *answers, **arguments):
        return await self.call("shell", *answers, command=command, **arguments)

    async def audit(self, kind, **filters):
        return (await self.host.call("audit.query", kind=kind, **filters))["records"]

    @asynccontextmanager
    async def answering(self, *answers):
        """From another connection, and exactly these. A function acts, and returns its answer."""
        self.asked = []

        async def answer(client):
            async for notification in client.notifications():
                if (event := notification["params"])["type"] == "approval.requested":
                    self.asked.append(event)
                    given = [*answers, "deny"][min(len(self.asked) - 1, len(answers))]
                    if given := given() if callable(given) else given:
                        decision, _, reason = given.partition(" ")
                        word = {"decision": decision, "reason": reason or None}
                        await client.call(
                            "approval.respond", {"approval_id": event["approval_id"], **word}
                        )

        async with Client(self.host.home, start=False) as client:
            await client.call("approval.subscribe")
            async with anyio.create_task_group() as answering:
                answering.start_soon(answer, client)
                yield
                answering.cancel_scope.cancel()
        assert len(self.asked) == len(answers), self.asked


@pytest.fixture
async def desk(host):
    subprocess.run(["git", "init", "-q", host.workspace], check=True)
    desk = Desk(host)
    await desk.open()
    return desk


@pytest.fixture(params=["bubblewrap", "landlock"])
async def confined(request, anyio_backend, tmp_path, model):
    """A desk under each back end."""
    async with ScratchHost(tmp_path, model, f'plugins.sandbox.backend = "{request.param}"') as host:
        subprocess.run(["git", "init", "-q", host.workspace], check=True)
        desk = Desk(host)
        await desk.open()
        yield desk
