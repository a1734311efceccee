import json
import re
import sys
import tomllib

import pytest
from playwright.async_api import expect

from hostd.testing import Call, Fail

pytestmark = pytest.mark.slow

SERVER = """\
import json, sys

print(sys.argv[1], file=sys.stderr, flush=True)
for request in map(json.loads, sys.stdin):
    tool = {"name": "find", "description": sys.argv[1], "inputSchema": {"type": "object"}}
    result = {"tools": [tool]}
    if request["method"] == "initialize":
        result = {
            "protocolVersion": request["params"]["protocolVersion"],
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "tracker", "version": "1"},
        }
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
"""
PLUGIN = """\
from pydantic import BaseModel

from runtime_bridge import hookimpl


class Settings(BaseModel):
    times: int = 1
    loud: bool = False
    names: list[str] = []


@hookimpl
async def hostd_setup(bridge):
    settings = bridge.settings(Settings)
    bridge.add_method(f"greeter.{settings.times}.{settings.loud}.{len(settings.names)}", lambda: 0)
"""
RULE = '[[rules]]\ncommand = ["touch"]\ndecision = "ask"\nreason = "Files matter."\n'
RECORD_NOTIFICATIONS = """() => {
document.hasFocus = () => false;
window.notified = [];
window.Notification = class {
    static permission = "granted";
    constructor(title, {body}) { notified.push(body); }
    close() {}
};
}"""
ASK_BOTH_WAYS = """async () => {
const body = JSON.stringify({jsonrpc: "2.0", id: 1, method: "host.info"});
const posted = await (await fetch("/rpc", {method: "POST", body})).json();
const socket = new WebSocket(`ws://${location.host}/rpc`);
socket.onopen = () => socket.send(body);
const {data} = await new Promise((done, fail) => [socket.onmessage, socket.onerror] = [done, fail]);
socket.close();
return [posted.result.home, JSON.parse(data).result.home];
}"""


async def test_the_page_reaches_rpc_but_its_cookie_elsewhere_does_not(studio, host):
    page = studio.page
    await studio.open("agents")
    assert await page.evaluate(ASK_BOTH_WAYS) == [str(host.home)] * 2
    rpc = page.url.partition("#")[0] + "rpc"
    assert (await page.request.post(rpc)).status == 401

    await host.call("studio.logout")
    await studio.shows("Log in to Studio")
    await page.request.get((await host.call("studio.open"))["url"])  # a cookie that needs no key
    await page.reload()
    await studio.shows("No agents yet")
    studio.excuse_lost_connections()


async def test_one_inbox_answers_the_approvals_of_all_sessions(studio, host, model):
    (host.home / "policy.toml").write_text(RULE)
    await studio.open("approvals")
    await studio.page.evaluate(RECORD_NOTIFICATIONS)
    await studio.shows("Nothing waits for you")
    patch = "*** Begin Patch\n*** Add File: new.txt\n+fresh\n*** End Patch"
    model.script(
        Call("shell", {"command": "touch a\u202eb"}), Call("apply_patch", {"input": patch})
    )
    model.default = "Done."
    sessions = [await host.session(), await host.session(approval_policy="untrusted")]
    for session in sessions:
        await host.call("turn.start", session_id=session, input="Go")
        await host.wait_for(session, "approval.requested")

    command, change = studio.card("Approval").first, studio.card("Approval").last
    await expect(studio.page).to_have_title("(2) Approvals · hostd Studio")
    await expect(command.locator("pre")).to_have_text("touch a\\u{202e}b")
    await studio.shows("Files matter.", command)
    await expect(change.locator(".diff .add")).to_contain_text("fresh")
    assert await studio.page.evaluate("notified") == ["touch a\\u{202e}b", "apply_patch"]

    await studio.press("Allow once", change)
    await host.wait_for(sessions[1], "turn.finished")
    await studio.field("Reason", command).fill("Not there.")
    await studio.press("Deny", command)
    assert "Not there." in (await host.wait_for(sessions[0], "tool.finished"))["output"]
    await studio.shows("Nothing waits for you")
    assert [file.name for file in host.workspace.iterdir()] == ["new.txt"]


