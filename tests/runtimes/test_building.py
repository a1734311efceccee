"""A client's tools, hooks and typed answers work under every runtime."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from hostd.testing import ScratchHost
from runtime_bridge import hookimpl
from tests.runtimes import acp_harness, codex_harness

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]


def lookup(key: str) -> str:
    """Look a key up."""
    return f"heron-88 and ticket-4711 for {key}"


@hookimpl
def redact(output):
    return replace(output, text=output.text.replace("ticket-4711", "[hidden]"))


@hookimpl
def once_more(turn):
    return None if turn.sent_back else "Check it."


@pytest.mark.parametrize("harness", [codex_harness, acp_harness], ids=lambda each: each.RUNTIME)
async def test_a_program_builds_on_an_outside_runtime(harness, tmp_path, model):
    config = f'runtime = "{harness.RUNTIME}"\n{harness.config(model)}'
    async with ScratchHost(tmp_path, model, config) as host:
        host.bridge().add_hooks(
            SimpleNamespace(hostd_after_call=redact, hostd_after_turn=once_more)
        )
        session = await host.session()
        await host.client.attach_tools(session, [lookup])
        own = harness.shell("echo ticket-$((4700 + 11))")
        model.script(harness.host_tool("lookup", {"key": "bird"}), own, "Done.", "Checked.", "[1]")
        result = await host.client.run_turn(session, "Go.", output_schema=list[int])
        assert (result["error"], result["output"]) == (None, [1])
        assert "heron-88 and [hidden] for bird" in model.requests[1].text
        assert "Check it." in model.requests[3].text
        assert "ticket-4711" not in repr(await host.events(session))
        if harness is codex_harness:  # an ACP harness shows its own tools' results to its model
            assert "ticket-4711" not in model.requests[2].text
