"""Starting, stopping, upgrading and killing the daemon."""

import json
import os
import pwd
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from hostd.testing.scripted import Call, Hold

# Every process of the tree holds the FIFO open, so it ends when the last of them has.
TREE = (
    "echo ran >> runs; exec 3>alive; sleep 300 & setsid sleep 300 & (env -i sleep 300 &) ; "
    "echo up >&3; sleep 300"
)


def daemon_pid(hostd):
    with hostd.client() as client:
        return client.info()["pid"]


def is_gone(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    return True


def with_startup_code(hostd, folder, code):
    """Have every daemon that these commands start run `code` first."""
    (folder / "sitecustomize.py").write_text(
        f"import sys\nif sys.orig_argv[1:4] == ['-P', '-m', 'hostd.daemon']:\n    {code}\n"
    )
    (defaults := folder / "defaults.toml").write_text('env_vars = ["PYTHONPATH"]')
    hostd.env |= {"PYTHONPATH": str(folder), "HOSTD_SYSTEM_CONFIG": str(defaults)}


@pytest.mark.slow
def test_ten_commands_at_once_start_one_interpreter_even_in_a_long_home(fresh, tmp_path):
    fresh.home = tmp_path / ("long" * 40)
    fresh.env["HOSTD_HOME"] = str(fresh.home)
    starts = tmp_path / "starts"
    with_startup_code(fresh, tmp_path, f"open({str(starts)!r}, 'a').write('.')")
    commands = [fresh.start("call", "host.info") for _ in range(10)]
    [pid] = {json.loads(command.communicate()[0])["pid"] for command in commands}
    assert starts.read_text() == "."
    assert f"running as process {pid}" in fresh("status").stdout
    assert fresh("stop").stdout == "Stopped.\n"
    assert fresh("status", "--json").stdout == '{"running": false}\n'


def test_a_daemon_that_cannot_start_is_quoted(fresh, tmp_path):
    with_startup_code(fresh, tmp_path, "sys.exit('no such luck')")
    done = fresh("sessions")
    assert done.returncode == 1
    assert "The daemon did not start: SystemExit: no such luck" in done.stderr


def test_a_home_that_cannot_be_made_is_named(fresh):
    done = fresh("sessions", env={"HOSTD_HOME": "/dev/null/home"})
    assert done.returncode == 1
    assert "Set HOSTD_HOME" in done.stderr


@pytest.mark.slow
def test_a_daemon_of_another_build_is_replaced_once_it_is_idle(fresh, model, tmp_path):
    fresh.use(model)
    model.script(hold := Hold(then="done"))
    with_startup_code(fresh, tmp_path, "import hostd.build; hostd.build.build_id = lambda: 'old'")
    fresh.program = [sys.executable, "-c", "import hostd; hostd.SyncClient().close()"]
    fresh()
    fresh.program = [sys.executable, "-m", "hostd"]
    del fresh.env["PYTHONPATH"]
    with fresh.client() as client:
        session_id = client.create_session(fresh.folder)["session_id"]
        turn = client.send("turn.run", {"session_id": session_id, "input": "go"})
        hold.started.wait()
        while_busy = fresh("call", "host.info")
        hold.release()
        while not turn.done:
            client.receive()
    assert json.loads(while_busy.stdout)["build"] == "old"
    assert "hostd restart" in while_busy.stderr
    assert json.loads(fresh("call", "host.info").stdout)["build"] != "old"


@pytest.mark.slow
def test_a_served_daemon_stays_the_same_process_unless_it_is_restarted_now(fresh):
    served = fresh.start("serve")
    assert served.stderr.readline()
    assert fresh("restart").stdout == f"Running as process {served.pid}.\n"
    restarted = fresh("restart", "--now")
    assert served.wait() == 0
    assert restarted.stdout == f"Running as process {daemon_pid(fresh)}.\n"


def test_a_private_host_is_gone_with_its_command(fresh, model, tmp_path):
    fresh.use(model)
    model.script("Alone.")
    pid = tmp_path / "pid"
    with_startup_code(
        fresh, tmp_path, f"import os; open({str(pid)!r}, 'w').write(str(os.getpid()))"
    )
    done = fresh("run", "--no-daemon", "hi")
    assert (done.returncode, done.stdout) == (0, "Alone.\n")
    assert is_gone(int(pid.read_text()))
    assert not (fresh.home / "hostd.sock").exists()


@pytest.fixture(params=["this user", "an ordinary user"])
def anyone(request, fresh, model):
    if request.param == "this user":
        fresh.use(model)
        yield fresh
        return
    if os.getuid() != 0:
        pytest.skip("this user is an ordinary one")
    nobody = pwd.getpwnam("nobody")
    fresh.identity = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
    fresh.env["PYTHONPATH"] = os.pathsep.join(
        p for p in sys.path if not p.startswith(sys.base_prefix)
    )
    fresh.program[0] = python_for(fresh.identity, fresh.env)
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:  # TMPDIR may be closed to others
        fresh.folder, fresh.home = Path(folder), Path(folder, "home")
        fresh.env |= {"HOME": folder, "HOSTD_HOME": str(fresh.home)}
        fresh.use(model)
        for path in (fresh.folder, fresh.home):
            os.chown(path, nobody.pw_uid, nobody.pw_gid)
        yield fresh
        fresh("stop")


def python_for(identity, env):
    """Root's own interpreter is often in a folder that nobody else may enter."""
    system = shutil.which("python{}.{}".format(*sys.version_info), path=os.defpath)
    for python in filter(None, [sys.executable, system]):
        with suppress(PermissionError):
            probe = [python, "-c", "import hostd, anyio"]
            if subprocess.call(probe, env=env, cwd="/", **identity) == 0:
                return python
    pytest.skip("no ordinary user can run this installation")


@pytest.mark.slow
def test_a_killed_host_leaves_no_process_and_its_session_resumes(anyone, model):
    os.mkfifo(alive := anyone.folder / "alive")
    alive.chmod(0o666)
    model.script(Call("shell", {"command": TREE}), "I do not know how that ended.")
    started = anyone("call", "host.info")
    assert started.returncode == 0, started.stderr
    pid = json.loads(started.stdout)["pid"]
    command = anyone.start("run", "--session", "killed", "go")
    command.stdin.close()
    with alive.open() as tree:
        assert tree.readline() == "up\n"
        descendants = psutil.Process(pid).children(recursive=True)
        os.kill(pid, signal.SIGKILL)
        assert tree.read() == ""
    assert len(descendants) >= 5
    assert command.wait() == 1
    assert "stopped or was killed" in command.stderr.read()
    assert (anyone.home / "hostd.sock").exists()

    resumed = anyone("resume", "killed", "what happened?")
    assert (resumed.returncode, resumed.stdout) == (0, "I do not know how that ended.\n")
    assert "outcome unknown" in model.requests[1].tool_results[0].lower()
    assert [request.refusal for request in model.requests] == [None, None]
    assert (anyone.folder / "runs").read_text() == "ran\n"
    assert all(is_gone(process.pid) for process in descendants)
