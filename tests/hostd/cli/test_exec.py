"""`hostd exec`, `hostd review` and piped commands, as a script uses them."""

import json
import subprocess

import pytest

from hostd.testing.scripted import Call

pytestmark = pytest.mark.slow

FINDING = {"path": "a.py", "line": 1, "end_line": 1, "priority": 0, "title": "Bad", "body": "Why."}
REVIEW = {"findings": [FINDING], "summary": "One."}


@pytest.fixture(autouse=True)
def _in_a_repository(hostd):
    subprocess.run(["git", "init", "-q"], cwd=hostd.folder, check=True)


def settings_of(hostd, result):
    with hostd.client() as client:
        session = client.get_session(json.loads(result.stdout.partition("\n")[0])["thread_id"])
    return session["sandbox_mode"], session["approval_policy"]


def test_exec_is_read_only_unless_a_sandbox_is_named_and_never_loosens_approvals(hostd, model):
    model.default = lambda _: "Done."
    assert settings_of(hostd, hostd("exec", "--json", "go")) == ("danger-full-access", "never")
    config = hostd.home / "config.toml"
    config.write_text(config.read_text().replace('sandbox_mode = "danger-full-access"', ""))
    for options, expected in (
        (("--full-auto",), ("workspace-write", "never")),
        (("-c", "approval_policy=untrusted"), ("read-only", "untrusted")),
    ):
        assert settings_of(hostd, hostd("exec", "--json", *options, "go")) == expected


def test_exec_may_write_in_a_project_that_codex_trusts(hostd, model, tmp_path):
    model.default = lambda _: "Done."
    config = hostd.home / "config.toml"
    config.write_text(config.read_text().replace('sandbox_mode = "danger-full-access"', ""))
    (source := tmp_path / "codex").mkdir()
    (source / "config.toml").write_text(f'projects."{hostd.folder}".trust_level = "trusted"')
    hostd("import", "codex", "--from", str(source))
    (hostd.folder / "inner/.git").mkdir(parents=True)
    (hostd.folder / "src").mkdir()
    for folder, mode in (("src", "workspace-write"), ("inner", "read-only")):
        assert settings_of(hostd, hostd("exec", "--json", "-C", folder, "go"))[0] == mode


def test_exec_prints_the_events_of_codex_and_resumes(hostd, model):
    model.script(Call("shell", {"command": "echo hi; exit 3"}), "First.", "Second.", "Third.")
    lines = [json.loads(line) for line in hostd("exec", "--json", "one").stdout.splitlines()]
    assert [line["type"] for line in lines] == [
        *("thread.started", "turn.started", "item.started"),
        *("item.completed", "item.completed", "turn.completed"),
    ]
    assert (lines[3]["item"]["aggregated_output"], lines[3]["item"]["exit_code"]) == ("hi\n", 3)
    assert lines[4]["item"]["text"] == "First."
    assert hostd("exec", "resume", "--last", "two").stdout == "Second.\n"
    assert hostd("exec", "fork", "--ephemeral", lines[0]["thread_id"], "3").stdout == "Third.\n"
    assert "First." in model.requests[-1].text
    assert len(json.loads(hostd("sessions", "--here", "--json").stdout)) == 1


def test_exec_refuses_a_folder_outside_git_unless_told(hostd, model, tmp_path):
    model.script("Done.")
    (tmp_path / "shared/.git").mkdir(parents=True)  # as Codex's sandbox leaves in /tmp
    (tmp_path / "shared/notes").mkdir()
    outside = ("-C", str(tmp_path / "shared/notes"))
    assert hostd("exec", *outside, "go").returncode == 1
    assert hostd("exec", *outside, "--skip-git-repo-check", "go").stdout == "Done.\n"


def test_review_prints_findings_by_file_and_line_and_saves_them_as_json(hostd, model):
    model.script(json.dumps(REVIEW))
    assert hostd("review", "--base", "absent").returncode == 1
    (hostd.folder / "a.py").write_text("1\n")
    result = hostd("review", "-o", "found.json")
    assert (result.returncode, "a.py:1" in result.stdout) == (0, True)
    assert json.loads((hostd.folder / "found.json").read_text()) == REVIEW


def test_piped_lines_can_plan_and_accept_and_an_unknown_command_is_no_turn(hostd, model):
    model.script("## Proposed plan\nDo it.", "Did it.")
    result = hostd(input="/plan make it\n/plan accept\n/absent\nmore\n")
    assert (result.returncode, result.stdout) == (1, "## Proposed plan\nDo it.\nDid it.\n")
    assert len(model.requests) == 2
