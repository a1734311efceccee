import os
import shutil
import sqlite3
from contextlib import closing

import anyio
import pytest

from hostd.client import Client, RpcError
from hostd.testing import Call


async def listed(host, **params):
    return [each["session_id"] for each in (await host.call("session.list", **params))["sessions"]]


async def found(host, query):
    return [s["session_id"] for s in (await host.call("session.search", query=query))["sessions"]]


async def test_a_moved_session_is_listed_in_its_new_folder_after_it_closes(host, model, tmp_path):
    model.script("Done.")
    await host.run("Hello.", session := await host.session())
    assert await listed(host, cwd=str(host.workspace)) == [session]
    await host.call("session.update", session_id=session, cwd=str(tmp_path))
    await host.call("session.close", session_id=session)
    assert await listed(host, cwd=str(host.workspace)) == []
    assert await listed(host, cwd=str(tmp_path)) == [session]


async def test_search_sees_new_messages_and_keeps_nothing_of_a_deleted_session(host, model):
    model.script("Done.", "Die Straße ist quokkafrei.")
    await host.run("Hello.", session := await host.session())
    assert await found(host, "quokka") == []
    await host.run("And?", session)
    assert await found(host, "QUOKKA strasse") == [session]
    assert await found(host, "quokka hello") == []
    await host.call("session.delete", session_id=session)
    files = [file for file in host.home.rglob("*") if file.is_file()]
    assert [file for file in files if b"quokka" in file.read_bytes()] == []


async def test_a_list_does_not_wait_for_another_clients_search(host):
    await found(host, "quokka")
    session = await host.session()
    with closing(sqlite3.connect(host.home / "indexes/search.sqlite")) as other_host:
        other_host.execute("BEGIN IMMEDIATE")
        async with Client(host.home, start=False) as other, anyio.create_task_group() as searching:
            searching.start_soon(other.call, "session.search", {"query": "quokka"})
            await other.call("host.info")
            assert await listed(host) == [session]
            other_host.rollback()


async def test_the_list_follows_what_is_done_to_the_files_by_hand(host):
    first, second, third = [await host.session() for _ in range(3)]
    for age, session in enumerate((third, second, first)):
        await host.call("session.close", session_id=session)
        os.utime(host.home / "sessions" / session / "rollout.jsonl", (100 - age,) * 2)
    assert await listed(host, limit=1) == [third]
    os.utime(host.home / "sessions" / third / "rollout.jsonl", (1, 1))
    assert await listed(host, limit=1) == [second]
    shutil.rmtree(host.home / "sessions" / second)
    (host.home / "indexes/sessions.sqlite").write_bytes(b"garbage" * 1_000)
    assert await listed(host) == [first, third]


async def test_the_pages_of_an_export_add_up_to_the_whole(host, model, monkeypatch):
    model.script(Call("update_plan", {"plan": [{"step": "Begin", "status": "pending"}]}), "Done.")
    await host.run("Hello.", session := await host.session())
    whole = await host.call("session.export", session_id=session)
    for limit in ("EXPORT_PAGE", "MAX_EXPORT"):
        monkeypatch.setattr(f"hostd.rpc.methods.history.{limit}", 1)
    pages = [await host.call("session.export", session_id=session, after=0)]
    while after := pages[-1]["next"]:
        pages.append(await host.call("session.export", session_id=session, after=after))
    assert len(pages) > 2
    assert "".join(page["markdown"] for page in pages) == whole["markdown"]
    with pytest.raises(RpcError) as refused:
        await host.call("session.export", session_id=session)
    assert refused.value.kind == "too_large"


async def test_search_finds_ids_and_folders_and_a_fork_names_its_source(host, model, tmp_path):
    model.default = "A walrus."
    (folder := tmp_path / "Größe").mkdir()
    await host.session(session_id="silent", cwd=str(folder))
    await host.run("Hello.", await host.session(session_id="Quokka-7"))
    assert await found(host, "GRÖSSE") == await found(host, "silent") == ["silent"]
    assert await found(host, "quokka-7") == await found(host, "quokka walrus") == ["Quokka-7"]
    assert await found(host, "größe walrus") == []

    fork = (await host.call("session.fork", session_id="Quokka-7"))["session_id"]
    await found(host, "walrus")
    await host.run("Again.", fork)
    sessions = (await host.call("session.search", query="walrus"))["sessions"]
    assert [each["forked_from"] for each in sessions] == ["Quokka-7", None]


async def test_recent_folders_leave_out_an_origin_sub_agents_and_what_is_gone(host, tmp_path):
    for name in ("job", "child", "gone"):
        (tmp_path / name).mkdir()
    own = await host.session()
    await host.session()
    await host.session(cwd=str(tmp_path / "job"), origin="job:1")
    await host.session(cwd=str(tmp_path / "child"), parent=own)
    await host.session(cwd=str(tmp_path / "gone"))
    (tmp_path / "gone").rmdir()
    folders = (await host.call("session.folders", skip_origin="job:"))["folders"]
    assert folders == [str(host.workspace)]
    folders = (await host.call("session.folders"))["folders"]
    assert set(folders) == {str(tmp_path / "job"), str(host.workspace)}
