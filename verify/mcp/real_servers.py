"""Servers that other people wrote, through the gate."""

import json

from hostd.testing.scripted import Call

from ..kit import Check, Daemon, Report, wait_until
from .rig import SDK_SERVER, Servers, npm_program, sdk_site


def run(report: Report) -> None:
    for name, scenario in (
        ("server-everything: tools, images, progress, resources and prompts", _everything),
        ("server-filesystem: a workspace's own copy, held to its root", _filesystem),
        ("a Python SDK server on stdio, HTTP and SSE", _python_sdk),
    ):
        with report.check(name) as check, Daemon(report.logs) as daemon:
            scenario(check, Servers(daemon))


def _everything(check: Check, servers: Servers) -> None:
    command, *args = npm_program("server-everything")
    daemon = servers.daemon
    added = daemon.cli("mcp", "add", "all", "-e", "COLOUR=teal", "--", command, *args)
    check.expect(added.returncode == 0, "`hostd mcp add` succeeds", added.stderr)
    status = servers.status("all")
    check.record(tools=len(status["tools"]), skipped=status["skipped"], protocol=status["protocol"])

    daemon.model.script(Call("all__get-sum", {"a": 2, "b": 3}), "Five.")
    daemon.run("Add them.", daemon.session(approval_policy="never"))
    check.expect("5" in daemon.model.requests[-1].tool_results[0], "the model gets a result")
    images = servers.call("all.get-tiny-image").get("images", [])
    check.equal([image["media_type"] for image in images], ["image/png"], "the image's type")
    weather = servers.output("all.get-structured-content", location="Chicago")
    check.expect("temperature" in json.loads(weather), "a structured result comes once", weather)
    env = json.loads(servers.output("all.get-env"))
    check.expect(env["COLOUR"] == "teal" and "HOSTD_HOME" not in env, "it has its entry's env", env)

    session_id = daemon.session(approval_policy="never")
    daemon.client.subscribe(session_id)
    slow = {"name": "all.trigger-long-running-operation", "arguments": {"duration": 1, "steps": 4}}
    daemon.call("tool.call", session_id=session_id, **slow)
    deltas = [dict(e) for e in daemon.client.take_events(session_id) if e["type"] == "tool.delta"]
    check.expect("1/4" in str(deltas), "progress is streamed", deltas)

    uri = json.loads(servers.output("all.list_resources"))["resources"][0]["uri"]
    check.equal(servers.call("all.read_resource", uri=uri)["status"], "completed", "a read")
    prompt = servers.output("all.get_prompt", name="args-prompt", arguments={"city": "Oslo"})
    check.expect("Oslo" in prompt, "a prompt is filled in", prompt)


def _filesystem(check: Check, servers: Servers) -> None:
    command, *args = npm_program("server-filesystem")
    daemon = servers.daemon
    servers.add("fs", command=command, args=args, per_workspace=True)
    told = wait_until(
        lambda: str(daemon.workspace) in servers.output("fs.list_allowed_directories")
    )
    check.expect(told, "it learns the workspace from its roots")
    file = daemon.workspace / "note.txt"
    servers.call("fs.write_file", path=str(file), content="héllo")
    check.equal(file.read_text(), "héllo", "the file's text")
    check.equal(servers.output("fs.read_text_file", path=str(file)), "héllo", "what it reads")
    outside = servers.call("fs.read_text_file", path=str(daemon.home / "config.toml"))
    check.equal(outside["status"], "failed", "a read outside the root")


def _python_sdk(check: Check, servers: Servers) -> None:
    with sdk_site(servers.daemon) as (site, origin):
        servers.add("stdio", command=servers.daemon.python, args=["-P", str(SDK_SERVER)])
        servers.add("http", url=f"{origin}/mcp")
        servers.add("sse", url=f"{origin}/sse")
        for name in ("stdio", "http", "sse"):
            check.equal(servers.output(f"{name}.add", a=2, b=3), "5", f"the sum over {name}")
            check.equal(servers.status(name)["transport"], name, f"the transport of {name}")
            check.record(**{name: servers.status(name)["protocol"]})
        site.kill()
        site.wait()
        check.equal(servers.call("http.add", a=2, b=3)["status"], "failed", "a call to a dead one")
        wait_until(lambda: all(servers.status(n)["state"] == "failed" for n in ("http", "sse")))
        for name in ("http", "sse"):
            error = servers.status(name)["error"]
            check.expect("restarted 5 times" in error, f"{name} retries, and gives up", error)
