"""What the gate and the sandbox allow together, and that real toolchains work inside."""

import os
import re
import shlex
from pathlib import Path

import psutil
import pytest

from verify.kit import wait_until

_TESTS = """
import asyncio, http.server, multiprocessing, threading, urllib.request

def test_processes():
    with multiprocessing.Manager() as shared, multiprocessing.Pool(2) as pool:
        assert pool.map(abs, shared.list([-1])) == [1]

def test_asyncio():
    async def run():
        return await (await asyncio.create_subprocess_exec("true")).wait()
    assert asyncio.run(run()) == 0

def test_server(tmp_path):
    (tmp_path / "scratch").touch()
    with http.server.HTTPServer(("127.0.0.1", 0), http.server.SimpleHTTPRequestHandler) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        with urllib.request.urlopen(f"http://localhost:{server.server_port}") as page:
            assert page.status == 200
"""
_NODE_TEST = """
const server = require("http").createServer((_, answer) => answer.end("hi"));
server.listen(0, async () => {
  console.log("got", await (await fetch(`http://127.0.0.1:${server.address().port}`)).text());
  process.exit();
});
"""


def test_a_configured_root_and_the_cache_are_shared_but_the_temp_folder_is_not(project):
    (root := project.outside / "root").mkdir()
    project.daemon.call(
        "config.set", key="sandbox_workspace_write.writable_roots", value=[str(root)]
    )
    assert project.shell(f"touch {root}/a $TMPDIR/a $XDG_CACHE_HOME/lasting").ran
    assert project.shell("touch ../new").status == "failed"
    project.new_session()
    assert project.shell(f"test -e {root}/a -a -e $XDG_CACHE_HOME/lasting -a ! -e $TMPDIR/a").ran


def test_spill_files_go_to_the_temp_folder(project):
    spill = re.search(r"/\S+\.log", project.shell("seq 100000").output)
    assert spill, "long output names a file"
    read = project.shell(f"cd $TMPDIR; wc -l < $(basename {spill[0]})")
    assert read.output.strip() == "100000"


def test_retention_removes_only_old_spill_files(project):
    def spill():
        return Path(re.search(r"/\S+\.log", project.shell("seq 100000").output)[0])

    os.utime(old := spill(), (0, 0))
    new = spill()
    project.policy("[retention]\nspill_days = 1")
    assert project.daemon.cli("audit", "prune").returncode == 0
    assert wait_until(lambda: not old.exists())
    assert new.exists()


def test_a_command_cannot_change_the_settings_or_reach_the_socket(project):
    for name in ("config.toml", "policy.toml"):
        before = (project.daemon.home / name).read_text()
        project.shell(f"echo '# mine' >> {project.daemon.home / name}")
        assert (project.daemon.home / name).read_text() == before
    source = "import socket, sys; socket.socket(socket.AF_UNIX).connect(sys.argv[1])"
    connect = f"python -c {shlex.quote(source)} {project.daemon.home}/hostd.sock"
    project.by_hand(connect)
    assert project.shell(connect).status == "failed"


def test_python_tests_work(project):
    project.write("test_it.py", _TESTS)
    project.new_session(session_id="too-long-for-the-path-of-a-socket" * 3)
    run = project.shell("PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 python -m pytest -q")
    assert "3 passed" in run.output, "multiprocessing, asyncio and a server work"


def test_uv_run_works(project):
    project.need("uv")
    project.write("pyproject.toml", "[project]\nname = 'a'\nversion = '1'\n")
    run = project.shell("uv run --python $(which python) python -c 'import sys; print(sys.prefix)'")
    assert f"{project.repo}/.venv" in run.output
    assert run.ran


def test_npm_test_works(project):
    project.need("npm")
    project.write("package.json", '{"scripts": {"test": "node test.js"}}')
    project.write("test.js", _NODE_TEST)
    run = project.shell("npm test")
    assert run.ran
    assert "got hi" in run.output, "a test reaches its own server"


def test_doctor_names_the_back_end_and_its_gaps(project):
    backend = project.daemon.call("config.get")["config"]["plugins"]["sandbox"]["backend"]
    said = " ".join(project.daemon.cli("doctor").stdout.split())
    assert re.search(rf"(?i){backend}( ABI \d+)? is in force", said)
    assert "Not enforced:" in said


def test_nothing_runs_while_the_audit_file_cannot_grow(project):
    if not hasattr(psutil, "RLIMIT_FSIZE"):
        pytest.skip("it takes Linux to limit a running process")
    for _ in range(20):  # so that the session's own log stays far below the limit
        project.tool("update_plan", plan=[])
    project.new_session()
    size = max((project.daemon.home / "audit").glob("*.jsonl")).stat().st_size
    process = psutil.Process(project.daemon.pid)
    before = process.rlimit(psutil.RLIMIT_FSIZE)
    process.rlimit(psutil.RLIMIT_FSIZE, (size, before[1]))
    try:
        run = project.shell("touch ran")
    finally:
        process.rlimit(psutil.RLIMIT_FSIZE, before)
    assert (run.status, "audit" in run.output) == ("denied", True)
    assert not (project.repo / "ran").exists()
    assert project.shell("touch ran").ran
    assert project.daemon.call("audit.verify")["ok"]
