"""The real DeepSeek Harness, beyond what tests/runtimes asks of every runtime."""

from hostd.testing import ScratchHost
from tests.runtimes import acp_harness


async def test_it_is_confined_though_it_never_asks_and_resumes_its_own_session(tmp_path, model):
    host = ScratchHost(tmp_path, model, acp_harness.config(model))
    line = f"touch inside {tmp_path}/outside; cat {host.home}/config.toml; echo $((6 * 7))"
    model.script(acp_harness.shell(line), "Tried.", "Back.")
    async with host:
        session = await host.session(runtime="dsh")
        assert (await host.run("first", session))["text"] == "Tried."
    async with host:
        assert (await host.run("second", session))["text"] == "Back."
    assert (host.workspace / "inside").exists()
    assert not (tmp_path / "outside").exists()
    (result,) = model.requests[-1].tool_results
    assert "42" in result
    assert "model_provider" not in result
    assert "<history>" not in model.requests[-1].text
