"""What holds whichever runtime does the work. Only the model is scripted.

A real harness takes seconds to start, so one session goes through every claim, in two starts.
"""

import pytest

from hostd.testing import Hold, ScratchHost
from tests.runtimes import acp_harness, codex_harness, native_harness
from tests.runtimes.processes import Sleepers, programs, until


class Story:
    """One session, and the steps that it takes."""

    def __init__(self, host, model, harness):
        self.host, self.model, self.harness = host, model, harness
        self.session = None
        self.known = []
        """What only a tool has said, and every later request must hold."""
        self.lookups = []

    async def turn(self, *calls, runtime=None):
        first = len(self.model.requests)
        self.model.script(*calls, "Noted.")
        result = await self.host.run("Go on.", self.session, runtime=runtime)
        assert (result["status"], result["error"], result["text"]) == ("completed", None, "Noted.")
        self.assert_known(self.model.requests[first])

    def assert_known(self, request):
        assert [value for value in self.known if value not in request.text] == []

    async def begin_under_native(self):
        self.session = await self.host.session()
        await self.turn(native_harness.shell("echo $((7000 + 319))"), runtime="native")
        self.known.append("7319")

    async def call_its_own_tool_and_one_of_hostds(self):
        self.host.bridge().add_tool("lookup", lambda key: self.lookups.append(key) or "heron-88")
        await self.turn(
            self.harness.shell("echo ran >> runs; echo $((4000 + 711))"),
            self.harness.host_tool("lookup", {"key": "bird"}),
        )
        self.known += ["4711", "heron-88"]

    async def reload_in_a_turn_that_goes_on(self):
        self.model.script(held := Hold(then=self.harness.host_tool("lookup", {"key": "beast"})))
        sleepers = await self.start_waiting()
        await until(held.started.is_set)
        self.assert_known(self.model.requests[-1])
        await self.host.call("plugin.reload", name=self.harness.PLUGIN)
        held.release()
        return sleepers

    async def start_waiting(self):
        sleepers = Sleepers()
        self.model.script(self.harness.shell(sleepers.command))
        await self.host.call("turn.start", session_id=self.session, input="Wait.")
        return sleepers

    async def abort(self, sleepers, method, **params):
        await sleepers.started()
        seen = len(await self.host.events(self.session))
        assert not (await self.host.call(method, **params)).get("problems")
        await self.host.call("turn.cancel", session_id=self.session)
        await self.host.wait_for(self.session, "turn.finished", after=seen)
        assert sleepers.running() == 0
        assert (await self.host.call("host.resources"))["problems"] == []

    async def statuses(self, kind):
        return [each["status"] for each in await self.host.events(self.session, kind)]


@pytest.mark.timeout(600)
@pytest.mark.parametrize(
    "harness", [native_harness, codex_harness, acp_harness], ids=lambda each: each.RUNTIME
)
@pytest.mark.slow
async def test_a_session_keeps_what_it_knew_and_leaves_nothing(harness, tmp_path, model):
    config = f'runtime = "{harness.RUNTIME}"\n{harness.config(model)}'
    host = ScratchHost(tmp_path, model, config)
    story = Story(host, model, harness)
    model.default = Hold()  # for a harness that tires of waiting for a command
    async with host:
        await story.begin_under_native()
        await story.call_its_own_tool_and_one_of_hostds()
        sleepers = await story.reload_in_a_turn_that_goes_on()
        await story.abort(sleepers, "turn.cancel", session_id=story.session)

    async with host:
        await story.turn()
        await story.abort(await story.start_waiting(), "plugin.unload", name=harness.PLUGIN)
        assert programs() == {}
        await host.call("plugin.load", name=harness.PLUGIN)
        await story.turn(runtime="native")

        turns, cards = await story.statuses("turn.finished"), await story.statuses("tool.finished")
        messages = await host.events(story.session, "message")

    assert turns == ["completed", "completed", "aborted", "completed", "aborted", "completed"]
    assert cards == ["completed"] * 4 + ["interrupted"] * 2
    said = "".join(each["text"] for each in messages if each["role"] == "assistant")
    assert [value for value in story.known if value in said] == []
    assert story.lookups == ["bird", "beast"]
    assert {file.name: file.read_text() for file in host.workspace.iterdir()} == {"runs": "ran\n"}
