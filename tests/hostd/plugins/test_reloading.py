import asyncio
import compileall
import gc
import os
import sys
import weakref

import anyio
import pytest

from hostd.loader import plugin, watching
from hostd.loader.admission import Admission
from hostd.testing import Call, Hold

SLOW_TO_ANSWER = """
    async def ask():
        probe.events["asked"].set()
        await probe.events["answer"].wait()
        return bridge.generation

    bridge.add_method("demo.ask", ask)
    bridge.defer(lambda: probe.seen.append(bridge.generation))
"""

EXCLUSIVE = """
    bridge.restart_on_reload()
    assert not probe.seen, "the last one still holds it"
    probe.seen.append("held")
    bridge.defer(probe.seen.clear)
    bridge.add_method("demo.ask", lambda: ANSWER)
"""


def install(folder, monkeypatch, module, record="one"):
    """What an installer leaves for a package with one entry point."""
    info = folder / "demo-1.0.dist-info"
    info.mkdir(parents=True, exist_ok=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: demo\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(f"[hostd]\ndemo = {module}\n")
    (info / "RECORD").write_text(record)
    monkeypatch.syspath_prepend(folder)
    return info


@pytest.mark.parametrize("kind", ["file", "package", "entry point", "namespace"])
@pytest.mark.slow
async def test_a_reload_runs_the_new_code_and_frees_the_old(author, host, probe, monkeypatch, kind):
    """The edit has the same size and time, so cached bytecode would hide it."""
    witness = "class Witness: ...\nimport weakref; probe.seen.append(weakref.ref(Witness))"
    if kind == "file":
        edited = path = author.answering("ANSWER", top=f"{witness}\nANSWER = 'one'")
    else:
        package = "corp.demo" if kind == "namespace" else "demo"
        top = f"from {package}.parts.answer import ANSWER"
        path = author.answering("ANSWER", f"{package.replace('.', '/')}/__init__.py", top).parent
        (edited := path / "parts" / "answer.py").parent.mkdir()
        edited.write_text(f"import probe\n{witness}\nANSWER = 'one'")
    compileall.compile_dir(author.folder, quiet=1)
    if kind in ("file", "package"):
        await host.call("plugin.load", path=str(path))
    else:
        install(author.folder, monkeypatch, package)
        await host.call("plugin.load", name="demo")
    assert await author.ask() == "one"

    for answer in ("two", "six"):
        saved = edited.stat()
        edited.write_text(edited.read_text().replace(await author.ask(), answer))
        os.utime(edited, ns=(saved.st_atime_ns, saved.st_mtime_ns))
        await author.reload()
        assert await author.ask() == answer
    await author.until(draining=[])
    gc.collect()
    assert [bool(alive()) for alive in probe.seen] == [False, False, True]
    await author.unload()
    gc.collect()
    assert not any(map(weakref.ref.__call__, probe.seen))
    sys.modules.pop("corp", None)


async def test_after_a_failed_reload_the_old_code_serves_with_its_own_modules(author, host):
    late_import = "__import__('importlib').import_module('demo.part').ANSWER"
    package = author.answering(late_import, "demo/__init__.py", "from . import part").parent
    (package / "part.py").write_text("ANSWER = 'old'")
    loaded = await host.call("plugin.load", path=str(package))
    (package / "part.py").write_text("ANSWER = 'new'")
    for setup, top in [("raise ValueError", "from . import part"), ("pass", "import nowhere")]:
        author.write(setup, "demo/__init__.py", top)
        error = await author.refusal(author.reload())
        assert await author.ask() == "old"
        assert await author.until(
            state="active", generation=loaded["generation"], reason=str(error)
        )


async def test_a_reload_returns_at_the_switch_and_the_old_generation_drains(author, probe):
    old = (await author.load(SLOW_TO_ANSWER))["generation"]
    call = asyncio.create_task(author.ask())
    await probe.events["asked"].wait()
    author.answering("'new'")
    assert (await author.reload())["draining"] == [old]
    assert (await author.ask(), probe.seen) == ("new", [])
    probe.events["answer"].set()
    assert await call == old
    await author.until(draining=[])
    assert probe.seen == [old]


async def test_a_reload_loses_no_event_that_a_listener_is_behind_with(author, host, probe):
    await author.load("""
        async def hear(event):
            await probe.events["go"].wait()
            probe.seen.append(event["session_id"])

        bridge.listen("session.created", hear)
    """)
    sessions = [await host.session(), await host.session()]
    await author.reload()
    await author.listed()
    probe.events["go"].set()
    await author.until(draining=[])
    assert probe.seen == sessions


async def test_a_quiet_host_frees_an_unloaded_plugin(author, probe):
    await author.load("pass", top="import weakref; probe.seen.append(weakref.ref(KEPT := set()))")
    gc.disable()
    try:
        await author.unload()
        with anyio.fail_after(30):
            while probe.seen[0]() is not None:
                await anyio.sleep(0.01)
    finally:
        gc.enable()


@pytest.mark.parametrize("ended_by", ["unload", "the limit"])
async def test_draining_has_an_end(author, probe, monkeypatch, ended_by):
    if ended_by == "the limit":
        monkeypatch.setattr(plugin, "DRAIN_TIMEOUT", 0.01)
    old = (await author.load(SLOW_TO_ANSWER))["generation"]
    call = asyncio.create_task(author.ask())
    await probe.events["asked"].wait()
    await author.reload()
    if ended_by == "unload":
        assert await author.unload() == []
    assert (await author.refusal(call)).kind == "scope_closed"
    await author.until(draining=[])
    assert old in probe.seen


async def test_a_turn_keeps_its_runtime_and_finds_the_new_tool(author, host, model):
    await author.load("bridge.add_tool('which', lambda: 'old')")
    model.script(hold := Hold(then=Call("which")), "Done.")
    turn = asyncio.create_task(host.run("Go."))
    await anyio.to_thread.run_sync(hold.started.wait)
    author.write("bridge.add_tool('which', lambda: 'new')")
    await author.reload()
    for name in ("native", "models"):
        assert (await author.reload(name))["draining"]
    hold.release()
    assert (await turn)["status"] == "completed"
    assert model.requests[-1].tool_results == ["new"]


async def test_a_plugin_can_reload_and_unload_itself(author, host):
    await author.load("""
        async def do(what: str):
            return await bridge.call(f"plugin.{what}", {"name": "demo"})

        bridge.add_method("demo.do", do)
    """)
    assert (await host.call("demo.do", what="reload"))["state"] == "active"
    assert (await author.refusal(host.call("demo.do", what="unload"))).kind == "scope_closed"
    await author.until(state="unloaded")


async def test_an_exclusive_plugin_restarts_and_holds_calls_meanwhile(author, probe):
    await author.load(EXCLUSIVE, top="ANSWER = 'old'")
    pause = "\n    probe.events['in'].set()\n    await probe.events['go'].wait()"
    author.write(pause + EXCLUSIVE, top="ANSWER = 'new'")
    reloading = asyncio.create_task(author.reload())
    await probe.events["in"].wait()
    call = asyncio.create_task(author.ask())
    await asyncio.sleep(0)
    assert (await author.listed())["state"] == "loading"
    probe.events["go"].set()
    assert (await call, (await reloading)["state"]) == ("new", "active")


async def test_a_failed_restart_brings_the_old_code_back(author):
    first = (await author.load(EXCLUSIVE, top="ANSWER = 'old'"))["generation"]
    author.write("pass", top="import nowhere")
    await author.refusal(author.reload())
    assert await author.until(generation=first), "a failed import must not close it"
    author.write(EXCLUSIVE + "    raise ValueError", top="ANSWER = 'new'")
    assert "ValueError" in str(await author.refusal(author.reload()))
    assert await author.ask() == "old"
    assert (await author.listed())["generation"] > first


async def test_an_unload_during_a_restart_ends_it_and_brings_nothing_back(author, probe):
    await author.load(EXCLUSIVE, top="ANSWER = 'old'")
    author.write("await bridge.require('absent')")
    assert (await author.reload())["state"] == "waiting"
    call = asyncio.create_task(author.ask())
    assert await author.unload() == []
    assert (await author.refusal(call)).kind == "method_not_found"
    assert (probe.seen, await author.owned()) == ([], [])


async def test_a_rescan_follows_what_was_installed_upgraded_and_removed(author, host, monkeypatch):
    async def rescan():
        return [
            (each["name"], each["state"]) for each in (await host.call("plugin.rescan"))["plugins"]
        ]

    site = author.folder / "site"
    monkeypatch.setattr(sys, "path", list(sys.path))
    for answer in ("one", "two"):
        author.answering(repr(answer), "editable/demo_code.py")
        info = install(site, monkeypatch, "demo_code", record=answer)
        (site / "demo.pth").write_text(str(author.folder / "editable"))
        assert await rescan() == [("demo", "active")]
        assert (await author.ask(), await rescan()) == (answer, [])
    (info / "entry_points.txt").unlink()
    assert await rescan() == [("demo", "unloaded")]


async def test_a_watch_reloads_on_each_save_but_only_what_was_approved(author, host, monkeypatch):
    monkeypatch.setattr(watching, "POLL_INTERVAL", 0.02)
    questions, reports = [], asyncio.Queue()

    async def approve(name, path):
        questions.append(path)
        if len(questions) == 1:
            author.answering("'swapped while the question waited'")
        return len(questions) != 2

    monkeypatch.setattr(Admission, "approve_reload", staticmethod(approve))
    await host.call("plugin.load", path=str(file := author.answering("'first'")))
    watcher = host.bridge("watcher")
    await watcher.subscribe("plugin.watch", {"name": "demo"}, reports.put)
    author.answering("'second'")
    assert "not approved" in (await reports.get())["reason"]
    assert (await author.ask(), questions) == ("first", [file, file])

    author.write("(")
    assert "SyntaxError" in (await reports.get())["reason"]
    author.answering("'third'")
    assert (await reports.get())["reason"] is None
    assert await author.ask() == "third"
