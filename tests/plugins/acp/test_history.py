"""A harness goes on in its own session only while that holds exactly the surface."""

import pytest

from hostd.testing import Call


@pytest.fixture
def restart(puppet, host):
    """Ends the harness between two turns of a new session, and returns the second's prompt."""

    async def two_turns(**keys):
        await puppet.configure(**keys)
        session = await puppet.session()
        await host.run("first", session)
        assert str(host.workspace) in puppet.last_prompt()
        await host.call("session.close", session_id=session)
        assert (await host.run("second", session))["text"] == "ok"
        return puppet.last_prompt()

    return two_turns


async def test_an_unchanged_surface_is_resumed_and_not_sent_again(puppet, restart):
    assert await restart(capabilities={"sessionCapabilities": {"resume": {}}}) == "second"
    assert await restart(capabilities={"loadSession": True}) == "second"
    assert [len(puppet.heard(f"session/{how}")) for how in ("new", "resume", "load")] == [2, 1, 1]


async def test_a_harness_that_cannot_resume_gets_the_surface(restart):
    for keys in ({"capabilities": {}}, {"env": {"REFUSE": "session/resume"}}):
        prompt = await restart(**keys)
        assert '{"role": "user", "text": "first"}' in prompt
        assert prompt.count("second") == 1


async def test_a_session_changes_runtime_and_keeps_what_it_knew(puppet, host, model):
    session = await puppet.session()
    (host.workspace / "value").write_text("from-the-harness")
    await puppet.turn(
        ["ask", "terminal/create", {"command": "cat value"}],
        ["ask", "terminal/wait_for_exit"],
        session=session,
    )
    model.script(Call("shell", {"command": "echo $((6 * 7))-native"}), "Done.")
    await host.run("your turn", session, runtime="native")
    assert "from-the-harness" in model.requests[0].text
    await host.run("back again", session)
    assert "42-native" in puppet.last_prompt()
    assert (len(puppet.heard("session/new")), puppet.heard("session/resume")) == (2, [])


@pytest.mark.parametrize("ending", [["say", "fine"], ["exit", 1]])
async def test_a_rewound_turn_is_not_remembered(puppet, host, ending):
    session = await puppet.session()
    await host.run("first", session)
    regretted = await puppet.turn(["say", "regretted"], ending, session=session)
    await host.call("session.rewind", session_id=session, turn_id=regretted["turn_id"])
    await host.run("third", session)
    assert len(puppet.heard("session/new")) == 2
    assert "first" in puppet.last_prompt()
    assert "regretted" not in puppet.last_prompt()


async def test_changed_instructions_are_sent_again(puppet, host):
    session = await puppet.session()
    await host.run("first", session)
    (host.workspace / "AGENTS.md").write_text("Use tabs.")
    await host.run("second", session)
    assert "Use tabs." in puppet.last_prompt()
    assert "first" not in puppet.last_prompt().partition("</instructions>")[2]


async def test_a_damaged_bookmark_costs_only_a_new_session(puppet, host):
    session = await puppet.session()
    await host.run("first", session)
    (bookmark,) = host.home.rglob("puppet.json")
    bookmark.write_text('{"format": 1, "book')
    await host.run("second", session)
    assert '"first"' in puppet.last_prompt()
