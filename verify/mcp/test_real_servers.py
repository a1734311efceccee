"""Servers that other people wrote, through the gate."""

import json

import pytest

from hostd.testing.scripted import Call
from verify.kit import Baseline, descendants, wait_until
from verify.mcp.servers import Servers, npm_program, sdk_site


@pytest.fixture
def servers(daemon):
    return Servers(daemon)


def test_server_everything_gives_tools_images_progress_resources_and_prompts(
    daemon, servers, measure
):
    command, *args = npm_program("server-everything")
    added = daemon.cli("mcp", "add", "all", "-e", "COLOUR=teal", "--", command, *args)
    assert added.returncode == 0, "`hostd mcp add` succeeds"
    status = servers.status("all")
    measure(tools=len(status["tools"]), skipped=status["skipped"], protocol=status["protocol"])

    daemon.model.script(Call("all__get-sum", {"a": 2, "b": 3}), "Five.")
    daemon.run("Add them.", daemon.session(approval_policy="never"))
    assert "5" in daemon.model.requests[-1].tool_results[0], "the model gets a result"
    images = servers.call("all.get-tiny-image").get("images", [])
    assert [image["media_type"] for image in images] == ["image/png"]
    weather = servers.output("all.get-structured-content", location="Chicago")
    assert "temperature" in json.loads(weather), "a structured result comes once"
    env = json.loads(servers.output("all.get-env"))
    assert env["COLOUR"] == "teal"
    assert "HOSTD_HOME" not in env, "it has its entry's env"

    session_id = daemon.session(approval_policy="never")
    daemon.client.subscribe(session_id)
    slow = {"name": "all.trigger-long-running-operation", "arguments": {"duration": 1, "steps": 4}}
    daemon.call("tool.call", session_id=session_id, **slow)
    deltas = [dict(e) for e in daemon.client.take_events(session_id) if e["type"] == "tool.delta"]
    assert "1/4" in str(deltas), "progress is streamed"

    uri = json.loads(servers.output("all.list_resources"))["resources"][0]["uri"]
    assert servers.call("all.read_resource", uri=uri)["status"] == "completed"
    prompt = servers.output("all.get_prompt", name="args-prompt", arguments={"city": "Oslo"})
    assert "Oslo" in prompt, "a prompt is filled in"


def test_server_filesystem_is_held_to_the_workspace(daemon, servers):
    command, *args = npm_program("server-filesystem")
    servers.add("fs", command=command, args=args, per_workspace=True)
    told = wait_until(
        lambda: str(daemon.workspace) in servers.output("fs.list_allowed_directories")
    )
    assert told, "it learns the workspace from its roots"
    file = daemon.workspace / "note.txt"
    servers.call("fs.write_file", path=str(file), content="héllo")
    assert file.read_text() == "héllo"
    assert servers.output("fs.read_text_file", path=str(file)) == "héllo"
    outside = servers.call("fs.read_text_file", path=str(daemon.home / "config.toml"))
    assert outside["status"] == "failed"


def test_a_remote_server_that_dies_is_retried_and_then_given_up(daemon, servers):
    with sdk_site(daemon) as (site, origin):
        for name, path in (("http", "mcp"), ("sse", "sse")):
            servers.add(name, url=f"{origin}/{path}")
            assert servers.output(f"{name}.add", a=2, b=3) == "5"
        site.kill()
        site.wait()
    assert servers.call("http.add", a=2, b=3)["status"] == "failed"
    wait_until(lambda: all(servers.status(name)["state"] == "failed" for name in ("http", "sse")))
    for name in ("http", "sse"):
        assert "restarted 5 times" in servers.status(name)["error"]


def test_unloads_with_servers_on_each_transport_leave_nothing(daemon, servers, scaled, measure):
    def use_and_unload():
        assert "5" in servers.output("all.get-sum", a=2, b=3)
        for name in ("http", "sse"):
            assert servers.output(f"{name}.add", a=2, b=3) == "5"
        assert daemon.call("plugin.unload", name="mcp")["problems"] == []

    command, *args = npm_program("server-everything")
    with sdk_site(daemon) as (_, origin):
        processes = len(descendants(daemon.pid))
        servers.add("all", command=command, args=args)
        servers.add("http", url=f"{origin}/mcp")
        servers.add("sse", url=f"{origin}/sse")
        use_and_unload()  # the first time imports the SDK, which stays
        assert wait_until(lambda: len(descendants(daemon.pid)) == processes)
        baseline = Baseline(daemon)
        for _ in range(unloads := scaled(20, at_least=2)):
            daemon.call("plugin.load", name="mcp")
            use_and_unload()
        leaks = baseline.leaks(rss_mib=20)
    measure(unloads=unloads, **baseline.growth())
    assert leaks.pop("threads", 0) <= 3  # pooled ones stay for a while
    assert leaks == {}
