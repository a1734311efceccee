import json

import anyio
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hostd.client import RpcError
from hostd_mcp.entry import ServerEntry, read_entry
from hostd_mcp.importing import find_servers
from hostd_mcp.schemas import UnusableTool, repaired
from hostd_mcp.secrets import SecretExtractor, shown_target
from hostd_mcp.variables import Variables
from runtime_bridge import HostError

FILES = '"files": {"command": "npx", "args": ["-y", "files", "/a b"]}'
WEB = '"web": {"type": "http", "url": "https://example.invalid/mcp"}'
CLEAN = f'{{"mcpServers": {{{FILES}, {WEB}}}}}'
SECRET = "ghp_0123456789abcdefghij"

FORMS = {
    "comments and commas": f'// mine\n{{"mcpServers": {{ /* a */ {FILES}, {WEB},}},}}',
    "BOM and CRLF": "\ufeff" + json.dumps(json.loads(CLEAN), indent=2).replace("\n", "\r\n"),
    "servers": CLEAN.replace("mcpServers", "servers"),
    "mcp_servers": CLEAN.replace("mcpServers", "mcp_servers"),
    "VS Code's settings": f'{{"editor.tabSize": 2, "mcp": {{"servers": {{{FILES}, {WEB}}}}}}}',
    "streamable-http": CLEAN.replace('"http"', '"streamable-http"'),
    "streamableHttp": CLEAN.replace('"http"', '"streamableHttp"'),
    "a whole command line": CLEAN.replace(
        '"npx", "args": ["-y", "files", "/a b"]', "\"npx -y files '/a b'\""
    ),
    "no braces": f"{FILES},\n{WEB}",
    "a fence": f"```json\n{CLEAN}\n```\n",
    "TOML": '[mcp_servers.files]\ncommand = "npx"\nargs = ["-y", "files", "/a b"]\n'
    '[mcp_servers.web]\ntype = "http"\nurl = "https://example.invalid/mcp"',
}

KEYS = st.sampled_from(
    [
        *("type", "properties", "items", "$ref", "$defs", "anyOf", "required", "a", "mcpServers"),
        *("command", "args", "env", "url", "headers", "disabled", "oauth", "projects"),
    ]
)
WORDS = st.sampled_from(["object", "array", "#", "#/$defs/a", "a 'b", "http://[", "${A}", ""])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=4),
    max_leaves=12,
)


@pytest.mark.parametrize("text", FORMS.values(), ids=FORMS)
def test_each_form_gives_the_same_servers(text):
    assert {found.name: found.entry for found in find_servers(text)} == {
        "files": ServerEntry(command="npx", args=["-y", "files", "/a b"]),
        "web": ServerEntry(transport="http", url="https://example.invalid/mcp"),
    }


def test_claude_code_s_servers_for_one_project_stay_that_project_s():
    found = find_servers(f'{{"projects": {{"/p": {CLEAN}}}}}')
    assert [each.entry.project for each in found] == ["/p", "/p"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{\n"mcpServers": {\n"a": {"command": "x" "args": []}}}', "line 3"),
        ('{"mcpServers": {“a”: {}}}', "curly quotes"),
        ("npx some-server", "neither JSON nor TOML"),
        ('{"theme": "dark"}', "No servers were found"),
        ('{"servers": {"a.b": {"url": "http://x"}, "a b": {"url": "http://y"}}}', "both be named"),
        (
            '{"projects": {"/a": {"mcpServers": {"db": {"command": "x"}}},'
            ' "/b": {"mcpServers": {"db": {"command": "y"}}}}}',
            "both be named db",
        ),
    ],
)
def test_a_text_that_cannot_be_read_is_refused_with_its_cause(text, cause):
    with pytest.raises(HostError, match=cause):
        find_servers(text)


@settings(max_examples=80)
@given(VALUES)
def test_any_value_is_an_entry_or_a_schema_or_is_refused(value):
    try:
        entry, _ = read_entry(value)
        assert read_entry(entry.table())[0] == entry
    except HostError:
        pass
    try:
        schema = repaired(value)
        assert (schema["type"], repaired(schema)) == ("object", schema)
    except UnusableTool:
        pass


@pytest.mark.parametrize(
    "table",
    [
        {"command": "x", "env": {"API_KEY": "s3cret-s3cret", "MAX_TOKENS": "4096"}},
        {"command": "x", "args": ["--api-key", "s3cret-s3cret", "--port", "80"]},
        {"command": "x", "args": ["--token=s3cret-s3cret"]},
        {"command": "x", "args": ["--header", "Authorization: Bearer s3cret-s3cret"]},
        {"command": "x", "args": ["postgres://me:s3cret-s3cret@db/app"]},
        {"command": "x", "env": {"OTHER": "ghp_s3cret-s3cret0123456"}},
        {"command": "x", "env": {"HEADERS": '{"Authorization": "Bearer s3cret-s3cret"}'}},
        {"url": "https://example.invalid/?api_key=s3cret-s3cret&v=2"},
        {"url": "https://example.invalid/v2-of-a-long-named-server/s3cretAb0123456789xyzXYZ=/mcp"},
        {"command": "x", "args": ["https://a.invalid/s3cret-0a1b2c3d-0a1b-4c2d-8e3f-0a1b2c3d4e5f"]},
        {"url": "https://example.invalid", "headers": {"Authorization": "Bearer s3cret-s3cret"}},
    ],
)
def test_a_lifted_secret_leaves_the_entry_and_comes_back_at_start(table):
    entry, _ = read_entry(table)
    lift = SecretExtractor("demo", lambda _: None)
    lifted = lift.entry(entry)
    assert "s3cret" not in str(lifted.table()) + shown_target(entry)
    assert len(lift.secrets) == 1
    assert Variables(lift.secrets.get).expand(lifted) == entry