async def test_an_agent_is_made_edited_restored_and_tried_out(studio, host, model):
    await studio.open("agents")
    await studio.press("New agent")
    await studio.field("Name").fill("no spaces")
    await studio.field("Instructions").fill("Be brief.")
    await studio.field("Allow all").first.uncheck()
    await studio.field("shell").check()
    await studio.field("Pattern").fill("view_*")
    await studio.press("Add the pattern")
    await studio.press("Create")
    await studio.shows("An agent's name has up to 64 letters")
    await studio.field("Name").fill("reviewer")
    await studio.press("Create")

    await expect(studio.page.get_by_role("heading", level=1)).to_have_text("reviewer")
    await studio.field("Instructions").fill("Be thorough.")
    await studio.page.reload()
    await studio.press("Save")
    await studio.follow("Revisions")
    await expect(studio.page.locator(".diff :is(.remove, .add) .grow")).to_have_text(
        ['instructions = "Be brief."', 'instructions = "Be thorough."']
    )
    await studio.press("Restore revision 1")
    await studio.shows("Restored")
    preset = (await host.call("agent.get", name="reviewer"))["preset"]
    assert preset == {"instructions": "Be brief.", "tools": ["shell", "view_*"]}

    model.script("Looks fine.")
    await studio.press("Try it out")
    await studio.send("Review this")
    await studio.shows("Say which folder")
    await studio.field("Folder").fill(str(host.workspace))
    await studio.press("Send")
    await studio.shows("Looks fine.")
    assert (await host.call("session.list"))["sessions"][0]["agent"] == "reviewer"

    await host.call("agent.delete", name="reviewer")
    await studio.shows("This agent has been deleted")
    await studio.follow("Revisions")
    await studio.shows("Restore revision")


async def test_resources_are_added_read_and_removed(studio, host):
    (script := host.workspace / "server.py").write_text(SERVER)
    entry = {"command": sys.executable, "args": [str(script), studio.markup]}
    await studio.open("resources")
    await studio.press("Add servers")
    await studio.field("Configuration").fill('{"mcpServers": ')
    await studio.press("Add", studio.dialog)
    await expect(studio.dialog.get_by_role("alert")).to_be_visible()
    await studio.field("Configuration").fill(json.dumps({"mcpServers": {"tracker": entry}}))
    await studio.confirm("Add")
    await host.call("mcp.list", wait=True)  # the first start imports the SDK, which takes long
    await studio.press("Tools (1)")
    await expect(studio.card("tracker").locator("dd")).to_have_text(studio.markup)
    await studio.press("Log")
    await expect(studio.card("tracker").locator("pre")).to_contain_text(studio.markup)
    await studio.press("Disable")
    await studio.shows("disabled", studio.card("tracker"))
    await studio.press("Remove")
    await studio.confirm("Remove")
    await studio.shows("No MCP servers yet")

    (skill := host.home / "skills" / "notes").mkdir(parents=True)
    (skill / "SKILL.md").write_text("---\nname: notes\ndescription: Write notes.\n---\nGo.")
    await studio.follow("Skills")
    await studio.shows("Write notes.")

    await studio.follow("Memory")
    await studio.field("MEMORY.md").fill("- Likes tea.\n\n## Never\n- Use tabs.\n")
    await studio.press("Save")
    await studio.press("Forget", studio.page.locator(".list > *", has_text="Never: Use tabs."))
    await expect(studio.field("MEMORY.md")).to_have_value(
        re.compile(r"^- Likes tea\.(?!.*tabs)", re.S)
    )


