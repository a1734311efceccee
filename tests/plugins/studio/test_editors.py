"""Each editor under a concurrent change, a refused value and a dropped connection."""

import tomllib

import pytest
from playwright.async_api import expect

from hostd.testing import Call

pytestmark = pytest.mark.slow

MERGE_AT_RANDOM = """async () => {
const {merge} = await import("/app/core/merge.js");
let seed = 7;
const below = (limit) => (seed = (seed * 48271) % 2147483647) % limit;
const edited = (lines, mark) => lines.flatMap((line, at) =>
    [[], [`${mark}${at}`], [line, `${mark}${at}`]][below(9)] ?? [line]);
const wrong = [];
for (let round = 0; round < 2000; round++) {
    const base = Array.from({length: 1 + below(8)}, (_, at) => `base${at}`);
    const [mine, theirs] = [edited(base, "mine"), edited(base, "theirs")];
    let clashed = false;
    const merged = merge(base, mine, theirs, () => ((clashed = true), "both"));
    const kept = (line) => !base.includes(line) || (mine.includes(line) && theirs.includes(line));
    const expected = [...new Set([...mine, ...theirs])].filter(kept);
    const lost = expected.some((line) => !merged.includes(line));
    if (lost || (!clashed && merged.length !== expected.length)) wrong.push([mine, theirs]);
}
return wrong.slice(0, 3);
}"""
ASK = '[[rules]]\ncommand = ["touch"]\ndecision = "ask"\n'
REQUESTS = """
[[rules]]
host = "api.example.test"
methods = ["GET"]
paths = ["/repos/**"]
decision = "allow"

[[secrets]]
name = "FORGE_TOKEN"
hosts = ["api.example.test"]
"""


async def save_over_a_dropped_connection(studio, method, within=None):
    """The answer is lost, so the Host may or may not have saved. A second try settles it."""
    await studio.drop_after(method, "Save", within)
    await studio.press("Save", within)
    await expect(studio.page.get_by_text("The connection dropped")).to_have_count(0)


async def saved(studio):
    await expect(studio.page.get_by_role("button", name="Discard changes")).to_have_count(0)


def config_of(host):
    return tomllib.loads((host.home / "config.toml").read_text())


async def test_memory_keeps_both_changes_or_shows_both_and_a_fact_comes_back(studio, host):
    file = host.home / (await host.call("memory.get"))["path"]
    await host.call("memory.set", text="- Tea.\r\n- Cats.\r\n")
    await studio.open("resources/memory")
    text = studio.field("MEMORY.md")
    await text.fill("- Tea.\n- Cats.\n- Mine.")
    await host.call("memory.set", text="- Tea.\r\n- Cats.\r\n- Learned.\r\n")
    await save_over_a_dropped_connection(studio, "memory.set")
    await saved(studio)
    assert file.read_bytes() == b"- Tea.\r\n- Cats.\r\n- Mine.\r\n- Learned.\r\n"

    await expect(text).to_have_value("- Tea.\n- Cats.\n- Mine.\n- Learned.\n")
    await text.fill("- Green tea.\n- Cats.\n- Mine.\n- Learned.\n")
    await host.call("memory.set", text="- Black tea.\n- Cats.\n- Mine.\n")
    await studio.press("Save")
    await expect(studio.page.locator(".conflict pre")).to_have_text(
        ["- Green tea.", "- Black tea."]
    )
    await studio.is_accessible()
    await studio.field("Keep both").check()
    await studio.press("Save")
    await saved(studio)
    assert file.read_text() == "- Green tea.\n- Black tea.\n- Cats.\n- Mine.\n"

    await studio.press("Forget", studio.page.locator(".list > *", has_text="Cats."))
    await studio.shows("Forgotten: Cats.")
    await host.call("memory.set", text=file.read_text() + "- Later.\n")
    await studio.press("Undo")
    await expect(text).to_have_value("- Green tea.\n- Black tea.\n- Cats.\n- Mine.\n- Later.\n")

    await text.fill("x" * 1_000_001)
    await studio.press("Save")
    await expect(studio.page.get_by_role("alert")).to_contain_text("at most")
    assert "Later" in file.read_text()
    assert await studio.page.evaluate(MERGE_AT_RANDOM) == []
    studio.excuse_lost_connections()


