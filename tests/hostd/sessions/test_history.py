import errno
import json
import os
from pathlib import Path

import anyio
import pytest

from hostd.client import RpcError
from hostd.sessions.log import SessionLog
from hostd.testing import Call, Hold
from runtime_bridge import HostError


async def three_turns(host, model):
    model.default = lambda request: f"heard {request.last_user}"
    session = await host.session()
    return session, [(await host.run(word, session))["turn_id"] for word in ("ant", "bee", "cat")]


async def remembered(host, model, session):
    await host.call("session.close", session_id=session)
    await host.run("?", session)
    return [word for word in ("ant", "bee", "cat") if f"heard {word}" in model.requests[-1].text]


async def test_a_rewind_takes_turns_off_and_can_be_undone(host, model):
    session, turns = await three_turns(host, model)
    rewound = await host.call("session.rewind", session_id=session, turn_id=turns[1])
    assert rewound["turns"] == turns[1:]
    assert await remembered(host, model, session) == ["ant"]
    await host.call("session.restore", session_id=session, seq=rewound["seq"])
    assert (await host.call("session.get", session_id=session))["turns"] == turns
    assert await remembered(host, model, session) == ["ant", "bee", "cat"]


async def test_a_large_restore_is_logged_in_parts_and_takes_effect_whole(host, model, monkeypatch):
    monkeypatch.setattr("hostd.sessions.history.MAX_EVENT_TEXT", 1)
    model.script(Call("update_plan", {"plan": []}))
    session, turns = await three_turns(host, model)
    rewound = await host.call("session.rewind", session_id=session, turn_id=turns[0])
    restored = await host.call("session.restore", session_id=session, seq=rewound["seq"])
    events = (await host.call("session.events", session_id=session))["events"]
    parts = [event["items"] for event in events if event["type"] == "surface.staged"]
    assert [len(part) for part in parts] == [1, 2, 1, 1, 1, 1, 1], "a result stays with its call"
    assert await remembered(host, model, session) == ["ant", "bee", "cat"]
    await host.call("session.restore", session_id=session, seq=restored["seq"])  # as after a crash
    assert await remembered(host, model, session) == []


async def test_a_rewind_reaches_behind_a_compaction(host, model):
    session, turns = await three_turns(host, model)
    model.script("notes")
    await host.call("session.compact", session_id=session)
    await host.call("session.rewind", session_id=session, turn_id=turns[2])
    assert await remembered(host, model, session) == ["ant", "bee"]


async def test_a_fork_has_the_history_up_to_its_point_and_a_life_of_its_own(host, model):
    session, turns = await three_turns(host, model)
    fork = await host.call("session.fork", session_id=session, before_turn=turns[2])
    assert await remembered(host, model, fork["session_id"]) == ["ant", "bee"]
    whole = await host.call("session.fork", session_id=session)
    assert await remembered(host, model, whole["session_id"]) == ["ant", "bee", "cat"]
    assert len(await host.events(session, "turn.finished")) == 3


async def test_sessions_are_listed_and_found_by_their_words(host, model):
    model.default = "Die Straße ist grün"
    await host.run("Paint the shed\n" + "long " * 20_000, painted := await host.session())
    await host.call("session.close", session_id=painted)
    await host.session(cwd=str(host.home))
    [listed] = (await host.call("session.list", cwd=str(host.workspace)))["sessions"]
    assert (listed["session_id"], listed["title"]) == (painted, "Paint the shed")
    [found] = (await host.call("session.search", query="GRÜN strasse"))["sessions"]
    assert (found["session_id"], found["snippet"]) == (painted, "Die Straße ist grün")
    assert await host.call("session.search", query="turn_id") == {"sessions": []}


async def test_an_export_keeps_tool_output_inside_its_fence(host, model):
    host.bridge().add_tool("peek", lambda: "```\n# not a heading")
    model.script(Call("peek"), "All *good*.")
    await host.run("Look", session := await host.session())
    markdown = (await host.call("session.export", session_id=session))["markdown"]
    assert markdown.startswith("# Look\n\n## User\n\nLook\n")
    assert markdown.endswith("````\n```\n# not a heading\n````\n\n## Assistant\n\nAll *good*.\n")


async def test_an_export_mentions_images_and_leaves_out_rewound_turns(host, model):
    async def exported(**params):
        return (await host.call("session.export", session_id=session, **params))["markdown"]

    model.script("Kept.", "Taken back.")
    data = "R0lGODlhAQABAIAAAAAAAP///ywAAAAAAQABAAACAkQBADs="
    image = {"type": "image", "media_type": "image/gif", "data": data}
    await host.call("turn.run", session_id=(session := await host.session()), input=[image])
    turn = await host.run("More", session)
    rewind = await host.call("session.rewind", session_id=session, turn_id=turn["turn_id"])
    markdown = await exported()
    parts = ("Kept.", "image/gif", data, "Taken back.")
    assert [part in markdown for part in parts] == [True, True, False, False]
    assert f"(data:image/gif;base64,{data})" in await exported(embed_images=True)
    await host.call("session.restore", session_id=session, seq=rewind["seq"])
    assert "Taken back." in await exported()


