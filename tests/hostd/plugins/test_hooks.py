from dataclasses import replace

import pytest
import structlog.testing

from hostd.client import RpcError
from runtime_bridge import HostError, hookimpl
from runtime_bridge.kernel import HOOK_SPECS

HEADER = "import anyio, functools, probe\nfrom runtime_bridge import *\n"


@pytest.fixture
async def load(host, tmp_path, probe):
    bridge = host.bridge()
    for name in ("one", "two", "three"):
        bridge.add_tool(name, lambda: probe.seen.append("ran"))

    async def load(source, name="demo"):
        (path := tmp_path / f"{name}.py").write_text(HEADER + source)
        await host.call("plugin.load", path=str(path))

    return load


async def status(host, tool):
    return (await host.call("tool.call", session_id=await host.session(), name=tool))["status"]


async def test_every_function_for_one_hook_runs_once(host, load, probe):
    template = """
@hookimpl(specname="hostd_verdict")
def deny_{0}(action):
    return Verdict("deny") if action.tool == "{0}" else None
@hookimpl(specname="hostd_setup")
def set_up_{0}():
    probe.seen.append("{0}")
"""
    await load(template.format("one") + template.format("two"))
    assert sorted(probe.seen) == ["one", "two"]
    statuses = [await status(host, tool) for tool in ("one", "two", "three")]
    assert statuses == ["denied", "denied", "completed"]


async def test_tryfirst_and_trylast_hold_across_plugins(host, load, probe):
    for name, option in {"a": "trylast=True", "b": "", "c": "tryfirst=True"}.items():
        await load(f"@hookimpl({option})\ndef hostd_verdict(): probe.seen.append('{name}')", name)
    await status(host, "one")
    assert probe.seen == ["c", "b", "a", "ran"]


@pytest.mark.parametrize("parameters", ["action=None", "*, action", "action, /, own=1, **rest"])
async def test_a_parameter_of_any_kind_gets_its_argument(host, load, probe, parameters):
    await load(f"@hookimpl\ndef hostd_verdict({parameters}): probe.seen.append(action.tool)")
    await status(host, "one")
    assert probe.seen == ["one", "ran"]


async def test_an_optional_hook_that_is_unknown_is_ignored(host, load):
    await load(
        "@hookimpl(optionalhook=True)\ndef hostd_later(): ...\n"
        "@hookimpl(optionalhook=True)\ndef hostd_verdict(): return Verdict('deny')"
    )
    assert await status(host, "one") == "denied"


@pytest.mark.parametrize(
    "source",
    [
        "@hookimpl(wrapper=True)\ndef hostd_verdict(): return (yield)",
        "@hookimpl(hookwrapper=True)\ndef hostd_verdict(): yield",
        "@hookimpl(wrapper=True)\nasync def hostd_verdict(): yield",
        "@hookimpl\nasync def hostd_verdict(): yield",
        "@hookimpl(tryfirst=True, trylast=True)\ndef hostd_verdict(): ...",
        "@hookimpl\ndef hostd_verdict(*, acton): ...",
        "@hookimpl(specname='hostd_verdicts')\ndef guard(): ...",
        "def hostd_verdict(): ...",
        "hostd_verdict = hookimpl(functools.partial(print))",
        "no_hostd_verdict = hookimpl(specname='hostd_verdict')(functools.partial(print))",
    ],
)
@pytest.mark.slow
async def test_a_hook_that_would_not_run_as_written_fails_the_load(load, source):
    with pytest.raises(RpcError, match="hostd_verdict") as raised:
        await load(f"@hookimpl\ndef hostd_setup(): ...\n{source}")
    assert raised.value.kind == "plugin_failed"


async def test_add_hooks_refuses_a_setup_that_it_would_not_run(host):
    class Hooks:
        @hookimpl
        def hostd_setup(self): ...

    with pytest.raises(HostError):
        host.bridge().add_hooks(Hooks())


async def test_resolving_is_a_chain_whose_last_call_is_judged(host, load, probe):
    for name, (old, new) in {"a": ("one", "two"), "b": ("two", "three")}.items():
        swap = f"ToolCall('other', '{new}', '') if call.name == '{old}' else None"
        await load(f"@hookimpl\ndef hostd_resolve_call(call): return {swap}", name)
    await load(
        "@hookimpl\ndef hostd_verdict(action):\n"
        "    probe.seen.append(action.tool)\n    return Verdict('deny')"
    )
    assert (await status(host, "one"), probe.seen) == ("denied", ["three"])


@pytest.mark.parametrize("body", ["1 / 0", "return 'yes'", "await anyio.sleep_forever()"])
@pytest.mark.parametrize(
    ("hook", "outcome"), [("hostd_resolve_call", "failed"), ("hostd_verdict", "denied")]
)
@pytest.mark.slow
async def test_a_guard_that_fails_is_logged_and_its_call_does_not_run(
    host, load, probe, monkeypatch, hook, outcome, body
):
    if "sleep" in body:
        monkeypatch.setitem(HOOK_SPECS, hook, replace(HOOK_SPECS[hook], timeout=0.01))
    await load(f"@hookimpl\nasync def {hook}(): {body}")
    with structlog.testing.capture_logs() as lines:
        assert (await status(host, "one"), probe.seen) == (outcome, [])
    assert (hook, "plugin:demo") in [(line.get("hook"), line.get("owner")) for line in lines]
