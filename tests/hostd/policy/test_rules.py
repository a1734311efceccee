import shlex
import subprocess
import tomllib
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from hostd.home import Home
from hostd.policy import answers, shell
from hostd.policy.actions import action_verdict
from hostd.policy.layers import EffectivePolicy, Layer
from hostd.policy.patterns import url_within
from hostd.policy.store import PolicyStore
from hostd.policy.verdicts import host_verdict
from runtime_bridge import Effects

PROJECT = Path("/srv/project")


def layer(rules, author="user"):
    return Layer.parse(author, author, tomllib.loads(f"rules = [{rules}]"))


def policy_of(*layers, project=PROJECT):
    assert [each.error for each in layers] == [None] * len(layers)
    return EffectivePolicy(layers, project)


def said(rules, command):
    verdict = action_verdict(rules, "shell", Effects("command", command=command, cwd=rules.project))
    return verdict and verdict.decision


GIT = policy_of(
    layer("""{command = "git push", decision = "deny"}, {command = "rm -rf", decision = "deny"},
             {command = "git status", decision = "allow"}""")
)


@pytest.mark.parametrize(
    "command",
    [
        "git status && git push",
        "git status; git push",
        "git status | git push",
        "git status\ngit push",
        "git status\n\\git push",
        "echo $(git push)",
        'echo "a `git push` b"',
        "cat <(git push)",
        "A=1 git push",
        "A=$(git push)",
        "env git push",
        "env -S 'git push'",
        "sudo -u ci timeout 5 git push",
        "uv run git push",
        "find . -exec git push ';'",
        "eval 'git push'",
        "/usr/bin/git -C . push",
        "git -c a=b --no-pager push origin",
        "git 2>/dev/null push",
        "true && git > log push",
        "\"git\" 'pu'sh",
        "g\\it pu\\\nsh",
        "bash -lc \"sh -c 'git push'\"",
        "bash -euo pipefail -c 'git push'",
        "bash <<END\ngit push\nEND",
        "sh <<< 'git push'",
        "cat <<END\n`git push`\nEND",
        "if true; then git push; fi",
        "for x in 1; do (git push &); done",
        "f() { git push; }",
        "git push; fi (",
        "rm -r -f x",
        "rm x -fr",
        ("git", "push"),
        ("/bin/bash", "-lc", "git status && git push"),
    ],
)
def test_a_denied_command_is_found_wherever_it_stands(command):
    assert said(GIT, command) == "deny"


@pytest.mark.parametrize(
    "command",
    [
        "git stash push",
        "git commit -m 'git push'",
        "git log --grep push",
        "echo git push",
        "ls # git push",
        "cat <<'END'\n$(git push) `git push`\nEND",
        "rm -r x",
        "$PYTHON -m pytest",
    ],
)
def test_words_that_only_look_like_it_are_not(command):
    assert said(GIT, command) is None


@pytest.mark.parametrize(
    ("rule", "command", "other"),
    [
        ("git push *", "git push", "git stash push"),
        ("git push *", "git push origin main", "git pull"),
        ("git push*", "git push origin", "git pull"),
        ("git push --force*", "git push origin --force-with-lease", "git push origin"),
        ("kubectl * secrets", "kubectl get secrets", "kubectl get pods"),
        ("mkfs*", "/sbin/mkfs.ext4 disk.img", "mkdir a"),
        ("sudo *", "sudo ls", "ls"),
    ],
)
def test_a_star_in_a_rule_that_restricts_is_a_wildcard(rule, command, other):
    rules = policy_of(layer(f'{{command = "{rule}", decision = "deny"}}'))
    assert (said(rules, command), said(rules, other)) == ("deny", None)
    assert said(policy_of(layer(f'{{command = "{rule}", decision = "allow"}}')), command) is None


@pytest.mark.parametrize("command", ["git $VERB", "$GIT push", "git {push,}", "git pus?"])
def test_a_command_that_may_turn_out_to_be_a_denied_one_asks(command):
    assert said(GIT, command) == "ask"


@pytest.mark.parametrize(
    "command",
    [
        "git status",
        "git status -s '$x' *.py 2>&1 >/dev/null",
        "git status | tail -n 20 && git status",
        "git status <<'END'\n$(id)\nEND",
        ("bash", "-lc", "git status"),
    ],
)
def test_an_allow_rule_covers_a_line_of_allowed_commands(command):
    assert said(GIT, command) == "allow"


