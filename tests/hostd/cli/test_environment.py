"""A daemon serves every shell alike, and outlives their temp folders and working folders."""

import json
import os
import shutil
import signal
import sys
from pathlib import Path

import pytest

from hostd.client import Disconnected, RpcError, stop_daemon
from hostd.environment import daemon_environment, session_environment
from hostd.gate.limits import _MOVED_CREDENTIALS
from hostd.home import Home
from hostd.models.routes import KNOWN
from hostd.testing import Call

pytestmark = pytest.mark.slow

DUMP = Call("shell", {"command": "env > seen; umask > umask; rm $(mktemp)"})
PLUGIN = """
from runtime_bridge import hookimpl

@hookimpl
async def hostd_setup(bridge):
    value = (await bridge.require("credentials")).get("LATE_FOR_PLUGIN")
    bridge.add_method("late.value", lambda: {"value": value})
"""


def seen(folder):
    return dict(line.partition("=")[::2] for line in (folder / "seen").read_text().splitlines())


def configure(hostd, top="", tables=""):
    file = hostd.home / "config.toml"
    file.write_text(f"{top}\n{file.read_text()}\n{tables}\n")


def run_without_environment(hostd, model):
    """As Studio and a schedule do."""
    model.script(DUMP, "done")
    with hostd.client() as client:
        session = client.create_session(hostd.folder)["session_id"]
        assert client.run_turn(session, "go")["status"] == "completed"
    return seen(hostd.folder)


def submit(hostd, *flags, **env):
    done = hostd("jobs", "submit", "-", "--json", *flags, input='{"task": "go"}', env=env)
    return json.loads(done.stdout)


@pytest.fixture
def home(tmp_path):
    home = Home(tmp_path / "home")
    home.create()
    return home


def test_the_daemon_keeps_what_describes_the_user_and_what_the_configuration_names(
    home, monkeypatch
):
    home.config.write_text(
        '\ufeffenv_vars = ["JAVA_HOME"]\nmodel_providers.p.env_key = "P_KEY"\n'
        'mcp_servers.s = {args = ["--x=${env:IN_ARG:-d}"], env_vars = ["PASSED"]}\n'
        'harnesses.h.env.A = "${FOR_HARNESS}"\nprofiles.work.plugins.x.token = "FOR_PLUGIN"\n'
    )
    Path(os.environ["HOSTD_SYSTEM_CONFIG"]).write_text('plugins.jobs.api_key_env = "COMPANY"')
    keys = {known.env_key for known in KNOWN.values() if known.env_key}
    shared = {"JAVA_HOME", "P_KEY", "LC_TIME", "https_proxy", "SSL_CERT_DIR", "HOSTD_LOG", *keys}
    private = {"IN_ARG", "PASSED", "FOR_HARNESS", "FOR_PLUGIN", "COMPANY", *_MOVED_CREDENTIALS}
    dropped = {"DATABASE_URL", "STRIPE_API_KEY", "VIRTUAL_ENV", "PYTHONPATH", "TMPDIR", "GIT_DIR"}
    for name in shared | private | dropped:
        monkeypatch.setenv(name, "/x")
    kept = daemon_environment(home)
    assert kept.keys() >= shared | private
    assert not kept.keys() & dropped
    config = {"env_vars": ["JAVA_HOME"], "model_providers": {"p": {"env_key": "P_KEY"}}}
    passed = session_environment(kept, config).keys() & (shared | private)
    assert passed == shared | {"CODEX_HOME", "XDG_RUNTIME_DIR"}


