"""The Host's own trouble shows, fails no work, and passes as soon as its cause does."""

import errno
import json
import resource
import shutil
import sys
from pathlib import Path

import pytest

from hostd.testing import ScratchHost
from verify.kit import Daemon, wait_until


async def problems(host):
    return {check["name"]: check["status"] for check in (await host.call("host.health"))["checks"]}


async def test_a_damaged_database_shows_until_it_is_moved_and_is_left_alone(host):
    assert await problems(host) == {}
    (file := host.home / "data/checkpoints/data.sqlite").parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(b"garbage" * 1_000)
    assert await problems(host) == {"checkpoints": "error"}
    assert file.read_bytes() == b"garbage" * 1_000
    file.rename(file.with_suffix(".old"))
    assert await problems(host) == {}


async def test_parts_that_are_off_or_failed_show(tmp_path, model):
    config = 'sandbox_mode = "danger-full-access"\n[plugins.skills]\nenabled = false\n'
    config += '[plugins.memory]\nno_such_key = 1\n[mcp_servers.x]\nargs = ["no command"]'
    async with ScratchHost(tmp_path, model, config) as host:
        assert await problems(host) == {
            "memory": "error",
            "MCP server x": "error",
            "sandbox": "warning",
            "skills": "warning",
        }


async def test_files_that_could_not_be_opened_are_read_again_without_an_edit(host, monkeypatch):
    (host.home / "agents").mkdir(exist_ok=True)
    (host.home / "agents/a.toml").write_text("")
    (host.home / "policy.toml").write_text("rules = []")
    config = host.home / "config.toml"
    config.write_text(f'model_reasoning_effort = "low"\n{config.read_text()}')

    def refuse(*_, **__):
        raise OSError(errno.EMFILE, "Too many open files")

    with monkeypatch.context() as short:
        short.setattr(Path, "open", refuse)
        assert (await problems(host)).keys() == {"settings", "policy", "agent a"}
    assert await problems(host) == {}
    assert (await host.call("config.get", key="model_reasoning_effort"))["value"] == "low"


@pytest.mark.slow
def test_a_removed_socket_and_lock_come_back_and_status_and_doctor_name_damage():
    with Daemon() as daemon:
        for names in (["hostd.sock"], ["hostd.sock", "hostd.lock"]):
            for name in names:
                (daemon.home / name).unlink()
            assert wait_until((daemon.home / "hostd.sock").exists)
        assert daemon.cli("serve").returncode == 1
        (file := daemon.home / "data/checkpoints/data.sqlite").parent.mkdir(exist_ok=True)
        file.write_bytes(b"garbage" * 1_000)
        assert str(file) in daemon.cli("status").stdout
        checks = json.loads(daemon.cli("doctor", "--json").stdout)["checks"]
        assert [check["status"] for check in checks if str(file) in check["detail"]] == ["error"]


@pytest.mark.slow
def test_a_daemon_whose_home_was_replaced_stops_and_leaves_the_new_socket():
    with Daemon() as daemon:
        shutil.move(daemon.home, daemon.folder / "old")
        daemon.home.mkdir()
        (daemon.home / "hostd.sock").write_text("another daemon's")
        assert daemon._process.wait(60) == 0
        assert (daemon.home / "hostd.sock").read_text() == "another daemon's"


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit")
@pytest.mark.parametrize("limit", [resource.RLIMIT_NOFILE, resource.RLIMIT_FSIZE])
def test_a_queue_waits_out_a_shortage_says_why_and_fails_no_job(limit):
    with Daemon() as daemon:
        daemon.model.default = "Done."
        daemon.call("jobs.submit", jobs=[{"task": "Go.", "cwd": str(daemon.workspace)}] * 60)
        assert wait_until(lambda: daemon.call("jobs.list", status="completed")["jobs"])
        plenty = resource.prlimit(daemon.pid, limit)
        resource.prlimit(daemon.pid, limit, (3, plenty[1]))
        assert wait_until(lambda: daemon.call("jobs.list")["waiting"])
        assert {"host", "jobs"} <= {each["name"] for each in daemon.call("host.health")["checks"]}
        resource.prlimit(daemon.pid, limit, plenty)
        assert wait_until(
            lambda: all(job["finished"] for job in daemon.call("jobs.list")["jobs"]), 90
        )
        jobs = daemon.call("jobs.list")["jobs"]
        assert {(job["status"], job["error"]) for job in jobs} == {("completed", None)}
        assert daemon.call("host.health")["checks"] == []
        assert daemon.call("audit.verify")["ok"]
