import json
import sys
from pathlib import Path

import pytest

RESUMES = {"sessionCapabilities": {"resume": {}}, "mcpCapabilities": {"http": True}}


class Puppet:
    """The harness `puppet` of a Host, and what it has heard from hostd."""

    def __init__(self, host):
        self.host = host
        self.states = Path.home() / ".local/state/hostd/harnesses/puppet"

    @property
    def state(self):
        (folder,) = self.states.glob("*/workspace-write")
        return folder

    async def configure(self, capabilities=RESUMES, **keys):
        script = str(Path(__file__).with_name("puppet.py"))
        entry = {"command": sys.executable, "args": ["-IS", script, json.dumps(capabilities)]}
        await self.host.call("config.set", key="harnesses.puppet", value=entry | keys)

    async def session(self, **settings):
        return await self.host.session(**{"runtime": "puppet", "approvals": "deny"} | settings)

    async def turn(self, *steps, session=None):
        return await self.host.run(json.dumps(steps), session or await self.session())

    async def start(self, *steps, session):
        await self.host.call("turn.start", session_id=session, input=json.dumps(steps))

    async def results(self, *steps, session=None):
        turn = await self.turn(*steps, session=session)
        assert turn["status"] == "completed", turn["error"]
        return json.loads(turn["text"])

    def heard(self, method):
        messages = map(json.loads, (self.state / "heard.jsonl").read_text().splitlines())
        return [message["params"] for message in messages if message.get("method") == method]

    def last_prompt(self):
        return "".join(
            block.get("text", "") for block in self.heard("session/prompt")[-1]["prompt"]
        )

    async def running(self):
        items = (await self.host.call("host.resources"))["items"]
        return sum(item["kind"] == "process" and item["owner"] == "plugin:acp" for item in items)


@pytest.fixture(autouse=True)
def quick_start(few_plugins):
    pass


@pytest.fixture
async def puppet(host, monkeypatch):
    # It always answers a cancel, but a busy machine may not let it within the usual second.
    monkeypatch.setattr("hostd_acp.harness._CANCEL_TIMEOUT", 30)
    puppet = Puppet(host)
    await puppet.configure()
    return puppet
