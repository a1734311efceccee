import json

import pytest

from hostd.build import VERSION
from hostd.cli.dispatch import COMMANDS, dispatch
from hostd.client import UsageError

ADDED_COMMAND = '''"""Count the plugins."""
from hostd.client import connect

def configure(parser):
    parser.add_subparsers(dest="action").add_parser("twice")

def run(args):
    with connect() as client:
        print(args.action, bool(client.list_plugins()["plugins"]))
    return 7
'''


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_has_help(name, capsys):
    with pytest.raises(SystemExit, match="0"):
        dispatch(["help", name])
    assert capsys.readouterr().out.startswith(f"usage: hostd {name}")


@pytest.mark.parametrize(
    ("argv", "advice"),
    [
        (["sesions"], "Did you mean `hostd sessions`"),
        (["e", "hi"], "Did you mean `hostd exec`"),
        (["fix the bug"], "hostd run TASK"),
        (["version"], "Did you mean `hostd --version`"),
        (["-m", "x", "run", "hi"], "after the command, as in `hostd run -m x hi`"),
        (["-C", ".", "resume", "--last"], "after the command"),
        (["audit", "prune", "--until", "2030-01-31"], "takes no --until"),
        (["audit", "summary", "--session", "a"], "takes no --session"),
        (["audit", "verify", "--format", "csv"], "takes no --format csv"),
        (["call", "host.info", "[1e999]"], "not JSON"),
        (["run", "-C", "/no/such/folder", "hi"], "is not a folder"),
        (["call", "host.info", "{a: 1}"], "not JSON"),
        (["call", "host.info", "[NaN]"], "not JSON"),
        (["call", "host.info", "3"], "object or array"),
    ],
)
def test_wrong_usage_names_the_way_out(argv, advice):
    with pytest.raises(UsageError, match=advice):
        dispatch(argv)


def test_what_needs_no_daemon_starts_none(fresh):
    assert fresh("--version").stdout == f"hostd {VERSION}\n"
    assert [fresh(name).returncode for name in ("run", "status", "stop")] == [2, 1, 0]
    assert not fresh.home.exists()


@pytest.mark.slow
def test_a_package_adds_a_command_and_a_broken_one_spoils_no_help(hostd, tmp_path):
    (tmp_path / "counting.py").write_text(ADDED_COMMAND)
    (package := tmp_path / "counting-1.dist-info").mkdir()
    (package / "METADATA").write_text("Name: counting\nVersion: 1\n")
    (package / "entry_points.txt").write_text("[hostd.commands]\ncount = counting\nbad = absent\n")
    hostd("call", "host.info")
    hostd.env["PYTHONPATH"] = str(tmp_path)
    done = hostd("count", "twice")
    assert (done.returncode, done.stdout) == (7, "twice True\n")
    listing = hostd("--help").stdout
    assert "Count the plugins" in listing
    assert "Cannot load absent" in listing


@pytest.mark.slow
def test_call_prints_the_result_or_the_error_with_its_kind(hostd):
    created = hostd("call", "session.create", "-", input='{"cwd": "/", "session_id": "by-call"}')
    assert json.loads(created.stdout)["session_id"] == "by-call"
    missing = hostd("call", "session.get", '{"session_id": "absent"}')
    assert (missing.returncode, missing.stdout) == (1, "")
    assert "[not_found]" in missing.stderr


def test_rpc_still_answers_after_its_input_ends(hostd):
    requests = [{"jsonrpc": "2.0", "id": number, "method": "host.info"} for number in range(500)]
    done = hostd("rpc", input="".join(f"{json.dumps(request)}\n" for request in requests))
    assert done.returncode == 0
    assert sorted(json.loads(line)["id"] for line in done.stdout.splitlines()) == list(range(500))


def test_sessions_are_listed_and_resumed_by_a_part_of_their_id(hostd, model):
    model.default = lambda request: f"Re: {request.last_user}"
    hostd("run", "--session", "twin-one", "a title\x1b[2J")
    hostd("run", "--session", "twin-two", "another")
    header, newer, older = hostd("sessions", "list", "--here").stdout.splitlines()
    assert header.split() == ["ID", "UPDATED", "FOLDER", "TITLE"]
    assert newer.startswith("twin-two  just now")
    assert "a title" in older
    assert "\x1b" not in older
    assert "Several sessions" in hostd("resume", "twin").stderr
    assert hostd("resume", "twin-o", "-m", "other", "more").stdout == "Re: more\n"
    assert hostd("resume", "--last", input="one\n\ntwo\n").stdout == "Re: one\nRe: two\n"
    assert "a title" in model.requests[-1].text