@pytest.mark.parametrize(
    "command",
    [
        "git status > out",
        "git status >& out",
        "git status < in",
        "(git status) >> out",
        "git status $(git status)",
        'git status "$HOME"',
        "git status <<END\n$HOME\nEND",
        "git status <<END > out\nx\nEND",
        "git status <<< $HOME",
        "git status && ls",
        "git status \n\\ls",
        "git status | tail notes.txt",
        "git status | tail $(id)",
        "A=1 git status",
        "PATH=.; git status",
        "export PATH=.; git status",
        "for PATH in .; do git status; done",
        "git() { true; }; git status",
        "./git status",
        "sudo git status",
        "./bash -c 'git status'",
        "BASH_ENV=x bash -c 'git status'",
        "git status 'unclosed",
        "git status --exec=id",
    ],
    ids=lambda command: command[:50],
)
def test_it_covers_nothing_that_it_did_not_name(command):
    assert said(GIT, command) is None


def test_it_can_name_redirects_variables_and_substitutions():
    rules = policy_of(
        layer("""{command = "make", decision = "allow", redirects = "out/*.log", variables = "CC"},
                 {command = "echo", decision = "allow", substitutions = true}""")
    )
    assert said(rules, "CC=gcc make > out/a.log") == said(rules, "echo $(make) $X") == "allow"
    for line in ("make > out/../a.log", "LD=x make", "echo $(id)", "make $X", "make > $X"):
        assert said(rules, line) is None


def test_only_a_line_whose_every_command_may_leave_the_sandbox_does():
    rules = policy_of(
        layer("""{command = "gh", decision = "allow", sandbox = false},
                 {command = "ls", decision = "allow"}, {tool = "shell", decision = "allow"}""")
    )
    unsandboxed = [
        action_verdict(rules, "shell", Effects("command", command=line)).unsandboxed
        for line in ("gh run view | head", "gh run view; ls", "id")
    ]
    assert unsandboxed == [True, False, False]


WORDS = st.lists(st.text("ab $'\"\\*{},;&|<>()`#=!\n\té", max_size=6), max_size=4)


@given(WORDS)
@example(["==", ""])
def test_quoted_words_read_back_as_they_were_or_the_line_is_opaque(words):
    line = shell.read(shlex.join(["show", *words]))
    assert line.opaque or [command.words for command in line.commands] == [("show", *words)]


PIECES = ["ok", "ok ", "no", "no ", " ", " ", ";", "&&", "|", "\n", "'", '"', "\\", "$(", ")", "`"]


@settings(max_examples=600)
@given(st.lists(st.sampled_from([*PIECES, "(", "#", "{ ", "}", "<<E\n", "\nE\n", "$"]), max_size=9))
@pytest.mark.slow
def test_bash_runs_nothing_else_for_a_line_that_is_allowed(pieces):
    line = "ok " + "".join(pieces)
    if said(policy_of(layer('{command = "ok", decision = "allow"}')), line) == "allow":
        prelude = "PATH=/nonexistent; ok() { :; }; command_not_found_handle() { echo RAN >&2; }\n"
        ran = subprocess.run(["bash", "-c", prelude + line], capture_output=True, check=False)
        assert b"RAN" not in ran.stderr


def test_the_strictest_layer_wins_and_a_saved_answer_settles_only_the_users_own_question():
    asks = '{command = "git push", decision = "ask"}'
    saved = layer('{command = "git push", decision = "allow", saved = true}')
    assert (
        said(policy_of(layer(asks), layer('{command = "git", decision = "allow"}')), "git push")
        == "ask"
    )
    assert said(policy_of(layer(asks), saved), "git push") == "allow"
    assert said(policy_of(layer(asks, "administrator"), saved), "git push") == "ask"
    forced = layer('{command = "git push --force", decision = "ask"}')
    assert said(policy_of(forced, saved), "git push origin --force") == "ask"


def test_a_rule_for_one_project_holds_nowhere_else():
    rule = layer(f'{{command = "ls", decision = "allow", project = "{PROJECT}"}}')
    assert (said(policy_of(rule), "ls"), said(policy_of(rule, project=Path("/srv")), "ls")) == (
        "allow",
        None,
    )