async def test_policy_keeps_a_lasting_answer_and_tries_requests_with_secrets(studio, host, model):
    (file := host.home / "policy.toml").write_text(ASK)
    await studio.open("settings/policy")
    await studio.field("policy.toml").fill(ASK + 'decison = "x"\n')
    await studio.press("Save")
    await expect(studio.page.get_by_role("alert")).to_contain_text("decison")
    await studio.field("policy.toml").fill(ASK + 'reason = "Mine."\n' + REQUESTS)

    model.script(Call("shell", {"command": "touch a"}), "Done.")
    session = await host.session()
    await host.call("turn.start", session_id=session, input="Go")
    asked = await host.wait_for(session, "approval.requested")
    await host.call("approval.respond", approval_id=asked["approval_id"], decision="allow_always")
    await host.wait_for(session, "turn.finished")

    await host.call("plugin.unload", name="studio")
    await expect(studio.page.locator(".offline")).to_have_count(1)
    await studio.press("Save")
    await studio.shows("Nothing was sent")
    await host.call("plugin.load", name="studio")
    await expect(studio.page.locator(".offline")).to_have_count(0)
    await studio.press("Save")
    await saved(studio)
    rules = tomllib.loads(file.read_text())["rules"]
    assert [(rule.get("reason") == "Mine.", "saved" in rule) for rule in rules] == [
        (True, False),
        (False, False),
        (False, True),
    ]

    await studio.shows("GET api.example.test /repos/**")
    await studio.press("Store it", studio.card("FORGE_TOKEN"))
    await studio.field("Secret").fill("not-a-real-token-0123456789")
    await studio.confirm("Save")
    await studio.shows("Stored", studio.card("FORGE_TOKEN"))
    verdict = studio.page.get_by_role("region", name="Try the rules").locator(".badge")
    await studio.choice("Kind").select_option("request")
    await studio.field("What to try").fill("GET https://api.example.test/repos/a")
    await expect(verdict).to_have_text("allow")
    await studio.choice("Secret").select_option("FORGE_TOKEN")
    await studio.field("What to try").fill("POST https://api.example.test/repos/a")
    await expect(verdict).to_have_text("ask")
    await studio.shows("with FORGE_TOKEN")
    await studio.is_accessible()
    studio.excuse_lost_connections()


async def test_an_agent_has_every_key_merges_and_outlasts_its_deletion(studio, host):
    async def preset():
        return (await host.call("agent.get", name="triage"))["preset"]

    page, rule = studio.page, {"command": ["git", "push"], "decision": "deny"}
    first = {"model": "a", "rules": [rule], "title": "Triage"}
    await host.call("agent.save", name="triage", preset=first)
    await studio.open("agents/triage")
    await expect(studio.field("Command")).to_have_value("git, push")
    await expect(studio.field("title")).to_have_value("Triage")
    tools = page.get_by_role("group", name="Tools")
    await studio.field("Allow all", tools).uncheck()
    await studio.field("Pattern").fill("Shell")
    await studio.field("Pattern").press("Enter")
    await studio.shows("No tool matches that")
    await studio.field("shell", tools).check()
    await studio.press("Add a rule")
    added = page.get_by_role("group", name="Rules 2")
    await added.get_by_role("combobox", name="Decision").select_option("deny")
    await studio.field("Command", added).fill("rm -r")
    steps = studio.field("Steps", page.get_by_role("group", name="For each turn"))
    await steps.fill("0")
    await studio.press("Save")
    await studio.shows("greater than 0")
    await steps.fill("5")
    await studio.field("Model").fill("mine")

    await host.call("agent.save", name="triage", preset=first | {"model": "b", "description": "D"})
    await studio.press("Save")
    await expect(page.locator(".conflict pre")).to_have_text(["mine", "b"])
    await studio.is_accessible()
    await studio.field("Keep the other").check()
    await save_over_a_dropped_connection(studio, "agent.save")
    await saved(studio)
    assert await preset() == first | {
        "model": "b",
        "description": "D",
        "tools": ["shell"],
        "rules": [rule, {"command": ["rm -r"], "decision": "deny"}],
        "budget": {"turn": {"steps": 5}},
    }

    await studio.field("Description").fill("Typed before the deletion")
    await studio.follow("Try the rules")
    await studio.field("What to try").fill("rm -r build")
    await expect(page.get_by_role("status").locator(".badge")).to_have_text("deny")
    await host.call("agent.delete", name="triage")
    await studio.shows("This agent has been deleted")
    await studio.press("Save")
    await saved(studio)
    assert (await preset())["description"] == "Typed before the deletion"

    await host.call("agent.delete", name="triage")
    await studio.follow("Back")
    await page.get_by_role("region", name="Deleted agents").get_by_role("link").click()
    await page.get_by_role("button", name="Restore revision").click()
    await studio.shows("Restored")
    assert (await preset())["description"] == "Typed before the deletion"

    (host.home / "agents" / "broken.toml").write_text("model = \n")
    await page.evaluate("location.hash = '#/agents/broken'")
    await studio.field("broken.toml").fill('model = "mended"\n')
    await studio.press("Save")
    await studio.follow("Edit")
    await expect(studio.field("Model")).to_have_value("mended")
    studio.excuse_lost_connections()


