"""What a session's commands share, what each has for itself, and what stays protected."""

import os
import socket
import sys
import tempfile
from pathlib import Path

import anyio
import psutil
import pytest
from anyio.streams.buffered import BufferedByteReceiveStream

from hostd_sandbox import bubblewrap

SERVER = """
from socket import *
server = create_server(("{host}", {port}), family=AF_INET6 if ":" in "{host}" else AF_INET)
print(server.getsockname()[1], flush=True)
while True:
    with server.accept()[0] as client:
        client.sendall(b"".join(iter(lambda: client.recv(65536), b"")))
"""
FETCH = "from socket import *; s = create_connection(('127.0.0.1', {})); s.shutdown(1); s.recv(1)"


@pytest.fixture
async def wrapped(make_box):
    return await make_box(backend="bubblewrap")


async def line_of(process):
    return (await BufferedByteReceiveStream(process.stdout).receive_until(b"\n", 999)).decode()


async def serve(box, port=0, host="127.0.0.1", **options):
    source = SERVER.format(host=host, port=port)
    process = await box.open([sys.executable, "-I", "-S", "-c", source], publish=True, **options)
    return process, int(await line_of(process))


async def echoed(port, data):
    async with await anyio.connect_tcp("127.0.0.1", port) as stream:
        await stream.send(data)
        await stream.send_eof()
        return b"".join([chunk async for chunk in stream])


async def test_a_server_is_reached_by_later_commands_and_the_user_but_no_other_session(box):
    process, port = await serve(box)
    await box.python(FETCH.format(port))
    await box.python(FETCH.format(port), mode="read-only", network=box.allowing())
    assert not box.asked
    assert await echoed(process.ports[port], b"x" * 1_000_000) == b"x" * 1_000_000
    other = await box.run([sys.executable, "-c", FETCH.format(port)], session="other")
    assert other[0] != 0
    outer = process.ports[port]
    await process.aclose()
    with pytest.raises(OSError, match="attempts failed"):
        await echoed(outer, b"x")


@pytest.mark.parametrize("how", ["taken", "reserved"])
async def test_a_port_that_is_not_free_is_moved_and_is_on_the_loopback_only(wrapped, how):
    with socket.create_server(("127.0.0.1", 0)) as users:
        port = users.getsockname()[1]
        if how == "reserved":
            users.close()
        process, _ = await serve(wrapped, port, "0.0.0.0", reserved=(port,) * (how == "reserved"))
        outer = process.ports[port]
        assert outer != port
        assert await echoed(outer, b"hi") == b"hi"
    listening = [c.laddr for c in psutil.net_connections() if c.status == psutil.CONN_LISTEN]
    assert [address.ip for address in listening if address.port == outer] == ["127.0.0.1"]


async def test_under_landlock_a_server_cannot_take_a_reserved_port(make_box):
    box = await make_box(backend="landlock")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    tries = {"listen": f"create_server(('127.0.0.1', {port}))"}
    assert await box.attempts(tries, reserved=(port,)) == set()
    assert await box.attempts(tries) == {"listen"}


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")
async def test_another_user_gets_nothing_from_a_published_port(wrapped):
    process, port = await serve(wrapped)
    source = (
        "import os, socket, encodings.idna; os.setuid({});"
        f"s = socket.create_connection(('127.0.0.1', {process.ports[port]}));"
        "s.send(b'hi'); s.shutdown(1); print(s.recv(9))"
    )
    for uid, served in ((0, True), (65534, False)):
        done = await anyio.run_process([sys.executable, "-c", source.format(uid)], check=False)
        assert (b"hi" in done.stdout) == served


async def test_tmp_is_the_sessions_own_and_shows_the_users_entries_read_only(wrapped):
    with tempfile.NamedTemporaryFile(dir="/tmp") as users:
        Path(users.name).write_text("theirs")
        own = f"{users.name}-own"
        await wrapped.works(f"echo ours > {own}; ! echo x > {users.name}; ! rm {users.name}")
        assert await wrapped.works(f"cat {own} {users.name}", mode="read-only") == "ours\ntheirs"
        assert Path(users.name).read_text() == "theirs"
    assert not os.path.lexists(own)
    await wrapped.works(f"echo free > {users.name}")
    await wrapped.kernel.root.aclose()
    assert {path.name for path in wrapped.temp.iterdir()} == {Path(own).name, Path(users.name).name}


