import json
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hostd.client import RpcError
from hostd.sessions.log import SessionLog
from hostd.testing import Call, ScratchHost


def log_of(host, session):
    return host.home / "sessions" / session / "rollout.jsonl"


async def closed_session(host, model):
    host.bridge().add_tool("act", lambda: "acted")
    model.script(Call("act"), "line\u2028separator")
    await host.run("go", session := await host.session())
    await host.call("session.close", session_id=session)
    return session, log_of(host, session).read_bytes().splitlines(keepends=True)


@pytest.mark.off_protocol
async def test_a_damaged_log_loads_all_that_is_intact_and_keeps_its_bytes(host, model):
    session, lines = await closed_session(host, model)
    unknown = json.dumps({"seq": 9, "time": "", "type": "from.the.future"}).encode() + b"\n"
    lines[6] = lines[6].replace(b"\\u2028", "\u2028".encode())
    damaged = b"".join(
        [*lines[:3], b"\0" * 500, lines[3], b"{not json\n", *lines[4:], unknown, b'{"seq":10,"ty']
    )
    log_of(host, session).write_bytes(damaged)

    assert [event["seq"] for event in await host.events(session)] == list(range(1, 10))
    assert len((await host.call("session.get", session_id=session))["damage"]) == 3
    model.script("fine")
    assert (await host.run("more", session))["status"] == "completed"
    assert "line\u2028separator" in model.requests[-1].text
    assert log_of(host, session).read_bytes().startswith(damaged)
    before = await host.events(session)
    await host.call("session.close", session_id=session)
    assert await host.events(session) == before


async def test_losing_any_one_line_leaves_a_session_that_goes_on(host, model):
    session, lines = await closed_session(host, model)
    model.default = "fine"
    for lost in range(len(lines)):
        log_of(host, session).write_bytes(b"".join([*lines[:lost], b"#\n", *lines[lost + 1 :]]))
        assert (await host.run("more", session))["status"] == "completed", lost
        await host.call("session.close", session_id=session)


async def test_a_call_without_a_result_reads_unknown_and_its_turn_ends_once(host, model):
    session, lines = await closed_session(host, model)
    log_of(host, session).write_bytes(b"".join(lines[:5]))
    for _ in range(2):
        assert [end["status"] for end in await host.events(session, "turn.finished")] == ["failed"]
        await host.call("session.close", session_id=session)
    model.script("ok")
    await host.run("more", session)
    assert model.requests[-1].tool_results[0].startswith("Outcome unknown")
    assert len(await host.events(session, "tool.started")) == 1


async def test_a_newer_format_is_refused_untouched(host, model):
    session, lines = await closed_session(host, model)
    newer = b"".join(lines[:5]).replace(b'"format":2', b'"format":99')
    log_of(host, session).write_bytes(newer)
    with pytest.raises(RpcError, match="Upgrade hostd"):
        await host.events(session)
    assert log_of(host, session).read_bytes() == newer


async def test_a_session_that_another_host_has_open_is_refused(host, model, tmp_path):
    session = await host.session()
    async with ScratchHost(tmp_path / "other", model) as other:
        (other.home / "sessions").symlink_to(host.home / "sessions")
        with pytest.raises(RpcError, match="Another Host"):
            await other.events(session)


async def test_events_come_in_pages(host, model):
    session, _ = await closed_session(host, model)
    page = await host.call("session.events", session_id=session, after=2, limit=3)
    assert ([event["seq"] for event in page["events"]], page["more"]) == ([3, 4, 5], True)


@given(st.lists(st.text(), min_size=1, max_size=6), st.data())
def test_a_log_cut_anywhere_keeps_whole_events_and_appends_cleanly(tmp_path_factory, texts, data):
    path = tmp_path_factory.mktemp("log") / "rollout.jsonl"

    def reopen_and_append(*new):
        log = SessionLog(path)
        log.open()
        old = [event["text"] for event in log.replay()]
        for text in new:
            log.append({"type": "note", "text": text})
        assert [event["text"] for event in log.events()] == [*old, *new]
        log.close()
        return old

    reopen_and_append(*texts)
    whole = path.read_bytes()
    path.write_bytes(cut := whole[: data.draw(st.integers(0, len(whole)))])
    survivors = reopen_and_append("after")
    assert survivors == texts[: whole[: len(cut) + 1].count(b"\n")]
    assert reopen_and_append() == [*survivors, "after"]


async def test_a_number_that_is_too_high_costs_only_its_own_line(host, model):
    session, lines = await closed_session(host, model)
    lines[2] = lines[2].replace(b'"seq":3', b'"seq":93')
    log_of(host, session).write_bytes(b"".join(lines))
    assert [event["seq"] for event in await host.events(session)] == [1, 2, 4, 5, 6, 7, 8]
    [damage] = (await host.call("session.get", session_id=session))["damage"]
    assert "line 3" in damage


async def test_nothing_goes_to_a_log_that_was_replaced_or_removed_while_open(host, model):
    model.default = "ok"
    session = await host.session()
    file = log_of(host, session)
    shutil.copy(file, file.with_name("draft")).replace(file)  # as an editor saves
    await host.run("kept", session)
    assert b"kept" in file.read_bytes()

    shutil.rmtree(file.parent)
    with pytest.raises(RpcError, match="There is no session"):
        await host.run("lost", session)


async def test_the_id_of_a_session_that_was_removed_while_open_can_be_used_again(host):
    before = await host.counts()
    await host.session(session_id="mine")
    shutil.rmtree(host.home / "sessions/mine")
    await host.session(session_id="mine")
    await host.call("session.close", session_id="mine")
    assert (await host.counts())["scope"] == before["scope"]
