import asyncio

import anyio
import pytest

from hostd.testing import Hold, ScratchHost, ScriptedModel
from runtime_bridge import current_bridge

PLUGIN = """
from runtime_bridge import current_bridge, hookimpl

calls = []

@hookimpl
def hostd_setup(bridge):
    def ask():
        calls.append(1)
        return len(calls), current_bridge().data_dir

    bridge.add_method("demo.ask", ask)
"""


async def test_two_hosts_with_one_session_id_share_nothing(host, model, tmp_path):
    (file := tmp_path / "demo.py").write_text(PLUGIN)
    with ScriptedModel() as other_model:
        async with ScratchHost(tmp_path / "other", other_model) as other:
            with pytest.raises(RuntimeError, match="2 Hosts"):
                current_bridge()
            holds, turns = [], []
            for each, its_model, word in [(host, model, "apple"), (other, other_model, "pear")]:
                await each.load(file)
                assert await each.call("demo.ask") == [1, str(each.home / "data" / "demo")]
                its_model.script(hold := Hold(then=word))
                session = await each.session(session_id="same")
                turns.append(asyncio.create_task(each.run(f"Say {word}.", session)))
                await anyio.to_thread.run_sync(hold.started.wait)
                holds.append(hold)

            for name in ("demo", "models", "native"):
                await host.call("plugin.unload", name=name)
            assert (await turns[0])["status"] == "aborted"
            holds[1].release()
            assert (await turns[1])["text"] == "pear"
            assert (await other.call("demo.ask"))[0] == 2
            assert "apple" not in str(await other.events("same"))
            assert "pear" not in str(await host.events("same"))
    assert current_bridge().owner == "host"
