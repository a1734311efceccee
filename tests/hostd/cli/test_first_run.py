"""`hostd login`, `doctor` and `completion`."""

import json
import subprocess
import sys

import pytest

from hostd.cli.dispatch import dispatch
from hostd.testing.scripted import Fail

KEY = "sk-test-0123456789abcdef"


def checks(done):
    return {check["name"]: check for check in json.loads(done.stdout)["checks"]}


@pytest.mark.slow
def test_doctor_names_the_missing_key_login_stores_it_unseen_and_doctor_tries_it(hostd, model):
    with (hostd.home / "config.toml").open("a") as config:
        config.write('env_key = "SCRIPTED_KEY"\nbase_ulr = ""\n')
    missing = hostd("doctor", "--json")
    assert missing.returncode == 1
    assert "hostd login" in checks(missing)["model"]["fix"]
    assert "Did you mean base_url" in checks(missing)["settings"]["detail"]

    terminal = hostd.at_terminal("hostd login")
    terminal.shows("SCRIPTED_KEY (not shown):")
    terminal.enter(f" {KEY} ")
    assert terminal.finish() == 0
    assert KEY not in terminal.received
    assert (hostd.home / "auth.json").stat().st_mode & 0o777 == 0o600

    model.script("OK", Fail(401, "revoked"))
    assert "ok       model: m (scripted) answered" in hostd("doctor").stdout
    assert "error    model" in hostd("doctor", env={"SCRIPTED_KEY": "exported"}).stdout
    assert [r.headers["authorization"] for r in model.requests] == [
        f"Bearer {KEY}",
        "Bearer exported",
    ]
    assert hostd("login", "--remove").returncode == 0
    assert KEY not in (hostd.home / "auth.json").read_text()


@pytest.mark.slow
def test_login_takes_a_piped_key_but_repeats_none_given_as_an_argument(hostd):
    assert hostd("login", "MY_TOKEN", input=f"\ufeff{KEY}\r\n").returncode == 0
    assert hostd("login", "MY_TOKEN", input="two\nlines").returncode == 2
    assert json.loads((hostd.home / "auth.json").read_text())["MY_TOKEN"] == KEY
    mistaken = hostd("login", KEY)
    assert mistaken.returncode == 2
    assert KEY not in mistaken.stderr
    assert "Removed" in hostd("login", "MY_TOKEN", "--remove").stdout
    assert "Removed" not in hostd("login", "MY_TOKEN", "--remove").stdout


def test_doctor_explains_a_daemon_that_cannot_start(fresh):
    fresh.home.mkdir()
    (fresh.home / "config.toml").write_text("model = \n")
    done = fresh("doctor")
    assert done.returncode == 1
    assert "config.toml" in done.stdout
    assert "line 1" in done.stdout
    assert "cannot start" not in done.stdout
    assert "line 1" in fresh("run", "--no-daemon", "hi").stderr


def test_doctor_counts_a_broken_policy_as_an_error_in_that_file(hostd, model):
    model.script("OK")
    policy = hostd.home / "policy.toml"
    policy.write_text("[[rules]")
    done = hostd("doctor", "--json")
    policy.unlink()
    [found] = (check for check in checks(done).values() if "policy.toml" in check["detail"])
    assert (done.returncode, found["status"]) == (1, "error")
    assert "config.toml" not in str(found)


@pytest.mark.slow
@pytest.mark.parametrize("text", ["[[rules]", 'allowed.providers = ["other"]'])
def test_doctor_does_not_blame_the_model_for_the_administrators_policy(
    fresh, model, tmp_path, text
):
    (policy := tmp_path / "system.toml").write_text(text)
    fresh.env["HOSTD_SYSTEM_POLICY"] = str(policy)
    fresh.use(model)
    found = checks(fresh("doctor", "--json"))["model"]
    assert (str(policy) in found["detail"], "policy" in found["fix"]) == (True, True)


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("doc", ["doctor"]),
        ("--sa", ["--sandbox"]),
        ("run -m x --approval un", ["untrusted"]),
        ("run --json hel", []),
        ("sessions --here e", ["export"]),
        ("sessions delete --y", ["--yes"]),
        ("import ", ["codex", "claude"]),
        ("resume ", []),
        ("nonsense ", []),
    ],
)
def test_completion_follows_the_parsers(line, offered, capsys):
    dispatch(["completion", "bash", "--words", "hostd", *line.split(" ")])
    assert capsys.readouterr().out.split() == offered


def test_bash_completes_a_sessions_id(hostd):
    hostd("call", "session.create", '{"cwd": "/", "session_id": "tabbed"}')
    script = f"""hostd() {{ "{sys.executable}" -m hostd "$@"; }}
        eval "$(hostd completion bash)"
        COMP_WORDS=(hostd resume tab); COMP_CWORD=2; _hostd; echo "${{COMPREPLY[@]}}" """
    assert subprocess.check_output(["bash", "-c", script], env=hostd.env) == b"tabbed\n"
