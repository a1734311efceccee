"""Who may loosen what: the administrator, the user, agents, projects and sub-agents."""

import sys

import anyio
import pytest

from hostd.client import RpcError
from hostd.testing import ScratchHost

PLUGIN = "from runtime_bridge import hookimpl\n@hookimpl\ndef hostd_setup(bridge): pass\n"
LET_OUT = '{command = "id", decision = "allow", sandbox = false}'


async def check(desk, command, **params):
    cwd = str(desk.host.workspace)
    return await desk.host.call("policy.check", command=command, cwd=cwd, **params)


async def test_nobody_loosens_the_administrators_rule(system_policy, desk):
    desk.rules('{command = "id", decision = "deny", reason = "Not here."}', file=system_policy)
    desk.rules(LET_OUT)
    await desk.open(sandbox_mode="danger-full-access")
    assert "Not here." in (await desk.shell("id"))["output"]
    assert f"rule 1 of {system_policy}" in (await check(desk, ["id"]))["rule"]


async def test_a_policy_that_cannot_be_read_stops_everything_until_mended(system_policy, desk):
    user_file = desk.host.home / "policy.toml"
    for file, damage in (
        (user_file, lambda: user_file.write_text("[[rules]\n")),
        (system_policy, lambda: system_policy.write_bytes(b"\xff\xff")),
        (system_policy, system_policy.unlink),
    ):
        damage()
        result = await desk.call("update_plan", plan=[])
        assert (result["status"], str(file) in result["output"]) == ("denied", True)
        assert (await desk.host.run("hi", desk.session))["error_kind"] == "forbidden"
        assert str(file) in (await desk.host.call("host.info"))["warnings"][0]
        file.write_text("")
    assert (await desk.call("update_plan", plan=[]))["status"] == "completed"


async def test_pins_refuse_a_choice_and_replace_a_default(system_policy, desk, model):
    system_policy.write_text(
        '[allowed]\nsandbox_modes = ["read-only"]\napproval_policies = ["untrusted"]\n'
        'runtimes = ["native"]\nproviders = ["https://llm.test/v1"]\n'
    )
    for choice in ({"sandbox_mode": "workspace-write"}, {"approval_policy": "never"}):
        with pytest.raises(RpcError, match="administrator does not allow"):
            await desk.host.session(**choice)
    session = await desk.host.call("session.get", session_id=desk.session)
    assert (session["sandbox_mode"], session["approval_policy"]) == ("read-only", "untrusted")
    assert "allow other" in (await desk.host.run("hi", runtime="other"))["error"]
    assert "base_url of the provider scripted" in (await desk.host.run("hi"))["error"]
    assert not model.requests


async def test_forbidden_escalation_holds_against_rules_and_modes(system_policy, desk):
    system_policy.write_text("[allowed]\nescalation = false\n")
    desk.rules(LET_OUT)
    assert (await desk.shell("id", escalate=True))["status"] == "denied"
    assert (await check(desk, "id"))["sandboxed"]
    with pytest.raises(RpcError, match="without a sandbox"):
        await desk.open(sandbox_mode="danger-full-access")


async def test_what_the_administrator_requires_must_be_there(system_policy, desk):
    system_policy.write_text('[require]\nsandbox = "gvisor"\n')
    assert "requires the sandbox gvisor" in (await desk.shell("true"))["output"]
    system_policy.write_text('[require]\nplugins = ["native"]\n')
    assert (await desk.shell("true"))["status"] == "completed"
    await desk.host.call("plugin.unload", name="native")
    assert "requires the plugin native" in (await desk.shell("true"))["output"]


@pytest.mark.parametrize("key", ["sandbox", "plugins"])
@pytest.mark.slow
async def test_the_doctor_names_a_requirement_that_is_not_met(system_policy, desk, key):
    system_policy.write_text(f'[require]\n{key} = ["absent"]\n')
    checks = (await desk.host.call("host.doctor"))["checks"]
    [check] = [each for each in checks if each["name"] == "policy"]
    assert (check["status"], "absent" in check["detail"]) == ("error", True)