def test_the_daemons_path_has_no_folder_of_a_project(home, tmp_path, monkeypatch):
    for folder in ("repo/.git", "venv/bin", "envs/ml/conda-meta", "envs/ml/bin"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "venv/pyvenv.cfg").touch()
    theirs = ("repo/bin", "venv/bin", "envs/ml/bin", "web/node_modules/.bin")
    kept = [str(tmp_path / "tools"), str(Path(sys.prefix, "bin")), "/usr/bin"]
    monkeypatch.setenv("PATH", ":".join([*(str(tmp_path / f) for f in theirs), ".", "", *kept]))
    monkeypatch.setenv("SSL_CERT_FILE", "ca.pem")
    monkeypatch.chdir(tmp_path / "repo")
    env = daemon_environment(home)
    assert env["PATH"].split(":") == kept
    assert env["SSL_CERT_FILE"] == str(tmp_path / "repo/ca.pem")


def test_an_empty_git_folder_above_takes_nothing_from_the_path(home, tmp_path, monkeypatch):
    for folder in ("shared/.git", "shared/notes"):
        (tmp_path / folder).mkdir(parents=True)
    monkeypatch.setenv("PATH", tools := str(tmp_path / "shared/tools"))
    monkeypatch.chdir(tmp_path / "shared/notes")
    assert daemon_environment(home)["PATH"] == tools


def test_no_session_or_job_gets_anything_of_the_shell_that_started_the_daemon(
    fresh, model, tmp_path
):
    def odd_shell():
        os.umask(0)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])

    fresh.use(model)
    configure(fresh, tables='[harnesses.h]\ncommand = "h ${NAMED}"')
    (temp := tmp_path / "temp").mkdir()
    starter = {"DATABASE_URL": "a", "ONLY_A": "a", "NAMED": "a", "TMPDIR": str(temp)}
    assert fresh("restart", env=starter, preexec_fn=odd_shell).returncode == 0
    shutil.rmtree(temp)
    assert not run_without_environment(fresh, model).keys() & starter.keys()
    assert (fresh.folder / "umask").read_text() == "0022\n"

    model.script(DUMP, "done")
    job = submit(fresh, "--wait", DATABASE_URL="b")
    assert (job["status"], job["environment"]) == ("completed", "submitter")
    assert {name: seen(fresh.folder).get(name) for name in starter} == dict.fromkeys(starter) | {
        "DATABASE_URL": "b"
    }
    with fresh.client() as client:
        os.kill(client.info()["pid"], signal.SIGTERM)
        with pytest.raises(Disconnected):
            client.receive(30), client.receive(30)


@pytest.mark.slow
def test_a_queued_jobs_variables_outlast_a_reload_and_only_plain_ones_a_stop(fresh, model):
    secret = "made-up-secret-of-the-submitter"
    fresh.use(model)
    configure(fresh, tables="[plugins.jobs]\nconcurrency = 0")

    def release_and_wait(job_id):
        with fresh.client() as client:
            client.call("config.set", {"key": "plugins.jobs.concurrency", "value": 1})
            job = {}
            while not job.get("finished"):
                job = json.loads(fresh("jobs", "show", job_id, "--json").stdout or "{}")
            client.call("config.set", {"key": "plugins.jobs.concurrency", "value": 0})
            client.call("plugin.reload", {"name": "jobs"})
        return job

    model.script(Call("background_start", {"command": "sleep 99"}), DUMP, "done", DUMP, "done")
    job = release_and_wait(submit(fresh, MY_TOKEN=secret)["job_ids"][0])
    assert seen(fresh.folder)["MY_TOKEN"] == secret
    assert "MY_TOKEN" in job["diff"]
    assert secret not in json.dumps(job)
    (fresh.folder / "seen").unlink()

    plain = {"PATH": f"/own/bin:{os.defpath}", "VIRTUAL_ENV": "/own", "HOSTD_UMASK": "077"}
    queued = submit(fresh, MY_TOKEN=secret, LC_TOKEN=secret, **plain)["job_ids"][0]
    fresh("restart", "--now")
    assert release_and_wait(queued)["environment"] == "host"
    assert "MY_TOKEN" not in (variables := seen(fresh.folder))
    assert ("/own/bin" in variables["PATH"], variables.get("VIRTUAL_ENV")) == (True, "/own")
    assert ("HOME" in variables, (fresh.folder / "umask").read_text()) == (True, "0077\n")
    stop_daemon(fresh.home)
    stored = (file for file in fresh.home.rglob("*") if file.is_file())
    assert not [file for file in stored if secret.encode() in file.read_bytes()]


