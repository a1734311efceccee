"""Runs the examples of docs/plugins.md, as they are printed there."""

import re
import runpy
from pathlib import Path

import anyio
import pytest

import runtime_bridge
from hostd.testing import Call, ScratchHost

GUIDE = (Path(__file__).parents[3] / "docs" / "plugins.md").read_text()
pytestmark = pytest.mark.workers

EXAMPLES = dict(re.findall(r"```python\n# (\w+\.py)\n(.*?)```", GUIDE, re.DOTALL))


@pytest.fixture
def folder():
    (folder := Path.home() / "plugins").mkdir()
    for name, code in EXAMPLES.items():
        (folder / name).write_text(code)
    return folder


def test_every_example_is_run_here():
    assert GUIDE.count("```python") == len(EXAMPLES)
    names = "words", "test_words", "uptime", "freeze", "tidy", "standup", "brief"
    assert set(EXAMPLES) == {f"{name}.py" for name in names}


async def test_the_tool_passes_the_test(folder, host, model):
    example = runpy.run_path(str(folder / "test_words.py"))
    await example["test_the_model_gets_the_count"](host, model)


async def test_the_method_loads_from_the_configuration(folder, tmp_path, model):
    [table] = re.findall(r"```toml\n(.*?)```", GUIDE, re.DOTALL)
    async with ScratchHost(tmp_path, model, table) as host:
        assert await host.call("uptime.read") == {"seconds": 0}
        await host.call("config.set", key="plugins.uptime.interval", value=0.01)
        with anyio.fail_after(30):
            while not (await host.call("uptime.read"))["seconds"]:
                await anyio.sleep(0.01)


async def test_the_hook_denies_one_patch_and_the_runtime_goes_on(folder, host, model):
    await host.load(folder / "freeze.py")
    await host.load(folder / "brief.py")
    patch = "*** Begin Patch\n*** Add File: {}\n+x\n*** End Patch"
    calls = [Call("apply_patch", {"input": patch.format(name)}) for name in ("uv.lock", "notes")]
    model.script(calls, "Done.")
    result = await host.run("Go.", runtime="brief")
    assert (result["text"], len(result["denied"])) == ("Done.", 1)
    assert "frozen until the release" in model.requests[-1].tool_results[0]
    assert model.requests[-1].instructions.startswith("Answer in one line.")
    assert [file.name for file in host.workspace.iterdir()] == ["notes"]


async def test_a_result_is_redacted_and_a_command_gives_a_prompt(folder, host):
    await host.load(folder / "tidy.py")
    await host.load(folder / "standup.py")
    session = await host.session()
    result = await host.client.call_tool(session, "shell", {"command": "echo CUST-123456"})
    assert result["output"] == "[customer]\n"
    ran = await host.call("command.run", session_id=session, name="standup", text="Monday")
    assert "since Monday" in ran["prompt"]


def test_every_public_name_is_in_the_guide():
    assert set(runtime_bridge.__all__) <= set(re.findall(r"\w+", GUIDE))