async def test_the_doctor_names_a_bound_secret_that_has_no_value(desk):
    entries = (f'[[secrets]]\nname = "{name}"\nhosts = "a.test"\n' for name in ("SET", "UNSET"))
    (desk.host.home / "policy.toml").write_text("".join(entries))
    checks = (await desk.host.call("host.doctor", env={"SET": "made-up", "UNSET": " "}))["checks"]
    [check] = [each for each in checks if each["name"] == "secrets"]
    assert (check["status"], "UNSET" in check["detail"]) == ("warning", True)
    (desk.host.home / "auth.json").write_text("{")
    checks = (await desk.host.call("host.doctor"))["checks"]
    assert [each["status"] for each in checks if each["name"] == "secrets"] == ["error"]


async def test_a_url_is_not_checked_as_if_it_were_a_host(desk):
    with pytest.raises(RpcError, match="not a URL"):
        await desk.host.call("policy.check", host="https://a.test/x")


async def test_plugins_servers_and_hosts_can_be_pinned(system_policy, desk, tmp_path):
    system_policy.write_text(
        f'[allowed]\nplugins = ["hostd:*", "{tmp_path}/approved"]\nhosts = ["*.corp.test"]\n'
        'mcp_servers = [["npx", "good"], "https://mcp.corp.test"]\n'
    )
    (tmp_path / "approved").mkdir()
    for name in ("approved/good.py", "stray.py"):
        (tmp_path / name).write_text(PLUGIN)
    await desk.host.call("plugin.load", path=str(tmp_path / "approved/good.py"))
    await desk.host.call("plugin.reload", name="native")
    with pytest.raises(RpcError, match="does not allow the plugin"):
        await desk.host.call("plugin.load", path=str(tmp_path / "stray.py"))
    policy = await desk.host.bridge().require("policy")
    policy.admit_mcp_server(["npx", "good", "--flag"])
    policy.admit_mcp_server("https://mcp.corp.test/sse")
    with pytest.raises(Exception, match="does not allow this MCP server"):
        policy.admit_mcp_server(["npx", "goodish"])
    assert (policy.host_verdict("a.test").decision, policy.host_verdict("a.corp.test")) == (
        "deny",
        None,
    )


async def test_a_project_tightens_at_once_and_loosens_only_as_trusted(desk):
    file, cwd = desk.host.workspace / ".hostd/policy.toml", str(desk.host.workspace)
    desk.rules(LET_OUT, '{command = "ls", decision = "deny"}', file=file)
    assert (await check(desk, "ls"))["decision"] == "deny"
    assert (await check(desk, "id"))["sandboxed"]
    shown = (await desk.host.call("policy.get", cwd=cwd))["project"]
    await desk.host.call("policy.trust", cwd=cwd, revision=shown["revision"])
    assert not (await check(desk, "id"))["sandboxed"]

    desk.rules(LET_OUT, '{command = "sh", decision = "allow", sandbox = false}', file=file)
    assert (await check(desk, "sh"))["sandboxed"]
    assert (await check(desk, "ls"))["decision"] == "deny"
    with pytest.raises(RpcError, match="changed after it was shown"):
        await desk.host.call("policy.trust", cwd=cwd, revision=shown["revision"])
    await desk.host.call("policy.trust", cwd=cwd, revision=None)
    assert (await check(desk, "ls"))["decision"] == "allow"


async def test_a_denied_path_is_unreadable_in_the_sandbox_too(desk):
    (desk.host.workspace / "vault").mkdir()
    (desk.host.workspace / "vault/key").write_text("opensesame")
    desk.rules('{path = "vault", decision = "deny"}')
    assert (await desk.shell("cat vault/key"))["status"] == "denied"
    assert "opensesame" not in (await desk.shell("cat va*/key"))["output"]


async def test_setting_the_policy_refuses_a_bad_or_stale_text(desk):
    first = await desk.host.call("policy.get")
    text = '[[rules]]\ntool = "shell"\ndecision = "deny"\n'
    saved = await desk.host.call("policy.set", text=text, revision=first["revision"])
    assert saved["layers"][0]["rules"] == [{"tool": "shell", "decision": "deny"}]
    for params, cause in (
        ({"text": "x = 1"}, "unknown"),
        ({"text": "", "revision": "0"}, "changed"),
    ):
        with pytest.raises(RpcError, match=cause):
            await desk.host.call("policy.set", **params)
    assert (await desk.shell("true"))["status"] == "denied"