@pytest.mark.slow
def test_variables_that_are_named_after_the_start_come_from_the_next_command(
    fresh, model, tmp_path
):
    fresh.use(model)
    fresh("restart", env={"LATE_FOR_ALL": "a", "LATE_FOR_PLUGIN": "a"})
    (tmp_path / "late.py").write_text(PLUGIN)
    table = f'[plugins.late]\npath = "{tmp_path}/late.py"\ntoken_env = "LATE_FOR_PLUGIN"'
    configure(fresh, 'env_vars = ["LATE_FOR_ALL"]', table)
    shell = dict.fromkeys(("LATE_FOR_ALL", "LATE_FOR_PLUGIN", "LATE_FOR_SERVER", "UNNAMED"), "b")
    fresh("sessions", env=shell)
    server = f'echo "$GOT" > {tmp_path}/server'
    fresh("mcp", "add", "s", "--env", "GOT=${LATE_FOR_SERVER}", "--", "sh", "-c", server, env=shell)
    assert (tmp_path / "server").read_text() == "b\n"
    assert json.loads(fresh("call", "late.value").stdout) == {"value": "b"}
    assert run_without_environment(fresh, model).keys() & shell.keys() == {"LATE_FOR_ALL"}


def test_serve_keeps_everything_and_survives_the_loss_of_any_temp_folder(fresh, model, tmp_path):
    fresh.use(model)
    (temp := tmp_path / "a" / "temp").mkdir(parents=True)
    daemon = fresh.start("serve", env={"DATABASE_URL": "a", "TMPDIR": str(temp)})
    assert any("serving" in line for line in daemon.stderr)
    for _ in range(2):
        assert run_without_environment(fresh, model)["DATABASE_URL"] == "a"
        shutil.rmtree(temp.parent)
    model.script(DUMP, "done")
    done = fresh("run", "--json", "go", env={"TMPDIR": str(tmp_path / "gone")})
    events = map(json.loads, done.stdout.splitlines())
    assert [e["status"] for e in events if e["type"] == "tool.finished"] == ["completed"]
    assert "TMPDIR" not in seen(fresh.folder)


@pytest.fixture
def renamed(hostd, model, tmp_path):
    """A session whose folder is now `hostd.folder`."""
    model.script("first")
    hostd("run", "--session", tmp_path.name, "go")
    hostd.folder = hostd.folder.rename(tmp_path / "renamed")
    return tmp_path.name


@pytest.mark.parametrize("command", [("resume",), ("run", "--session")])
def test_a_session_whose_folder_is_gone_names_the_way_out(hostd, model, renamed, command):
    refused = hostd(*command, renamed, "go on")
    assert refused.returncode == 1
    assert f"hostd resume {renamed} -C DIR" in refused.stderr
    model.script(DUMP, "moved", "stayed")
    assert hostd(*command, renamed, "-C", ".", "go on").stdout == "moved\n"
    assert seen(hostd.folder)["PWD"] == str(hostd.folder)
    assert hostd("resume", "--last", "more").stdout == "stayed\n"


def test_rpc_and_fork_tell_of_a_folder_that_is_gone(hostd, renamed):
    with hostd.client() as client:
        with pytest.raises(RpcError) as refusal:
            client.run_turn(renamed, "go on")
        assert refusal.value.data["missing_folder"] == client.get_session(renamed)["cwd"]
        assert "-C DIR" in hostd("fork", renamed).stderr
        copy = client.get_session(hostd("fork", renamed, "-C", ".").stdout.strip())
        assert (copy["cwd"], copy["cwd_exists"]) == (str(hostd.folder), True)
        assert not client.get_session(renamed)["cwd_exists"]


