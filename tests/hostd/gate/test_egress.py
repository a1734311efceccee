"""With no rule on hosts, a connection asks, and the command goes on inside the sandbox."""

import anyio
import pytest

from hostd.gate.egress import Egress
from hostd.testing import Call
from runtime_bridge import ToolContext


def fetch(model):
    return f"curl -fsS -o /dev/null --noproxy '' {model.url}/models; touch ../escaped; echo end"


async def test_one_question_lets_a_command_connect_and_it_stays_confined(confined, model):
    address = model.url.split("/")[2]
    await confined.shell(f"{fetch(model)}; {fetch(model)}", "allow")
    assert (confined.asked[0]["host"], confined.asked[0].get("outside")) == (address, None)
    assert [each["decision"] for each in await confined.audit("connection")] == ["allow"] * 2
    assert not (confined.host.workspace.parent / "escaped").exists()


@pytest.mark.parametrize("settings", [{}, {"approvals": "deny"}, {"approval_policy": "never"}])
@pytest.mark.slow
async def test_with_nobody_to_ask_it_is_refused_at_once_and_named(desk, model, settings):
    await desk.open(**settings)
    model.script(Call("shell", {"command": fetch(model)}), "done")
    turn = await desk.host.run("go", desk.session)
    address = model.url.split("/")[2]
    assert [denial["host"] for denial in turn["denied"]] == [address]
    assert address in model.requests[-1].tool_results[0].rpartition("end\n")[2]


async def test_the_model_hears_of_a_question_that_was_open_when_its_command_ended(desk, model):
    command = f"({fetch(model)}) & until [ -e asked ]; do sleep 0.05; done"
    result = await desk.shell(command, (desk.host.workspace / "asked").touch)
    assert model.url.split("/")[2] in result["output"].splitlines()[-1]


@pytest.mark.slow
async def test_a_commands_timeout_pauses_while_the_user_is_asked(desk, model):
    async def answer_late():
        async for notification in desk.host.client.notifications():
            if (event := notification["params"])["type"] == "approval.requested":
                await anyio.sleep(4.5)  # longer than the timeout
                answer = {"approval_id": event["approval_id"], "decision": "allow"}
                return await desk.host.call("approval.respond", **answer)
        return None

    await desk.host.call("approval.subscribe")
    line = f"curl -s -o /dev/null --noproxy '' {model.url}/models && echo fetched; sleep 300"
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(answer_late)
        arguments = {"command": line, "timeout_ms": 4000}
        result = await desk.host.call(
            "tool.call", session_id=desk.session, name="shell", arguments=arguments
        )
    assert result["output"].startswith("fetched\n[timed out")


@pytest.mark.parametrize(("hosts", "decision"), [(["127.0.0.1"], "allow"), ([], "deny")])
@pytest.mark.slow
async def test_a_strict_list_of_hosts_asks_nobody(confined, model, hosts, decision):
    table = {"allowed_hosts": hosts, "other_hosts": "deny", "network_access": True}
    await confined.host.call("config.set", key="sandbox_workspace_write", value=table)
    await confined.shell(fetch(model))
    assert [each["decision"] for each in await confined.audit("connection")] == [decision]
    assert (await confined.host.call("policy.check", host="127.0.0.1"))["decision"] == decision


async def test_one_answer_covers_an_ecosystems_hosts_but_none_that_a_rule_denies(desk, monkeypatch):
    admitted, network = [], Egress.network

    def remember(egress):
        admitted.append(network(egress))
        return admitted[-1]

    monkeypatch.setattr(Egress, "network", remember)
    desk.rules('{host = "crates.io", decision = "deny"}')

    async def install(context: ToolContext, hosts: list[str]):
        await (await context.open_process(["true"])).wait()
        return str([await admitted[-1](host, 443) for host in hosts])  # it connects nowhere

    desk.host.bridge().add_tool("install", install)
    hosts = ["index.crates.io", "static.crates.io", "crates.io"]
    for answers in (["allow"], ["allow_session"], []):
        result = await desk.call("install", *answers, hosts=hosts)
        assert result["output"].startswith("[True, True, False]")
    await desk.call("install", "deny", hosts=["pypi.org", "files.pythonhosted.org"])
