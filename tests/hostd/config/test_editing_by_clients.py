"""What an editor in a client relies on: whole changes, revisions and schemas."""

import pytest

from hostd.client import RpcError

pytestmark = pytest.mark.usefixtures("few_plugins")


async def refusal(host, method, **params):
    with pytest.raises(RpcError) as raised:
        await host.call(method, **params)
    return raised.value


async def test_a_patch_is_applied_whole_or_not_at_all(host):
    file = host.home / "config.toml"
    file.write_text(before := file.read_text() + '\n[model_providers.lab]\nname = "L" # mine\n')
    lab = {"base_url": "http://127.0.0.1:1", "request_max_retries": -1}
    error = await refusal(host, "config.update", patch={"model_providers": {"lab": lab}})
    assert (error.kind, file.read_text()) == ("invalid_config", before)

    lab["request_max_retries"] = None
    await host.call("config.update", patch={"model_providers": {"lab": lab}})
    assert file.read_text() == before + 'base_url = "http://127.0.0.1:1"\n'
    assert "model_providers" in (await host.call("config.schema"))["schema"]["properties"]


async def test_a_stale_save_of_an_agent_is_a_conflict(host):
    await host.call("agent.save", name="a", preset={}, revision=0)
    await host.call("agent.save", name="a", preset={"model": "m"}, revision=1)
    for stale in (0, 1):
        error = await refusal(host, "agent.save", name="a", preset={}, revision=stale)
        assert error.kind == "conflict"
    await host.call("agent.delete", name="a")
    assert await host.call("agent.list") == {"agents": [], "deleted": ["a"]}
    assert (await refusal(host, "agent.save", name="a", preset={}, revision=2)).kind == "conflict"


async def test_a_broken_agent_is_mended_as_text_and_its_text_is_kept(host):
    (host.home / "agents").mkdir(exist_ok=True)
    (host.home / "agents" / "a.toml").write_text("modle = 'm'\n")
    revision = (await host.call("agent.read", name="a"))["revision"]
    assert (await refusal(host, "agent.write", name="a", text="x = 1")).kind == "invalid_config"
    await host.call("agent.write", name="a", text="model = 'm'\n", revision=revision)
    error = await refusal(host, "agent.write", name="a", text="", revision=revision)
    assert error.kind == "conflict"
    assert (await host.call("agent.get", name="a", revision=1))["text"] == "modle = 'm'\n"


async def test_an_agents_tools_are_offered_checked_and_tried(host):
    options = await host.call("agent.options")
    assert "shell" in options["tools"]
    assert "decision" in options["schema"]["$defs"]["Rule"]["properties"]
    error = await refusal(host, "agent.save", name="a", preset={"tools": ["Shell"]})
    assert error.kind == "invalid_params"
    await host.call("agent.save", name="a", preset={"tools": ["view_*", "a_clients_tool"]})
    assert (await host.call("policy.check", command="ls", agent="a"))["decision"] == "deny"


async def test_an_edit_does_not_replace_a_policy_that_could_not_be_shown(host):
    (file := host.home / "policy.toml").write_bytes(latin := b"# caf\xe9\n")
    shown = await host.call("policy.get")
    await refusal(host, "policy.set", text=shown["text"] + "# mine", revision=shown["revision"])
    assert file.read_bytes() == latin


async def test_a_refusal_shows_no_regular_expression(host):
    error = await refusal(host, "credentials.set", name="my key", value="x")
    assert "name" in str(error)
    assert "[A-Z" not in str(error)
    pasted = '{"s": {"command": "true", "project": "here"}}'
    [skipped] = (await host.call("mcp.import", text=pasted))["servers"]
    assert "absolute path" in skipped["error"]


@pytest.mark.parametrize("off", [{"disabled": True}, {"Enabled": False}])
async def test_a_server_is_enabled_however_it_was_disabled(host, off):
    entry = {"command": "true", "per_workspace": True}
    await host.call("config.set", key="mcp_servers.s", value=entry | off)
    error = await refusal(host, "mcp.configure", name="s", patch={"url": "http://127.0.0.1:1"})
    assert error.kind == "invalid_config"
    assert (await host.call("mcp.configure", name="s", patch={"enabled": True}))["state"] == "idle"
    assert "command" in (await host.call("mcp.schema"))["schema"]["properties"]


@pytest.mark.parametrize("url", ["localhost:11434/v1", "ftp://host/v1", "http:///v1"])
async def test_a_providers_url_is_refused_when_it_is_written(host, url):
    before = (host.home / "config.toml").read_bytes()
    with pytest.raises(RpcError, match=r"model_providers\.lab\.base_url must begin with http"):
        await host.call("config.set", key="model_providers.lab", value={"base_url": url})
    assert (host.home / "config.toml").read_bytes() == before
