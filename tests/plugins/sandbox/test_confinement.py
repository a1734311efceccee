"""What a command can and cannot do, under each real back end."""

import os
import resource
import socket
import sys
from contextlib import ExitStack

import psutil
import pytest
from anyio.streams.buffered import BufferedByteReceiveStream

from hostd.gate.limits import fingerprints
from runtime_bridge import SpawnError


async def test_writes_stay_in_the_repository_its_roots_temp_and_cache(each_box):
    box = each_box
    (root := box.folder / "root").mkdir()
    (kept := box.outside / "kept").write_text("kept")
    (box.repo / "link").symlink_to(box.outside)
    places = {"repo": box.repo, "root": root, "temp": box.temp, "cache": box.limits().cache}
    tries = {name: f"open('{path}/new', 'w')" for name, path in places.items()}
    allowed = await box.attempts(
        tries
        | {
            "outside": f"open('{box.outside}/new', 'w')",
            "user's home": f"open('{box.user}/.bashrc', 'w')",
            "through a link": "open('link/new', 'w')",
            "append": f"open('{kept}', 'a')",
            "truncate": f"os.truncate('{kept}', 0)",
            "truncating open": f"os.open('{kept}', os.O_RDONLY | os.O_TRUNC)",
            "remove": f"os.unlink('{kept}')",
            "move in": f"os.rename('{kept}', 'moved')",
            "hard link": f"os.link('{kept}', 'linked')",
            "setuid": "os.chmod('new', 0o4755)",
            "device": "os.mknod('null', 0o20600, os.makedev(1, 3))",
        },
        writable=[root],
    )
    assert allowed == set(places)
    assert [(file.name, file.read_text()) for file in box.outside.iterdir()] == [("kept", "kept")]


def attribute_changes(file):
    opened, folder = f"os.open('{file}', os.O_RDONLY)", f"os.open('{file.parent}', os.O_RDONLY)"
    return {
        "mode": f"os.chmod('{file}', 0o640)",
        "mode by descriptor": f"os.chmod({opened}, 0o641)",
        "mode through /proc": f"os.chmod('/proc/self/fd/%d' % {opened}, 0o642)",
        "mode from a folder": f"os.chmod('{file.name}', 0o644, dir_fd={folder})",
        "mode through a link": "os.chmod('link', 0o664)",
        "owner": f"os.chown('{file}', -1, os.getgid())",
        "owner by descriptor": f"os.chown({opened}, os.getuid(), -1)",
        "times of now": f"os.utime('{file}')",
        "times by descriptor": f"os.utime({opened}, (1, 2))",
        "times": f"os.utime('{file}', ns=(3, 4_000_000_005))",
    }


async def test_a_files_mode_owner_and_times_can_be_changed_only_where_it_can_be_written(box):
    (kept := box.outside / "kept").touch(0o600)
    (link := box.repo / "link").symlink_to(kept)
    before = kept.stat()
    tries = attribute_changes(kept) | {
        "attribute": f"os.setxattr('{kept}', 'user.a', b'b')",
        "the link itself": "os.utime('link', (6, 7), follow_symlinks=False)",
        "the link's owner": "os.lchown('link', -1, os.getgid())",
        "a missing file": "os.chmod('missing', 0o600)",
    }
    assert await box.attempts(tries) == {"the link itself", "the link's owner"}
    assert (kept.stat(), link.lstat().st_mtime) == (before, 7)

    link.unlink()
    (own := box.repo / "own").touch(0o600)
    link.symlink_to(own)
    assert await box.attempts(tries := attribute_changes(own), mode="read-only") == set()
    assert await box.attempts(tries) == set(tries)
    await box.works("cp -a own copy; touch /dev/null")
    for status in (own.stat(), (box.repo / "copy").stat()):
        assert (status.st_mode & 0o777, status.st_mtime_ns) == (0o664, 4_000_000_005)


async def test_a_dotfile_in_a_writable_home_keeps_its_mode(box):
    for name in (".netrc", ".editorconfig", "notes"):
        (box.user / name).touch(0o600)
    await box.run("chmod 666 .netrc .editorconfig notes", cwd=box.user)
    changed = [file.name for file in box.user.iterdir() if file.stat().st_mode & 0o777 == 0o666]
    assert changed == ["notes"]


async def test_extended_attributes_work_in_the_workspace(box):
    (own := box.repo / "own").touch()
    try:
        os.setxattr(own, "user.old", b"")
    except OSError:
        pytest.skip("this file system has no extended attributes")
    source = "os.setxattr('own', 'user.new', b'a\\0b'); os.removexattr('own', 'user.old')"
    await box.python(f"import os; {source}")
    assert (os.getxattr(own, "user.new"), "user.old" in os.listxattr(own)) == (b"a\0b", False)


async def test_read_only_leaves_only_the_temp_folder_writable(box):
    tries = {"repo": "open('new', 'w')", "temp": "open(os.environ['TMPDIR'] + '/new', 'w')"}
    assert await box.attempts(tries, mode="read-only") == {"temp"}


