"""The protocol is defined once, and the document, the clients and real replies all follow it."""

import ast
import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

import runtime_bridge
from hostd import Client
from hostd.home import Home
from hostd.host import Host
from hostd.testing.scripted import Call, Hold
from runtime_bridge.protocol import ErrorKind
from tests.api.conformance import EVENTS, RESULTS, mismatches
from verify.release import api, clients

ROOT = Path(__file__).parents[2]


@pytest.fixture
async def document():
    return await api.discover()


def test_generated_files_are_current(document):
    generated = clients.generate(document)
    assert not [path for path in generated if path.read_text() != generated[path]], "make snapshots"


def test_every_result_and_event_has_a_described_schema(document):
    schemas = document["components"]["schemas"]
    assert RESULTS.keys() == {method["name"] for method in document["methods"]}
    assert not {name: result for name, result in RESULTS.items() if result not in schemas}
    for name in {*RESULTS.values(), *EVENTS.values()}:
        assert schemas[name]["description"]
        assert schemas[name]["properties"] or name == "Empty"
    assert schemas["TurnFinished"]["properties"]["error_kind"]["description"]  # an inherited field
    assert document["components"]["errors"].keys() == set(ErrorKind)
    assert document["components"]["errors"]["invalid_params"]["code"] == -32602


def test_typescript_from_a_stock_generator_passes_strict_checks(document, tmp_path):
    """The generator also refuses a document that is not valid OpenRPC."""
    generator, tsc = (ROOT / "node_modules/.bin" / name for name in ("open-rpc-typings", "tsc"))
    if not (generator.exists() and shutil.which("node")):
        missing = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        missing("Node and `make node_modules` are needed.")
    (tmp_path / "openrpc.json").write_text(json.dumps(document))
    # As a declaration file, since only there may a parameter (tool.call's) be named `arguments`.
    subprocess.run(
        [generator, "--output-ts", ".", "--name-ts", "hostd.d"], cwd=tmp_path, check=True
    )
    (tmp_path / "use.ts").write_text(
        'import type { TurnRun } from "./hostd";\n'
        "declare const run: TurnRun;\n"
        'export const text: Promise<string> = run("s", "Hi").then((turn) => turn.text);\n'
        "// @ts-expect-error\n"
        'export const wrong: Promise<number> = run("s", "Hi").then((turn) => turn.text);\n'
    )
    subprocess.run([tsc, "--strict", "--noEmit", "use.ts"], cwd=tmp_path, check=True)


def test_every_error_kind_in_the_source_is_declared():
    used = set(runtime_bridge.FailureKind.__args__)
    for folder in ("runtime_bridge", "hostd", "plugins"):
        for file in (ROOT / folder).rglob("*.py"):
            for node in ast.walk(ast.parse(file.read_bytes())):
                used.update(kind.value for kind in kinds_in(node) if isinstance(kind, ast.Constant))
    assert {"busy", "bad_patch", "too_large", "parse_error"} < used
    assert used <= set(ErrorKind)


def kinds_in(node):
    match node:
        case ast.Call(ast.Name("error_line"), [kind, *_]):
            yield kind
        case ast.Call(ast.Name(name), _, keywords) if name.endswith(("Error", "NotFound")):
            yield from (keyword.value for keyword in keywords if keyword.arg == "kind")
        case ast.ClassDef(bases=[ast.Name("HostError" | "Exception")]):
            for member in node.body:
                if isinstance(member, ast.Assign) and ast.unparse(member.targets[0]) == "kind":
                    yield member.value
        case ast.Compare(ast.Attribute(ast.Name("error"), "kind"), _, [kinds]):
            yield from getattr(kinds, "elts", [kinds])


@pytest.mark.parametrize(
    "value", [{}, {"cancelled": "yes"}, {"cancelled": True, "undeclared": 1}, None]
)
def test_a_reply_that_does_not_fit_its_type_is_noticed(value):
    assert not mismatches("Cancelled", {"cancelled": True})
    assert mismatches("Cancelled", value)


async def test_the_check_sees_replies_and_events(host, protocol_mismatches, monkeypatch):
    monkeypatch.setitem(RESULTS, "memory.status", "Cancelled")
    monkeypatch.setitem(EVENTS, "config.changed", "AgentChanged")
    await host.client.memory_status()
    await host.client.config_set(key="model", value="other")
    assert {line.split()[0] for line in protocol_mismatches} == {"Cancelled", "AgentChanged"}
    protocol_mismatches.clear()


async def test_a_generated_method_sends_null_and_refuses_an_unknown_argument(host):
    assert (await host.client.credentials_set(name="TOKEN", value="a secret"))["present"]
    assert not (await host.client.credentials_set(name="TOKEN", value=None))["present"]
    with pytest.raises(TypeError):
        host.client.agent_list(name="nobody")