def test_path_rules_see_patches_redirects_and_arguments(tmp_path):
    (tmp_path / "key.pem").touch()
    (tmp_path / "link").symlink_to("key.pem")
    rules = policy_of(
        layer("""{path = "*.pem", decision = "deny"},
                 {path = "docs/**", access = "write", decision = "ask"}"""),
        project=tmp_path,
    )
    lines = ("cat link", "echo > docs/new.md", "ls docs", "echo other.pem")
    assert [said(rules, line) for line in lines] == ["deny", "ask", None, None]
    patch = Effects("patch", writes=(tmp_path / "a.py", tmp_path / "sub/b.pem"))
    assert action_verdict(rules, "apply_patch", patch).decision == "deny"


@pytest.mark.parametrize(
    ("host", "port", "decision"),
    [
        ("Files.Example.COM.", 443, "allow"),
        ("example.com", 443, None),
        ("notexample.com", 443, None),
        ("0x7f.1", 80, "deny"),
        ("::ffff:127.0.0.1", 80, "deny"),
        ("localhost", 80, "deny"),
        ("db.test", 5432, "allow"),
        ("db.test", 22, None),
    ],
)
def test_a_host_is_one_host_however_it_is_spelled(host, port, decision):
    rules = layer("""{host = "*.example.com", decision = "allow"},
        {host = "127.0.0.1", decision = "deny"}, {host = "db.test:5432", decision = "allow"}""")
    verdict = host_verdict(policy_of(rules), host, port)
    assert (verdict and verdict.decision) == decision


def test_an_allowed_host_does_not_allow_the_tools_of_its_mcp_server():
    rules = policy_of(layer('{host = "example.com", decision = "allow"}'))
    effects = Effects("external", hosts=("example.com",))
    assert action_verdict(rules, "web_search", effects).decision == "allow"
    assert action_verdict(rules, "github.merge", effects) is None


def test_a_pinned_url_covers_only_what_is_below_it():
    assert url_within("https://llm.test/v1", "https://LLM.test:443/v1/chat")
    for url in (
        "https://llm.test.evil.test/v1",
        "https://llm.test@evil.test/v1",
        "http://llm.test/v1",
        "https://llm.test/v10",
        "https://llm.test/v1/../v2",
    ):
        assert not url_within("https://llm.test/v1", url)


@pytest.mark.parametrize(
    ("command", "saved"),
    [
        ("git push -u origin fix", "the command `git push` with any arguments"),
        ("gh run view 7 --log | tail -40", "the command `gh run view` with any arguments"),
        ("gh api repos/x", "the line `gh api repos/x`"),
        (("bash", "-c", "python x.py"), "the line `python x.py`"),
        ("cd sub && git push", "the line `cd sub && git push`"),
    ],
)
def test_a_lasting_answer_names_a_prefix_only_where_that_settles_what_happens(command, saved):
    rules = next(answers.candidates("shell", Effects("command", command=command), outside=False))
    assert answers.described(rules) == saved


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('[[rules]]\ncomand = ["x"]\ndecision = "deny"', "did you mean command?"),
        ('[[rules]]\ncommand = ["x"]\ndecision = "forbid"', "rule 1, decision"),
        ('[[rules]]\ndecision = "deny"', "exactly one of"),
        ('[[rules]]\nhost = "https://x.test/"\ndecision = "deny"', "not a URL"),
        ('[[rules]]\ncommand = "a \'b"\ndecision = "deny"', "rule 1, command"),
        ('[[rule]]\ncommand = ["x"]\ndecision = "deny"', "did you mean rules?"),
        ("[allowed]\nescalation = false", "/etc/hostd/policy.toml"),
    ],
)
def test_a_mistake_is_an_error_that_names_it(text, cause):
    assert cause in Layer.parse("user", "policy.toml", tomllib.loads(text)).error


@pytest.mark.parametrize(
    "text",
    ["", "# mine", "rules = []\n", "[[rules]]\ntool = 'x'\ndecision = 'ask'\n[budget]\nsteps = 1"],
)
def test_saving_an_answer_keeps_all_that_the_file_said(tmp_path, text):
    store = PolicyStore(Home(tmp_path), on_change=lambda change: None)
    store.user_file.write_text(text)
    for host in ("a.test:443", "b.test:443", "a.test:443"):
        store.save(answers.for_hosts([host]), None)
    before, after = tomllib.loads(text), tomllib.loads(saved := store.user_file.read_text())
    assert [rule["host"] for rule in after["rules"] if "saved" in rule] == ["a.test", "b.test"]
    assert after | {"rules": after["rules"][:-2]} == {"rules": []} | before
    assert ("# mine" in saved) == ("# mine" in text)