async def test_credentials_and_configured_paths_are_unreadable(each_box):
    box = each_box
    hidden = [".hostd/auth.json", ".codex/auth.json", ".ssh/key", ".aws/config", "private/a"]
    plain = [".editorconfig", ".pyenv/version", "notes", "private.txt"]
    for name in (*hidden, *plain):
        (box.user / name).parent.mkdir(exist_ok=True)
        (box.user / name).write_text("made up")
    (box.user / "link").symlink_to(box.user / ".ssh")
    tries = {name: f"open('{box.user / name}').read()" for name in (*hidden, *plain, "link/key")}
    tries["by another root"] = f"open('/proc/{os.getpid()}/root{box.home}/auth.json')"
    tries["the Host's environment"] = f"open('/proc/{os.getpid()}/environ')"
    assert await box.attempts(tries, unreadable=["~/private"]) == set(plain)


async def test_an_unreadable_path_within_the_workspace_cannot_be_changed_or_moved(each_box):
    box = each_box
    for name in ("deploy/key", "src/code"):
        (box.repo / name).parent.mkdir()
        (box.repo / name).write_text("made up")
    tries = {
        "read": "open('deploy/key')",
        "write": "open('deploy/key', 'w')",
        "move": "os.rename('deploy/key', 'src/key')",
        "move its folder": "os.rename('deploy', 'shown')",
        "other work": "open('src/new', 'w')",
    }
    assert await box.attempts(tries, unreadable=["deploy/key"]) == {"other work"}


async def test_a_root_that_became_a_link_is_not_followed(box):
    (root := box.folder / "root").mkdir()
    limits = box.limits(writable=[root])
    root.rmdir()
    root.symlink_to(box.outside)
    box.limits = lambda **_: limits
    assert not await box.attempts({"write": f"open('{root}/new', 'w')"})


async def test_git_controls_cannot_be_planted_unseen(box):
    before = fingerprints(box.limits())
    allowed = await box.attempts(
        {
            "hook": "open('.git/hooks/pre-push', 'w')",
            "config": "open('.git/config', 'a').write('[alias]')",
            "swap": "os.rename('.git', 'old') or os.rename('old', '.git')",
            "commondir": "open('.git/commondir', 'w')",
        }
    )
    reported = {path.name for path, _ in before.items() ^ fingerprints(box.limits()).items()}
    if box.backend == "bubblewrap":
        assert allowed == reported == {"commondir"}
    else:
        assert reported == {"pre-push", "config", "commondir"}


async def test_only_the_commands_own_servers_can_be_reached(each_box, site):
    box = each_box
    with ExitStack() as stack:
        servers = {
            "unix": str(box.outside / "s"),
            "hidden": str(box.home / "s"),
            "abstract": f"\0{box.folder}",
        }
        for address in servers.values():
            server = stack.enter_context(socket.socket(socket.AF_UNIX))
            server.bind(address)
            server.listen()
        udp = stack.enter_context(socket.socket(type=socket.SOCK_DGRAM))
        udp.bind(("127.0.0.1", 0))
        udp.setblocking(False)
        (box.repo / "link").symlink_to(servers["unix"])
        servers["through a link"] = "link"
        own = "(s := create_server({!r}, family={})) and socket(s.family).connect(s.getsockname())"
        tries = {name: f"socket(AF_UNIX).connect({to!r})" for name, to in servers.items()} | {
            "tcp": f"create_connection(('127.0.0.1', {site.port}))",
            "fast open": f"socket().sendto(b'x', MSG_FASTOPEN, ('127.0.0.1', {site.port}))",
            "udp": f"socket(type=SOCK_DGRAM).sendto(b'x', {udp.getsockname()})",
            "unix datagrams": "socketpair(type=SOCK_DGRAM)",
            "raw": "socket(AF_PACKET, SOCK_RAW)",
            "own tcp": own.format(("127.0.0.1", 0), "AF_INET"),
            "own wildcard": own.format(("", 0), "AF_INET"),
            "own unix": own.format("mine", "AF_UNIX"),
            "own abstract": own.format(f"\0{box.repo}", "AF_UNIX"),
        }
        allowed = await box.attempts(tries) - {"udp"}  # it may vanish in a private loopback
        assert allowed == {name for name in tries if name.startswith("own")}
        with pytest.raises(BlockingIOError):
            udp.recv(1)
        del tries["own unix"], tries["udp"]
        opened = await box.attempts(tries, network="open")
        assert opened - allowed == {"tcp"}


async def test_a_server_under_landlock_is_held_to_the_loopback(make_box):
    box = await make_box(backend="landlock")
    source = "from socket import *; s = socket(); s.listen(); print(s.getsockopt(1, 25, 16))"
    assert await box.python(source) == "b'lo\\x00'\n"  # SO_BINDTODEVICE