async def test_a_sub_agent_is_never_looser_than_its_parent(desk):
    host = desk.host
    strict = {"tools": ["shell"], "rules": [{"command": ["ls"], "decision": "deny"}]}
    loose = {"rules": [{"command": ["id"], "decision": "allow", "sandbox": False}]}
    await host.call("agent.save", name="strict", preset=strict)
    await host.call("agent.save", name="loose", preset=loose)
    top = await host.session(agent="strict", env={"PATH": "/usr/bin:/bin", "COLOUR": "teal"})
    middle = await host.session(parent=top)
    await desk.open(parent=middle, agent="loose", sandbox_mode="danger-full-access")
    assert (await desk.shell("echo $COLOUR"))["output"] == "teal\n"
    assert (await desk.shell("ls"))["status"] == "denied"
    assert "Unknown tool" in (await desk.call("update_plan", plan=[]))["output"]
    await desk.shell("id", "deny", escalate=True)
    assert desk.asked[0]["parent"] == top

    await host.call("session.update", session_id=top, sandbox_mode="read-only", approvals="deny")
    await host.call("session.close", session_id=top)
    assert (await desk.shell("touch x"))["status"] == "failed"
    assert "nobody to ask" in (await desk.shell("id", escalate=True))["output"]
    (host.home / "sessions" / top / "rollout.jsonl").unlink()
    with pytest.raises(RpcError, match="parent session"):
        await host.call("tool.list", session_id=desk.session)


async def test_never_under_a_parent_that_asks_runs_nothing_unasked(desk):
    parent = await desk.host.session(approval_policy="untrusted")
    await desk.open(parent=parent, approval_policy="never")
    assert (await desk.shell("true"))["status"] == "denied"


async def test_a_watched_plugin_that_an_agent_can_write_reloads_only_if_approved(desk):
    file = desk.host.workspace / "mine.py"
    file.write_text(PLUGIN)
    loaded = await desk.host.call("plugin.load", path=str(file))
    await desk.host.call("plugin.watch", name="mine")
    await desk.host.call("approval.subscribe")
    notifications = desk.host.client.notifications()

    with anyio.fail_after(30):
        for decision in ("deny", "allow"):
            file.write_text(f"{PLUGIN}# {decision}\n")
            approval_id = (await anext(notifications))["params"]["approval_id"]
            await desk.host.call("approval.respond", approval_id=approval_id, decision=decision)
            while (told := await anext(notifications))["method"] != "plugin.changed":
                pass
            reloaded = told["params"]["generation"] > loaded["generation"]
            assert reloaded == (decision == "allow")


async def test_a_providers_token_can_come_from_a_command_and_is_masked(tmp_path, model):
    token = "minted-0123456789"
    auth = f'{{command = "{sys.executable}", args = ["-c", "print(\'minted-\' + \'0123456789\')"]}}'
    scratch = ScratchHost(tmp_path, model)
    with (scratch.home / "config.toml").open("a") as config:
        config.write(f"auth = {auth}\n")
    async with scratch as host:
        model.script("hi")
        await host.run("hello")
        assert model.requests[0].headers["authorization"] == f"Bearer {token}"
        assert (await host.bridge().require("policy")).mask(token) == "[masked:provider_token]"


async def test_a_repository_made_inside_a_project_sheds_none_of_its_restrictions(desk):
    project = desk.host.workspace
    (project / "sub").mkdir()
    desk.rules(f'{{command = "id", decision = "deny", project = "{project}"}}')
    desk.rules('{path = "sub/keep/**", decision = "deny"}', file=project / ".hostd/policy.toml")
    await desk.open(cwd=str(project / "sub"))
    assert (await desk.shell("git init -q"))["status"] == "completed"
    assert (await desk.shell("id"))["status"] == "denied"
    assert (await desk.shell("echo > keep/file"))["status"] == "denied"
