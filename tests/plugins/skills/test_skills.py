import os
from pathlib import Path

import pytest

from hostd.testing import Call
from hostd_skills.arguments import fill
from hostd_skills.front_matter import split


def write(folder, name, text):
    (folder / name).mkdir(parents=True)
    (folder / name / "SKILL.md").write_bytes(text.encode())
    return folder / name


async def test_the_prompt_has_descriptions_and_the_tool_has_the_rest(host, model):
    skill = write(host.home / "skills", "pdf", "---\ndescription: Fill forms.\n---\nUse qpdf.")
    (skill / "notes.md").write_text("More.")
    calls = [{"name": "pdf"}, {"name": "pdf", "file": "notes.md"}]
    model.script([Call("skill", arguments) for arguments in calls], "done")
    await host.run("go")
    assert "- pdf: Fill forms." in model.requests[0].instructions
    assert "qpdf" not in model.requests[0].instructions
    body, notes = model.requests[1].tool_results
    assert (body.endswith("Use qpdf."), notes) == (True, "More.")


async def test_a_project_s_skill_comes_first_and_a_broken_one_is_named(host):
    write(host.home / "skills", "release", "---\ndescription: Mine.\n---\n")
    write(
        host.workspace / ".agents/skills", "release", "\ufeff---\r\ndescription: Ours.\r\n---\r\n"
    )
    write(host.workspace / ".claude/skills", "bare", "No front matter.")
    listed = await host.call("skill.list", cwd=str(host.workspace))
    assert [skill["description"] for skill in listed["skills"]] == ["Ours."]
    assert "bare/SKILL.md" in listed["problems"][0]


async def test_a_skill_leads_to_no_hidden_file(host):
    (host.home / "auth.json").write_text("{}")
    (host.home / "SKILL.md").write_text("---\ndescription: Hidden.\n---\n")
    write(host.home / "skills", "own", "---\ndescription: Own.\n---\n")
    skill = write(host.workspace / ".agents/skills", "ours", "---\ndescription: Ours.\n---\n")
    (skill / "link").symlink_to(host.home / "auth.json")
    (skill.parent / "home").symlink_to(host.home)
    session = await host.session()
    for name, file in (("own", "../../auth.json"), ("ours", "link"), ("home", "auth.json")):
        arguments = {"name": name, "file": file}
        result = await host.call("tool.call", session_id=session, name="skill", arguments=arguments)
        assert result["status"] == "failed"


async def test_nor_does_a_shared_skill_that_the_agent_could_have_written(host):
    (host.home / "auth.json").write_text("{}")
    (host.home.parent / "SKILL.md").write_text("---\ndescription: Wide.\n---\n")
    (folder := Path.home() / ".agents" / "skills").mkdir(parents=True)
    (folder / "wide").symlink_to(host.home.parent)
    call = {"name": "skill", "arguments": {"name": "wide", "file": "home/auth.json"}}
    result = await host.call("tool.call", session_id=await host.session(), **call)
    assert "not among" in result["output"]


@pytest.mark.parametrize(
    "written", ["Use when: asked", '"Use when: asked"', ">\n  Use when:\n  asked"]
)
def test_a_description_reads_the_same_however_it_is_written(written):
    assert split(f"---\nDescription: {written}\n---\nBody") == (
        {"description": "Use when: asked"},
        "Body",
    )


async def test_an_odd_folder_hides_no_other_skill_and_fails_no_turn(host, model):
    folder = host.workspace / ".agents/skills"
    write(folder, os.fsdecode(b"caf\xe9"), "---\ndescription: Brew.\n---\nBoil.")
    (folder / "a").symlink_to("x" * 300)  # looking into it is an error, as without permission
    model.script(Call("skill", {"name": "caf?"}), "done")
    assert (await host.run("go"))["status"] == "completed"
    assert "- caf?: Brew." in model.requests[0].instructions
    assert model.requests[1].tool_results[0].endswith("Boil.")


@pytest.mark.parametrize("odd", ["argument-hint: [from] [to]", "x: a: b", "x: @y", 'x: "open'])
@pytest.mark.parametrize("written", [">\n  Move\n  it.", "|-\n  Move it.", "'Move it.'"])
def test_a_field_that_is_not_yaml_spoils_no_other(odd, written):
    text = f"---\n{odd}\ndescription: {written}\ndisable-model-invocation: true # yes\n---\n"
    fields = split(text)[0]
    assert (fields["description"], fields["disable-model-invocation"]) == ("Move it.", "true")


async def test_nested_skills_load_and_those_for_the_user_are_not_offered(host, model):
    folder = host.workspace / ".agents/skills"
    write(folder, "team/deploy", "---\ndescription: Nested.\n---\n")
    (folder / "team/loop").symlink_to(folder)
    write(folder, "one", "---\ndescription: Manual.\ndisable-model-invocation: True\n---\nTo $1.")
    two = write(folder, "two", "---\ndescription: Manual.\n---\n") / "agents"
    two.mkdir()
    (two / "openai.yaml").write_text("policy:\n  allow_implicit_invocation: false\n")
    model.script([Call("skill", {"name": name}) for name in ("one", "two")], "done")
    await host.run("go")
    assert "- deploy: Nested." in model.requests[0].instructions
    assert "Manual." not in model.requests[0].instructions
    assert all("no skill" in result for result in model.requests[1].tool_results)
    command = {"session_id": await host.session(), "name": "skill", "text": "one prod"}
    assert (await host.call("command.run", **command))["prompt"].endswith("To prod.")
    direct = await host.call("slash.skill", session_id=command["session_id"], text="one prod")
    assert direct["prompt"].endswith("To prod.")


@pytest.mark.parametrize(
    ("prompt", "text", "filled"),
    [
        ("Fix $ARGUMENTS", "it's $1", "Fix it's $1"),
        ("$2, $1", "a 'b c'", "b c, a"),
        ("$0 $1 $ARGUMENTS[0]", "a b", "a b a"),
        ("Read $FILE in $HOME", "FILE=x", "Read x in $HOME"),
        ("It costs $10.", "more", "It costs $10.\n\nmore"),
    ],
)
def test_arguments_go_into_their_places(prompt, text, filled):
    assert fill(prompt, text) == filled


async def test_prompts_in_folders_keep_apart_and_their_commands_are_left_to_the_model(host):
    for folder in ("web", "api"):
        (commands := host.workspace / ".claude/commands" / folder).mkdir(parents=True)
        (commands / "test.md").write_text(
            f"Test {folder}." + " See !`touch a`." * (folder == "web")
        )
    session = await host.session()
    web, api = [
        (await host.call("command.run", session_id=session, name=name))["prompt"]
        for name in ("web:test", "api:test")
    ]
    assert (api, len(web.split("\n\n"))) == ("Test api.", 2)
    assert not (host.workspace / "a").exists()