def test_the_chat_moves_a_session(hostd, model, renamed):
    chat = hostd.chat(f"resume {renamed}")
    chat.enter("go on")
    chat.shows("/cd DIR")
    chat.send("\x15")
    chat.enter("/cd ../renamed")
    chat.shows("From the next turn on")
    model.script(DUMP, "moved over")
    chat.enter("go on")
    chat.shows("moved over")
    assert seen(hostd.folder)["PWD"] == str(hostd.folder)


def test_a_folder_that_is_renamed_during_a_turn_is_not_made_again(hostd, model):
    patch = "*** Begin Patch\n*** Add File: new\n+x\n*** End Patch"
    move = Call("shell", {"command": 'mv "$PWD" "$PWD.moved"'})
    model.script(move, Call("apply_patch", {"input": patch}), DUMP, "done")
    events = map(json.loads, hostd("run", "--json", "go").stdout.splitlines())
    _, *later = (event for event in events if event["type"] == "tool.finished")
    assert ["renamed or deleted" in event["output"] for event in later] == [True, True]
    assert not hostd.folder.exists()


def test_resume_last_with_a_folder_moves_no_other_session_there(hostd, model, tmp_path):
    (other := tmp_path / "other").mkdir()
    model.script("there", "here", "again")
    hostd("run", "-C", other, "--session", "begun-there", "go")
    hostd("run", "go")
    assert "Resuming begun-there" in hostd("resume", "--last", "-C", other, "go on").stderr


@pytest.mark.parametrize("command", ["jobs submit -", "jobs schedule n @daily go", "mcp serve"])
def test_a_command_in_a_deleted_folder_says_so(hostd, command):
    hostd.program = ["sh", "-c", 'rmdir "$PWD" && exec "$@"', "sh", *hostd.program]
    done = hostd(*command.split(), input='{"task": "go"}')
    assert (done.returncode, "current folder" in done.stderr) == (2, True)


def test_a_job_whose_folder_is_gone_is_retried_in_another(hostd, model):
    with hostd.client() as client:
        spec = {"task": "go", "cwd": str(hostd.folder / "gone")}
        [job_id] = client.call("jobs.submit", {"jobs": [spec]})["job_ids"]

    def ended(job_id):
        while not (job := json.loads(hostd("jobs", "show", job_id, "--json").stdout))["finished"]:
            pass
        return job

    assert f"hostd jobs retry {job_id} -C DIR" in ended(job_id)["error"]
    model.script(DUMP, "done")
    retry = hostd("jobs", "retry", job_id, "-C", ".", env={"DATABASE_URL": "c"}).stdout.strip()
    assert ended(retry)["status"] == "completed"
    assert seen(hostd.folder)["DATABASE_URL"] == "c"


@pytest.mark.parametrize("inherit", ["all", "none"])
def test_a_shell_with_a_strict_umask_gets_private_files_and_the_next_shell_does_not(
    fresh, model, inherit
):
    def modes_of_files_made(name, umask):
        patch = f"*** Begin Patch\n*** Add File: {name}/patched\n+text\n*** End Patch"
        model.script(
            Call("apply_patch", {"input": patch}),
            Call("shell", {"command": f": > {name}/written"}),
            "done",
        )
        assert fresh("run", "Go.", preexec_fn=lambda: os.umask(umask)).returncode == 0
        paths = (fresh.folder / name / each for each in (".", "patched", "written"))
        return [path.stat().st_mode & 0o777 for path in paths]

    fresh.use(model)
    configure(
        fresh, 'model_edit_style = "patch"', f'[shell_environment_policy]\ninherit="{inherit}"'
    )
    assert modes_of_files_made("first", 0o022) == [0o755, 0o644, 0o644]
    assert modes_of_files_made("strict", 0o077) == [0o700, 0o600, 0o600]
    assert modes_of_files_made("last", 0o022) == [0o755, 0o644, 0o644]