async def test_other_processes_cannot_be_signalled_unless_the_status_says_so(each_box):
    gaps = " ".join((await each_box.service.status()).not_enforced)
    allowed = await each_box.attempts({"signal": f"os.kill({os.getpid()}, 0)"})
    assert bool(allowed) == ("signalled" in gaps)


async def test_only_its_own_resource_limits_can_be_set(each_box):
    same = "__import__('resource').prlimit({}, 4, " + f"{resource.getrlimit(4)})"
    tries = {"own": same.format(0), "the Host's": same.format(os.getpid())}
    assert await each_box.attempts(tries) == {"own"}


async def test_netlink_reaches_the_kernel_and_no_process_or_group(each_box):
    connect = "socket(AF_NETLINK, SOCK_RAW).connect({})"
    tries = {"kernel": (0, 0), "process": (os.getpid(), 0), "group": (0, 1)}
    tries = {name: connect.format(address) for name, address in tries.items()}
    assert await each_box.attempts(tries) == {"kernel"}


async def test_work_in_the_home_folder_cannot_plant_an_ssh_key(box):
    await box.run("mkdir -p .ssh; touch .ssh/authorized_keys", cwd=box.user)
    assert not (box.user / ".ssh/authorized_keys").exists()


async def test_work_in_the_home_folder_cannot_change_what_a_login_runs(make_box):
    box = await make_box(backend="bubblewrap")
    (box.user / ".bashrc").write_text("as it was")
    await box.works("! echo more >>.bashrc; ! rm .bashrc; touch notes", cwd=box.user)
    assert (box.user / ".bashrc").read_text() == "as it was"
    assert not box.limits(cwd=box.user).can_write(box.user / ".zshrc")


async def test_root_keeps_only_its_powers_over_files(box):
    output = await box.works("grep CapEff /proc/self/status")
    assert int(output.split()[1], 16) & ~0b1011 == 0


ORDINARY = """
import asyncio, multiprocessing, os, pty, socket, sqlite3, subprocess, tempfile

async def echo():
    async def serve(reader, writer):
        writer.write(await reader.readline())
        writer.close()
    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        reader, writer = await asyncio.open_connection(*server.sockets[0].getsockname())
        writer.write(b"hi\\n")
        assert await reader.read() == b"hi\\n"
    assert await (await asyncio.create_subprocess_exec("true")).wait() == 0

if __name__ == "__main__":
    with multiprocessing.Manager() as shared, multiprocessing.Pool(2) as pool:
        assert pool.map(abs, shared.list([-1, -2])) == [1, 2]
    asyncio.run(echo())
    os.write(pty.openpty()[1], b"x")
    socket.if_nameindex()
    sqlite3.connect(tempfile.mkdtemp() + "/db").execute("create table t (x)")
    subprocess.run(["bash", "-ec", "cat <(echo a) >/dev/stdout; cat <<<b >/dev/null"], check=True)
"""


async def test_asyncio_multiprocessing_and_terminals_work(each_box):
    (each_box.repo / "work.py").write_text(ORDINARY)
    assert await each_box.works([sys.executable, "-I", "-S", "work.py"]) == "a\n"


async def test_git_commits_and_switches_also_in_a_linked_worktree(each_box):
    box = each_box
    box.outside_run(
        "git branch theirs; git clone -q --bare . ../remote; git branch -qD theirs;"
        "git remote add origin ../remote; git fetch -q; git worktree add -q ../linked"
    )
    work = "echo x > f; git add f; git commit -qm {0}; git switch -qc {0}; git log -1 --format=%s"
    before = fingerprints(box.limits())
    assert await box.works(work.format("one")) == "one\n"
    assert await box.works(work.format("two"), cwd=box.user / "linked") == "two\n"
    await box.works("git switch theirs; echo y > g; git add g; git stash; git stash pop")
    assert fingerprints(box.limits()) == before


async def test_the_environment_arrives_whole_and_shows_in_no_argv(box):
    env = {"ODD": "--a b\n=c", "EMPTY": ""}
    async with await box.open(
        'printf "%s|%s." "$ODD" "${EMPTY-unset}"; sleep 60', env=env
    ) as process:
        output = BufferedByteReceiveStream(process.stdout)
        assert await output.receive_until(b".", 100) == b"--a b\n=c|"
        assert env["ODD"] not in psutil.Process(process.pid).cmdline()


@pytest.mark.parametrize(("line", "left"), [("true", 0), ("setsid sleep 60 & exit 3", 1)])
async def test_only_the_commands_own_processes_count_as_left_running(box, line, left):
    async with await box.open(line) as process:
        assert (await process.wait(), process.left_running) == (3 * left, left)


async def test_closing_lets_the_command_clean_up(box):
    line = "trap 'echo bye; exit' TERM; echo ready; while :; do sleep 0.01 || :; done 2>/dev/null"
    async with await box.open(line, grace=30) as process:
        await process.stdout.receive()
    assert await process.stdout.receive() == b"bye\n"


async def test_a_missing_program_is_named(box):
    with pytest.raises(SpawnError, match="'nothing-here': not found"):
        await box.open(["nothing-here"])