@pytest.mark.parametrize("plan_names_its_call", [True, False])
async def test_an_export_shows_a_call_that_set_the_plan_as_that_plan(
    host, model, plan_names_its_call
):
    model.script(
        Call("update_plan", {"plan": [{"step": "Paint", "status": "pending"}]}), "Planned."
    )
    await host.run("Plan", session := await host.session())
    if not plan_names_its_call:  # as in a log of 0.1.0
        events = await host.events(session)
        await host.call("session.close", session_id=session)
        next(event for event in events if event["type"] == "plan.updated").pop("call_id")
        log = host.home / "sessions" / session / "rollout.jsonl"
        log.write_text("".join(f"{json.dumps(event)}\n" for event in events))
    markdown = (await host.call("session.export", session_id=session))["markdown"]
    assert markdown.endswith("## User\n\nPlan\n\n- [ ] Paint\n\n## Assistant\n\nPlanned.\n")


async def test_deleting_a_session_removes_it_and_tells_the_plugins(host, model):
    session, _ = await three_turns(host, model)
    told = anyio.Event()
    host.bridge().listen("session.deleted", lambda event: told.set())
    await host.call("session.delete", session_id=session)
    await told.wait()
    assert not (host.home / "sessions" / session).exists()
    with pytest.raises(RpcError, match="no session"):
        await host.events(session)


async def test_an_imported_conversation_goes_on_even_with_loose_ends(host, model):
    calls = [{"call_id": name, "name": "exec", "arguments": "{}"} for name in "ab"]
    items = [
        {"role": "user", "text": "old task"},
        {"role": "assistant", "text": "", "calls": calls},
        {"role": "tool", "call_id": "a", "status": "completed", "text": "old output"},
        {"role": "tool", "call_id": "stray", "status": "completed", "text": "?"},
    ]
    params = {"cwd": str(host.workspace), "origin": "import:other"}
    session = (await host.call("session.import", items=items, **params))["session_id"]
    model.script("ok")
    assert (await host.run("go on", session))["status"] == "completed"
    assert model.requests[0].tool_results[0] == "old output"
    with pytest.raises(RpcError, match=r"items\.0"):
        await host.call("session.import", items=[{"role": "user"}], **params)
    assert len((await host.call("session.list"))["sessions"]) == 1


def bytes_read():
    return int(Path("/proc/self/io").read_text().split()[1])


@pytest.mark.skipif(not Path("/proc/self/io").exists(), reason="needs Linux's I/O counters")
@pytest.mark.slow
async def test_listing_ten_thousand_sessions_reads_no_whole_log(host, model, monkeypatch):
    monkeypatch.setattr("hostd.derived._PYTHON_SECONDS", 1e9)  # so that this process reads
    monkeypatch.setattr("hostd.derived._SQL_SECONDS", 1e9)
    model.script("word " * 200_000)
    await host.run("The title", session := await host.session())
    log = host.home / "sessions" / session / "rollout.jsonl"
    for number in range(9_999):
        (folder := host.home / f"sessions/copy-{number}").mkdir()
        (folder / log.name).hardlink_to(log)
    before = bytes_read()
    listed = (await host.call("session.list"))["sessions"]
    assert (bytes_read() - before) / 10_000 < log.stat().st_size / 50
    assert [each["title"] for each in listed] == ["The title"] * 10_000


@pytest.mark.parametrize(
    "item",
    [
        {"role": "tool", "call_id": [], "status": "completed", "text": ""},
        {"role": "tool", "call_id": "a", "status": "fine", "text": ""},
        {"role": "user", "text": "", "images": [{"media_type": "image/png", "data": 1}]},
        {"compacted": [{"role": "tool", "call_id": "a", "status": "completed", "text": ""}]},
    ],
)
async def test_an_import_that_would_spoil_later_requests_is_refused(host, item):
    with pytest.raises(RpcError, match=r"items\.0"):
        await host.call("session.import", cwd=str(host.workspace), origin="test", items=[item])


async def test_deleting_a_session_removes_its_sub_agents_sessions(host):
    other, top = await host.session(), await host.session()
    await host.session(parent=await host.session(parent=top))
    await host.call("session.delete", session_id=await host.session(parent=top))
    await host.call("session.delete", session_id=top)
    assert [each.name for each in (host.home / "sessions").iterdir()] == [other]


async def test_deleting_a_session_in_its_first_turn_goes_cleanly(host, model):
    model.script(Hold())
    session = await host.session()
    await host.call("turn.start", session_id=session, input="go")
    await host.call("session.delete", session_id=session)
    assert (await host.call("host.resources"))["problems"] == []


async def test_a_copy_that_the_disk_cuts_short_leaves_no_session(host, model, monkeypatch):
    session, _ = await three_turns(host, model)
    append = SessionLog.append

    def fill_up(log, fields):
        if fields["type"] == "message":
            raise HostError("No space left", kind="storage")
        return append(log, fields)

    imported = {"cwd": "/", "origin": "other", "items": [{"role": "user", "text": "hi"}]}
    with monkeypatch.context() as patched:
        patched.setattr(SessionLog, "append", fill_up)
        with pytest.raises(RpcError, match="No space"):
            await host.call("session.fork", session_id=session)
        with pytest.raises(RpcError, match="No space"):
            await host.call("session.import", session_id="old", **imported)
    assert [folder.name for folder in (host.home / "sessions").iterdir()] == [session]
    await host.call("session.import", session_id="old", **imported)
    assert len(await host.events("old", "message")) == 1


async def test_a_deletion_that_the_disk_refuses_names_the_cause(host, monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.EROFS, os.strerror(errno.EROFS))

    session = await host.session()
    await host.call("agent.save", name="mine", preset={})
    with monkeypatch.context() as patched:
        patched.setattr(os, "unlink", refuse)
        with pytest.raises(RpcError, match="Read-only file system"):
            await host.call("session.delete", session_id=session)
        with pytest.raises(RpcError, match="Read-only file system"):
            await host.call("agent.delete", name="mine")
