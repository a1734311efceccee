"""What holds whichever runtime does the work. Only the model is scripted.

A real harness takes seconds to start, so each test follows one session through several claims.
"""

import anyio.to_thread
import pytest

from hostd.testing import ScratchHost
from hostd.testing.scripted import Hold
from tests.runtimes import acp_harness, codex_harness, native_harness
from tests.runtimes.processes import Sleepers, programs

pytestmark = pytest.mark.timeout(240)

HARNESSES = (native_harness, codex_harness, acp_harness)

each_runtime = pytest.mark.parametrize("harness", HARNESSES, ids=lambda each: each.RUNTIME)


def host_for(harness, tmp_path, model):
    return ScratchHost(tmp_path, model, f'runtime = "{harness.RUNTIME}"\n{harness.config(model)}')


def outcome(result):
    return result["status"], result["error"], result["text"]


@each_runtime
async def test_a_tool_runs_once_and_its_value_outlasts_turn_host_and_reload(harness, tmp_path, model):
    host = host_for(harness, tmp_path, model)
    lookups = []
    async with host:
        host.bridge().add_tool("lookup", lambda key: lookups.append(key) or "heron-88")
        session = await host.session()
        model.script(
            harness.shell("echo ran >> runs; echo $((4000 + 711))"),
            harness.host_tool("lookup", {"key": "bird"}),
            "Noted.",
        )
        assert outcome(await host.run("Find out.", session)) == ("completed", None, "Noted.")
        cards = await host.events(session, "tool.finished")
        assert [card["status"] for card in cards] == ["completed", "completed"]

        model.script("Still here.")
        assert outcome(await host.run("And now?", session)) == ("completed", None, "Still here.")
        assert "4711" in model.requests[-1].text
        assert "heron-88" in model.requests[-1].text

    async with host:
        model.script("Back.")
        assert outcome(await host.run("Go on.", session)) == ("completed", None, "Back.")
        for known in ("Find out.", "4711", "heron-88", "Still here."):
            assert known in model.requests[-1].text
        messages = await host.events(session, "message")

        host.bridge().add_tool("lookup", lambda key: lookups.append(key) or "stoat-12")
        hold = Hold(then=harness.host_tool("lookup", {"key": "beast"}))
        model.script(hold, "Reloaded.")
        seen = len(await host.events(session))
        await host.call("turn.start", session_id=session, input="Once more.")
        await anyio.to_thread.run_sync(hold.started.wait, 60)
        await host.call("plugin.reload", name=harness.PLUGIN)
        hold.release()
        ending = await host.wait_for(session, "turn.finished", after=seen)
        assert outcome(ending) == ("completed", None, "Reloaded.")

    assert not [m for m in messages if m["role"] == "assistant" and "4711" in m["text"]]
    assert (host.workspace / "runs").read_text() == "ran\n"
    assert lookups == ["bird", "beast"]


@each_runtime
async def test_cancel_gives_one_aborted_and_unload_leaves_no_child(harness, tmp_path, model):
    async with host_for(harness, tmp_path, model) as host:
        session = await host.session()
        for ending in (
            lambda: host.call("turn.cancel", session_id=session),
            lambda: host.call("plugin.unload", name=harness.PLUGIN),
        ):
            sleepers = Sleepers()
            model.script(harness.shell(sleepers.command))
            seen = len(await host.events(session))
            await host.call("turn.start", session_id=session, input="Wait.")
            await sleepers.started()
            assert not (await ending()).get("problems")
            await host.call("turn.cancel", session_id=session)
            await host.wait_for(session, "turn.finished", after=seen)
            assert sleepers.running() == 0

        assert programs() == {}
        for kind, status in (("turn.finished", "aborted"), ("tool.finished", "interrupted")):
            assert [each["status"] for each in await host.events(session, kind)] == [status] * 2
        assert (await host.call("host.resources"))["problems"] == []


async def test_a_session_changes_runtime_and_keeps_what_it_knew(tmp_path, model):
    config = "".join(harness.config(model) for harness in HARNESSES)
    async with ScratchHost(tmp_path, model, config) as host:
        session, values = await host.session(), []
        for number, harness in enumerate([*HARNESSES, codex_harness, native_harness]):
            model.script(
                harness.shell(f"echo {number} >> runs; echo $((7000 + {number}))"), "Done."
            )
            result = await host.run("Next.", session, runtime=harness.RUNTIME)
            assert outcome(result) == ("completed", None, "Done.")
            assert [value for value in values if value not in model.requests[-2].text] == []
            values.append(f"700{number}")
    assert (host.workspace / "runs").read_text().split() == list("01234")