async def test_a_name_that_the_user_has_in_tmp_can_still_be_used_in_tmpdir(wrapped):
    with (
        tempfile.TemporaryDirectory(dir="/tmp") as folder,
        tempfile.NamedTemporaryFile(dir="/tmp") as file,
    ):
        inner, outer = f"{Path(folder).name}/new", Path(file.name).name
        await wrapped.works(
            f"ls {folder} {file.name}; cd $TMPDIR; echo a > {inner}; echo b > {outer}"
        )
        assert not os.listdir(folder)  # noqa: PTH208
    assert await wrapped.works(f"cd /tmp; cat {inner} {outer}") == "a\nb\n"


async def test_a_socket_in_the_sessions_tmp_is_reached_and_the_users_is_not(wrapped):
    theirs = str(wrapped.outside / "s")
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(theirs)
        server.listen()
        connect = "socket(AF_UNIX).connect({!r})"
        tries = {
            "own": "(s := create_server('/tmp/own', family=AF_UNIX)) and "
            + connect.format("/tmp/own"),
            "theirs": connect.format(theirs),
            "by a link": f"os.symlink({theirs!r}, '/tmp/l') or " + connect.format("/tmp/l"),
        }
        assert await wrapped.attempts(tries) == {"own"}


async def test_two_sets_of_limits_are_built_once_each_and_leave_no_process(wrapped, monkeypatch):
    built, running = [], bubblewrap.Bubblewrap._running
    await wrapped.works("true")
    await wrapped.works("true", mode="read-only")
    monkeypatch.setattr(
        bubblewrap.Bubblewrap, "_running", lambda *given: built.append(given) or running(*given)
    )
    for _ in range(2):
        await wrapped.works("touch new")
        await wrapped.works("! touch new", mode="read-only")
    assert not built
    assert "process" not in {item["kind"] for item in wrapped.kernel.census()["items"]}


REPLACEMENTS = [
    "git config a.b c; git config a.b d; sed -i s/a/a/ .env",
    "for f in .env .git/config; do ln $f x; rm $f; mv x $f; done",
    "mv .git old; cp -a old .git; rm -r .git/hooks private; mkdir .git/hooks private;"
    "echo secret | tee private/key > x; mv x .env",
]
EXPOSED = "echo >> .git/config || touch .git/hooks/new || grep -q secret .env private/key"
HIDDEN = {"unreadable": [".env", "private"]}


@pytest.mark.parametrize("replacement", REPLACEMENTS)
async def test_protections_outlast_a_replacement_from_outside(wrapped, replacement):
    wrapped.outside_run("mkdir private; echo secret | tee private/key > .env")
    assert (await wrapped.run(EXPOSED))[0] == 0, "the control: without limits it reads the secret"
    # The running command is covered a moment later, so it waits for that.
    line = f"echo ready; read; while {{ {EXPOSED}; }} 2>/dev/null; do sleep 0.02; done"
    async with await wrapped.open(line, stdin="pipe", **HIDDEN) as running:
        await line_of(running)
        wrapped.outside_run(replacement)
        assert (await wrapped.run(f"{EXPOSED} || mv .git moved", **HIDDEN))[0] != 0
        await running.stdin.send(b"\n")
        assert await running.wait() == 0


async def test_a_workspace_that_was_made_again_is_the_new_one(wrapped):
    await wrapped.works("true")
    wrapped.repo.rename(wrapped.folder / "old")
    wrapped.repo.mkdir()
    await wrapped.works("touch new")
    assert (wrapped.repo / "new").exists()


async def test_ending_one_command_leaves_the_others_running(box):
    process, port = await serve(box)
    async with await box.open("setsid sleep 300 & echo ready; wait", grace=0) as other:
        await line_of(other)
        tree = psutil.Process(other.pid).children(recursive=True)
    assert not [each for each in tree if each.is_running()]
    assert await echoed(process.ports[port], b"hi") == b"hi"


@pytest.mark.parametrize(
    ("limit", "source"),
    [
        ("memory", "import os; os.fork(); os.fork(); held = b'x' * (20 << 20)"),
        ("temp", "import os; open(os.environ['TMPDIR'] + '/f', 'wb').write(bytes(80 << 20))"),
    ],
)
@pytest.mark.parametrize("backend", ["bubblewrap", "landlock"])
@pytest.mark.slow
async def test_a_runaway_tree_is_killed_and_the_next_command_runs(make_box, backend, limit, source):
    box = await make_box(backend=backend, **{f"{limit}_mb": 60})
    argv = [sys.executable, "-I", "-S", "-c", f"{source}; import time; time.sleep(300)"]
    async with await box.open(argv) as process:
        assert (await process.wait(), process.exceeded) == (-9, limit)
    await box.works('sleep 0.2; rm -f "$TMPDIR/f"')