def test_variables_are_expanded_in_a_url_and_its_headers():
    headers = {"A": "${TOKEN}", "B": "${env:TOKEN}"}
    entry, _ = read_entry({"url": "http://${HOST:-localhost}/${TOKEN}", "headers": headers})
    expanded = Variables({"TOKEN": "t"}.get).expand(entry)
    assert (expanded.url, expanded.http_headers) == ("http://localhost/t", {"A": "t", "B": "t"})


async def test_a_server_gets_its_variables_expanded_and_no_others(host, mcp, monkeypatch):
    monkeypatch.setenv("COLOUR", "ultramarine")
    monkeypatch.setenv("UNRELATED", "1")
    entry = mcp.entry("odd") | {"env": {"A": "${env:COLOUR}", "B": "${HOST:-localhost}"}}
    entry["args"].append("--colour=${COLOUR}")
    unset = {"command": "x", "env": {"A": "${NOT_THERE}"}}
    await host.call("mcp.import", text=json.dumps({"servers": {"odd": entry, "unset": unset}}))
    seen = json.loads(await mcp.output("odd.env"))
    assert seen["argv"] == ["--colour=ultramarine"]
    assert (seen["env"]["A"], seen["env"]["B"]) == ("ultramarine", "localhost")
    assert not {"COLOUR", "UNRELATED"} & seen["env"].keys()
    assert "Not set: NOT_THERE" in (await mcp.status("unset"))["error"]
    stored = [file for file in host.home.rglob("*") if file.suffix in (".toml", ".json")]
    assert not any("ultramarine" in file.read_text() for file in stored)


async def test_import_moves_secrets_overwrites_nothing_and_remove_undoes_it(host, mcp):
    async def imported(token, **params):
        entry = mcp.entry("odd") | {"env": {"GITHUB_TOKEN": token}}
        text = json.dumps({"mcpServers": {"odd": entry, "bad": {"args": []}}})
        return (await host.call("mcp.import", text=text, **params))["servers"]

    config, auth = host.home / "config.toml", host.home / "auth.json"
    good, bad = await imported(SECRET)
    assert good["secrets"] == ["MCP_ODD_GITHUB_TOKEN"]
    assert (bad["state"], "`command` or a `url`" in bad["error"]) == ("skipped", True)
    assert SECRET not in config.read_text()
    assert SECRET in auth.read_text()
    seen = json.loads(await mcp.output("odd.env"))["env"]
    assert seen["GITHUB_TOKEN"] == "[masked:MCP_ODD_GITHUB_TOKEN]"

    assert (await imported(SECRET))[0]["state"] == "ready"
    assert (await imported(f"{SECRET}2"))[0]["state"] == "skipped"
    assert (await imported(f"{SECRET}2", replace=True))[0]["state"] == "starting"
    await host.call("mcp.remove", name="odd")
    assert "odd" not in config.read_text().replace(str(mcp.folder), "")
    assert SECRET not in auth.read_text()
    with pytest.raises(RpcError, match="no MCP server 'odd'"):
        await host.call("mcp.logs", name="odd")


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ({"command": "x", "tool_timeout_sec": True}, "must be a number"),
        ({"command": "x", "tool_timeout_sec": float("nan")}, "tool_timeout_sec: Input should be"),
        ({"command": "x", "disabled": "yes"}, "true or false"),
        ({"command": "x", "args": "a b"}, "args: Input should be a valid list"),
        ({"url": "http://a", "serverUrl": "http://b"}, "given twice"),
        ({"url": "example.invalid/mcp"}, "must start with http"),
    ],
)
def test_an_entry_that_could_be_misread_is_refused(table, cause):
    with pytest.raises(HostError, match=cause):
        read_entry(table)


async def test_the_host_serves_others_during_a_long_import(host):
    servers = {f"off{number}": {"command": "true", "enabled": False} for number in range(5)}
    async with anyio.create_task_group() as tasks:
        text = json.dumps({"mcpServers": servers})
        tasks.start_soon(lambda: host.call("mcp.import", text=text))
        while not (written := (host.home / "config.toml").read_text().count("mcp_servers.off")):
            await anyio.lowlevel.checkpoint()
    assert written < 5