async def test_a_turn_that_an_earlier_release_imported_has_every_field(host):
    session_id = await host.session()
    await host.client.session_close(session_id=session_id)
    [log] = (host.home / "sessions" / session_id).glob("*.jsonl")
    turn = {"time": "2030-01-01T00:00:00Z", "turn_id": "imported-0"}
    ending = {"status": "completed", "text": "", "usage": {}, "denied": []}
    with log.open("a") as file:
        print(
            json.dumps({"seq": 2, "type": "turn.started", **turn, "runtime": "import"}), file=file
        )
        print(json.dumps({"seq": 3, "type": "turn.finished", **turn, **ending}), file=file)
    [finished] = await host.events(session_id, "turn.finished")
    assert (finished["error"], finished["error_kind"]) == (None, None)


# These call the methods that other tests reach only through a command or a browser.


async def test_the_host_s_own_methods_answer(tmp_path):
    async with Host(Home(tmp_path / "home"), on_demand=True) as host:
        await host.listen()
        async with Client(tmp_path / "home", start=False) as client:
            assert await client.host_offer_environment(env={"UNNAMED": "1"}) == {"taken": []}
            await client.host_keep_alive(reason="test")
            assert (await client.host_info())["kept_alive_by"] == ["test"]
            await client.host_shutdown()
            assert host.stop_requested.is_set()


async def test_the_methods_that_manage_a_host_answer(host, model):
    client = host.client
    model.script("OK")
    assert (await client.model_test())["text"] == "OK"
    assert (await client.model_describe())["model"] == "scripted"
    assert (await client.model_providers())["providers"][0]["name"] == "scripted"
    assert (await client.runtime_list())["runtimes"]
    assert (await client.host_doctor())["checks"]
    assert (await client.credentials_status())["credentials"]
    assert (await client.config_reload())["changed"] == []
    assert (await client.plugin_rescan())["plugins"] == []
    assert (await client.plugin_settings(name="studio"))["schema"]
    assert (await client.plugin_watch(name="skills"))["state"] == "active"
    assert (await client.policy_check(command="ls"))["decision"]
    policy = await client.policy_set(text='[[rules]]\ncommand = "ls"\ndecision = "allow"\n')
    assert await client.policy_get() == policy
    assert (await client.policy_trust(cwd=str(host.workspace), revision=None))["project"] is None
    assert (await client.studio_open())["url"].startswith((await client.http_url())["url"])
    assert (await client.studio_watch())["user_home"]
    await client.studio_logout()
    await client.agent_save(name="helper", preset={})
    assert len((await client.agent_list())["agents"]) == 1
    await client.agent_delete(name="helper")
    assert len((await client.agent_revisions(name="helper"))["revisions"]) == 1
    await client.agent_restore(name="helper", revision=1)
    assert (await client.agent_get(name="helper"))["preset"] == {}
    await client.memory_set(text="- The tests use pytest.\n")
    [fact] = (await client.memory_get())["facts"]
    assert (await client.memory_forget(ids=[fact["id"]]))["facts"] == []
    assert (await client.skill_list())["problems"] == []
    assert (await client.schedule_list())["schedules"] == []
    assert (await client.mcp_attach(session_id=await host.session(), servers={}))["servers"] == []


async def test_the_methods_on_a_session_s_history_answer(host, model):
    client, session = host.client, {"session_id": await host.session()}
    model.script(Call("shell", {"command": "echo hi > file"}), "Written.", "A summary.", Hold())
    turn = session | {"turn_id": (await client.turn_run(**session, input="Write"))["turn_id"]}
    assert (await client.rewind_turns(**session))["turns"][0]["text"] == "Write"
    assert (await client.rewind_diff(**session))["files"] == [{"path": "file", "change": "added"}]
    assert await client.rewind_preview(**turn) == await client.rewind_apply(**turn)
    assert (await client.rewind_undo(**session))["files"]
    rewound = await client.session_rewind(**turn)
    await client.session_restore(**session, seq=rewound["seq"])
    assert "Written." in (await client.session_export(**session))["markdown"]
    assert (await client.session_search(query="written"))["sessions"]
    assert (await client.session_compact(**session))["compacted"]
    await client.session_delete(**await client.session_fork(**session))
    items = [{"role": "user", "text": "Hi"}]
    imported = await client.session_import(cwd=str(host.workspace), origin="test", items=items)
    assert (await client.session_events(**imported))["events"][-1]["status"] == "completed"
    assert (await client.session_update(**session, approvals="deny"))["approvals"] == "deny"
    await client.session_subscribe(**session)
    await client.turn_start(**session, input="Wait")
    assert await client.turn_cancel_all() == {"cancelled": 1}
    await client.session_unsubscribe(**session)
    assert (await client.audit_summary())["usage"]
    assert (await client.audit_verify())["ok"]
    assert (await client.audit_prune())["sessions"] == 0