async def test_a_plugins_settings_are_checked_merged_and_mended(studio, host):
    await studio.open("plugins")
    await studio.press("Settings", studio.card("native"))
    await studio.field("max_steps").fill("0")
    await studio.press("Save", studio.dialog)
    await expect(studio.dialog.get_by_role("alert")).to_contain_text("max_steps")
    assert "native" not in config_of(host).get("plugins", {})

    await studio.field("max_steps").fill("7")
    await host.call("config.set", key="plugins.native.max_steps", value=9)
    await studio.press("Save", studio.dialog)
    await expect(studio.dialog.locator(".conflict pre")).to_have_text(["7", "9"])
    await studio.is_accessible()
    await studio.field("Keep mine").check()
    await save_over_a_dropped_connection(studio, "plugin.configure", studio.dialog)
    await expect(studio.dialog).to_have_count(0)
    assert config_of(host)["plugins"]["native"] == {"max_steps": 7}

    await host.call("plugin.unload", name="native")
    await host.call("config.set", key="plugins.native.max_steps", value=0)
    await studio.shows("failed", studio.card("native"))
    await studio.press("Settings", studio.card("native"))
    await expect(studio.field("max_steps")).to_have_value("0")
    await studio.field("max_steps").fill("")
    await studio.confirm("Save")
    await studio.shows("active", studio.card("native"))

    await studio.press("Settings", studio.card("studio"))
    await studio.field("login_days").fill("3")
    await studio.confirm("Save")
    assert config_of(host)["plugins"]["studio"] == {"login_days": 3}
    studio.excuse_lost_connections()


async def test_a_provider_and_the_defaults_are_checked_merged_and_resent(studio, host):
    lab = {"base_url": "http://127.0.0.1:9/v1", "wire_api": "chat"}
    await host.call("config.set", key="model_providers.lab", value=lab)
    await studio.open("settings")
    await studio.press("Edit", studio.card("lab"))
    await studio.press("More settings", studio.dialog)
    await studio.field("request_max_retries").fill("often")
    await studio.press("Save", studio.dialog)
    await expect(studio.dialog.get_by_role("alert")).to_contain_text("request_max_retries")
    assert config_of(host)["model_providers"]["lab"] == lab
    await studio.field("request_max_retries").fill("2")
    await host.call("config.set", key="model_providers.lab.env_key", value="LAB_KEY")
    await save_over_a_dropped_connection(studio, "config.update", studio.dialog)
    await expect(studio.dialog).to_have_count(0)
    both = {"request_max_retries": 2, "env_key": "LAB_KEY"}
    assert config_of(host)["model_providers"]["lab"] == lab | both

    defaults = studio.page.get_by_role("region", name="Defaults")
    model = defaults.get_by_role("combobox", name="Model", exact=True)
    await model.fill("<hidden>")
    await studio.press("Save")
    await expect(defaults.get_by_role("alert")).to_contain_text("<hidden>")
    await model.fill("mine")
    await host.call("config.update", patch={"model": "theirs", "approval_policy": "never"})
    await studio.press("Save")
    await expect(defaults.locator(".conflict pre")).to_have_text(["mine", "theirs"])
    await studio.field("Keep mine").check()
    await save_over_a_dropped_connection(studio, "config.update")
    await saved(studio)
    assert {"model": "mine", "approval_policy": "never"}.items() <= config_of(host).items()
    studio.excuse_lost_connections()
