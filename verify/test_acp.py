"""The real DeepSeek Harness under each Linux sandbox."""

import sys
from pathlib import Path

import pytest

from hostd.testing.scripted import Call


@pytest.fixture(params=["bubblewrap", "landlock"])
def daemon(request, make_daemon):
    if not (program := Path(sys.executable).with_name("dsh")).exists():
        pytest.skip("it needs `pip install deepseek-harness-sdk`")
    daemon = make_daemon(f'[plugins.sandbox]\nbackend = "{request.param}"')
    env = {
        "DSH_TELEMETRY_DISABLED": "1",
        "DEEPSEEK_BASE_URL": daemon.model.url.removesuffix("/v1"),
        "DEEPSEEK_API_KEY": "scripted",
    }
    entry = {"command": str(program), "args": ["acp"], "env": env}
    daemon.call("config.set", key="harnesses.dsh", value=entry)
    [found] = (c for c in daemon.call("host.doctor")["checks"] if c["name"] == "harness dsh")
    if found["status"] != "ok":
        pytest.skip(found["detail"])
    return daemon


def test_the_harness_is_confined_calls_tools_and_resumes(daemon):
    model, outside = daemon.model, daemon.folder / "outside"
    line = f"touch inside {outside}; cat {daemon.home}/config.toml; echo $((6 * 7))"
    model.script(
        Call("bash", {"command": line, "description": "Try"}),
        Call("mcp__hostd__shell", {"command": "echo $((7 * 8))"}),
        "Tried.",
        "Back.",
    )
    session_id = daemon.session(runtime="dsh")
    first = daemon.run("first", session_id)
    assert first["text"] == "Tried.", "the first turn is answered"
    assert (daemon.workspace / "inside").exists(), "it writes in the workspace"
    assert not outside.exists(), "it writes nowhere else, though it never asks"

    daemon.restart()
    assert daemon.run("second", session_id)["text"] == "Back."
    own, hosts = model.requests[-1].tool_results
    assert "42" in own
    assert "56" in hosts, "both results are in its history"
    assert "model_provider" not in own, "it cannot read hostd's home"
    assert "<history>" not in model.requests[-1].text, "it resumed its own session"