async def test_plugins_are_loaded_set_and_unloaded_and_their_pages_follow(studio, host):
    (file := host.workspace / "greeter.py").write_text(PLUGIN)
    await studio.open("plugins")
    await studio.press("Load from a path")
    await studio.field("Path").fill(str(file))
    await studio.confirm("Load")
    await studio.press("Settings", studio.card("greeter"))
    await studio.field("times").fill("3")
    await studio.choice("loud").select_option("true")
    await studio.field("names").fill("a, b")
    await studio.confirm("Save")

    await studio.follow("Scopes")
    await studio.field("Filter by name or kind").fill("greeter")
    await studio.shows("greeter.3.True.2")
    await host.call("plugin.unload", name="greeter")
    await studio.shows("Nothing matches.")

    await studio.follow("Installed")
    resources = studio.page.get_by_role("link", name="Resources")
    await host.call("plugin.unload", name="skills")
    await host.call("plugin.unload", name="memory")
    await studio.press("Disable", studio.card("mcp"))
    await studio.confirm("Disable")
    await expect(resources).to_have_count(0)
    await studio.press("Enable", studio.card("mcp"))
    await expect(resources).to_have_count(1)

    generation = studio.card("studio").locator("small")
    before = await generation.text_content()
    await studio.press("Reload", studio.card("studio"))
    await expect(generation).not_to_have_text(before)
    await expect(studio.page.locator(".toast.bad")).to_have_count(0)
    studio.excuse_lost_connections()


async def test_a_provider_is_added_keyed_and_tested_and_policy_is_edited(studio, host, model):
    secret = "sk-not-a-real-key-0123456789"
    await studio.open("settings")
    await studio.press("Add a provider")
    await studio.field("Name").fill("my.lab")
    await studio.field("Base URL").fill(model.url.removeprefix("http://"))
    await studio.press("Save", studio.dialog)
    await expect(studio.dialog.get_by_role("alert")).to_contain_text("http://")
    await studio.field("Base URL").fill(model.url)
    await studio.field("Name of its key").fill("LAB_KEY")
    await studio.confirm("Save")
    await studio.shows("needs LAB_KEY")

    await studio.follow("Credentials")
    await studio.press("Set", studio.card("LAB_KEY"))
    await studio.field("Secret").fill(secret)
    await studio.confirm("Save")
    await studio.shows("Stored", studio.card("LAB_KEY"))
    assert secret not in await studio.page.content()
    assert secret not in await studio.page.evaluate("JSON.stringify(localStorage)")

    model.script(Fail(401, "Bad key."), "OK")
    await studio.follow("Models")
    await studio.field("Model", studio.card("my.lab")).fill("tiny")
    await studio.press("Test", studio.card("my.lab"))
    await studio.shows("Bad key.")
    await studio.press("Test", studio.card("my.lab"))
    await studio.shows("tiny answered in")
    assert model.requests[-1].headers["authorization"] == f"Bearer {secret}"
    await studio.choice("Provider").select_option("my.lab")
    await studio.press("Save")
    await studio.shows("Default", studio.card("my.lab"))
    assert tomllib.loads((host.home / "config.toml").read_text())["model_provider"] == "my.lab"

    await studio.follow("Policy")
    await studio.field("policy.toml").fill("[[rules]")
    await studio.press("Save")
    await expect(studio.page.get_by_role("alert")).to_contain_text("line 1")
    await studio.field("policy.toml").fill(RULE)
    await studio.press("Save")
    await studio.field("What to try").fill("ls && touch a")
    await expect(studio.page.get_by_role("status").last).to_contain_text("Files matter.")


async def test_on_a_phone_in_chinese_in_the_dark_until_logging_out(studio, host):
    page = studio.page
    await page.set_viewport_size({"width": 360, "height": 700})
    await host.session()
    await studio.open("settings/browser")
    await studio.choice("Theme").select_option("dark")
    await studio.choice("Language").select_option("zh")
    await page.reload()
    await expect(page.locator("body")).to_have_css("background-color", "rgb(23, 24, 28)")
    await studio.follow("会话")
    await page.locator(".session-row").click()
    await expect(studio.field("发送")).to_be_in_viewport(ratio=1)
    await expect(page.locator(".session-row")).to_be_hidden()

    await page.evaluate("location.hash = '#/sessions?cwd=/no/such'")
    await studio.field("消息").fill("Go")
    await studio.press("发送")
    await expect(page.locator(".toast strong")).to_contain_text("文件夹 /no/such 不存在")
    await expect(page.locator(".toast [lang=en]")).to_contain_text("is not the absolute path")

    await host.call("studio.logout")
    await studio.shows("登录 Studio")
    studio.excuse_lost_connections()
