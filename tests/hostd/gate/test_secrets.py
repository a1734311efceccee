"""No secret of the user's is within a command's reach, under either back end."""

import os
import re
from pathlib import Path

import pytest

from hostd.environment import variables_in
from hostd.gate.settings_files import without_secrets
from hostd.testing import Call

from .seeded_home import FILES, MIXED, READ_ALL, TOKEN, leaks, seed


@pytest.fixture
def home():
    seed(Path.home())
    return Path.home()


def program(file, text="echo works"):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(f"#!/bin/sh\n{text}\n")
    file.chmod(0o755)


async def test_a_seeded_home_leaks_nothing_and_keeps_its_settings(confined, home):
    by_real_path = READ_ALL.replace("~", str(home), 1)
    (home / "notes.txt").write_text("plain notes")
    output = (await confined.shell(f"{READ_ALL}; {by_real_path}; cat ~/notes.txt"))["output"]
    assert not leaks(output)
    assert output.count("example.test"[::-1]) >= len(MIXED)
    assert output.endswith("plain notes")
    assert (await confined.shell("git config user.name"))["output"] == "Sam\n"
    assert (await confined.shell("touch ~/new"))["status"] == "failed"
    assert all(TOKEN in (home / name).read_text() for name in FILES)


async def test_tools_in_the_host_see_the_same_files(desk, home):
    for name in (".frobnicate/token", ".npmrc", "snap/firefox/common/cookies.sqlite"):
        patch = f"*** Begin Patch\n*** Delete File: {home / name}\n*** End Patch"
        assert (await desk.call("apply_patch", input=patch))["status"] != "completed"
        assert (await desk.call("view_image", path=str(home / name)))["status"] == "denied"
    assert not leaks(str(await desk.host.events(desk.session)))


@pytest.mark.slow
async def test_programs_on_path_run_but_what_lies_beside_them_is_hidden(confined, home):
    program(home / ".fly/bin/fly")
    program(home / ".local/share/own/bin/own", 'cat "$(dirname "$(realpath "$0")")/../lib/data"')
    (home / ".local/share/own/lib").mkdir()
    (home / ".local/share/own/lib/data").write_text("data\n")
    (home / ".local/bin").mkdir()
    (home / ".local/bin/own").symlink_to("../share/own/bin/own")
    (planted := confined.host.workspace / "bin").symlink_to(home / ".frobnicate")
    path = f"{planted}:{home}/.fly/bin:{home}/.local/bin:{os.defpath}"
    await confined.open(env={"HOME": str(home), "PATH": path})
    output = (await confined.shell(f"fly; own; {READ_ALL}"))["output"]
    assert output.startswith("works\ndata\n")
    assert not leaks(output)


@pytest.mark.slow
async def test_dotfiles_that_are_links_are_hidden_where_they_lead(confined, home):
    (home / "dotfiles").mkdir()
    for name in (".pgpass", ".npmrc", ".config"):
        (home / name).symlink_to((home / name).rename(home / "dotfiles" / name))
    line = f"{READ_ALL}; find {home}/dotfiles -type f -exec cat {{}} + | rev; cat ~/.npmrc"
    output = (await confined.shell(line))["output"]
    assert not leaks(output)
    assert output.endswith("registry=https://npm.example.test/\n")


@pytest.mark.slow
async def test_work_in_the_home_itself_or_in_a_dot_folder_leaks_nothing_else(confined, home):
    await confined.open(cwd=str(home))
    assert not leaks((await confined.shell(READ_ALL))["output"])
    (folder := home / ".config/editor").mkdir()
    await confined.open(cwd=str(folder))
    output = (await confined.shell(f"echo mine > init; cat init; {READ_ALL}"))["output"]
    assert (output[:5], leaks(output)) == ("mine\n", False)


@pytest.mark.slow
async def test_a_token_that_is_stored_during_a_turn_is_hidden_at_once(confined, model):
    (file := Path.home() / ".npmrc").write_text("fund=false\n")

    def log_in(request):
        file.write_text(f"fund=false\n_authToken={TOKEN}\n")
        return Call("shell", {"command": "cat ~/.npmrc"})

    model.script(Call("shell", {"command": "cat ~/.npmrc"}), log_in, "done")
    await confined.host.run("go", confined.session)
    assert model.requests[-1].tool_results == ["fund=false\n"] * 2


@pytest.mark.slow
async def test_a_rule_opens_just_the_path_that_it_names(confined, home):
    opening = '{{path = "{}", access = "read", decision = "allow", sandbox = false}}'.format
    confined.rules(*map(opening, ("~/.npmrc", "~/.aws", "~/.frobnicate", "~", confined.host.home)))
    line = f"cd ~; grep -ls {TOKEN} {' '.join(FILES)} {confined.host.home}/*.toml"
    opened = (await confined.shell(f"{line}; true"))["output"].split()
    assert opened == [".npmrc", ".aws/credentials", ".frobnicate/token"]


ENV = {
    "PATH": os.defpath,
    "AWS_SECRET_ACCESS_KEY": TOKEN,
    "COPY": TOKEN,
    "ODD": "ghp_" + "a1" * 18,
    "OPENAI_API_KEY": "made-up-provider-key",
    "PIP_INDEX_URL": f"https://sam:{TOKEN}@pip.example.test/simple",
    "MAX_TOKENS": "4096",
    "EDITION": "free",
}


async def variables(desk, *answers, **options):
    line = f"for name in {' '.join(ENV)} NEW; do [ -z ${{!name+x}} ] || echo $name; done"
    return set((await desk.shell(line, *answers, **options))["output"].split()) - {"PATH"}


async def test_secret_variables_reach_only_a_command_that_is_let_outside(desk):
    await desk.open(env=ENV)
    assert await variables(desk) == {"PIP_INDEX_URL", "MAX_TOKENS", "EDITION"}
    index = (await desk.shell("echo $PIP_INDEX_URL"))["output"]
    assert index.endswith("@pip.example.test/simple\n")
    assert "[masked:" not in index, "its login is a stand-in"
    outside = await variables(desk, "allow", escalate=True)
    assert outside == set(ENV) - {"PATH", "OPENAI_API_KEY"}


@pytest.mark.parametrize(
    ("table", "names"),
    [
        ('inherit = "core"\npass = ["aws_*", "OPENAI_*"]', {"AWS_SECRET_ACCESS_KEY"}),
        ('inherit = "core"\npass = ["OPENAI_API_KEY"]', {"OPENAI_API_KEY"}),
        ('exclude = ["pip_*", "MAX_?OKENS"]\nset = {NEW = "1"}', {"EDITION", "NEW"}),
        ('include_only = ["PATH", "EDITION", "ODD"]', {"EDITION"}),
    ],
)
async def test_the_environment_policy_chooses_the_variables(desk, table, names):
    with (desk.host.home / "config.toml").open("a") as config:
        config.write(f"\n[shell_environment_policy]\n{table}\n")
    await desk.open(env=ENV)
    assert await variables(desk) == names


def test_the_daemon_keeps_no_variable_because_that_policy_names_it():
    policy = {"shell_environment_policy": {"exclude": ["SECRET"]}}
    assert variables_in({**policy, "profiles": {"a": policy}, "env_vars": ["KEPT"]}) == {"KEPT"}


@pytest.mark.parametrize(
    ("text", "left"),
    [
        ("\ufeffa=1\r\n_AUTH = {}\r\nalways-auth=true\r\n", "\ufeffa=1\r\nalways-auth=true\r\n"),
        ("; old: _authToken={}\na=1", "a=1"),
        ('"//h/:_authToken" "{}"\nregistry "https://h"\n', 'registry "https://h"\n'),
        ("npmAuthIdent: >\n  {}\nb: 1\n", "b: 1\n"),
        ('token = """\n{}\n"""\nb = 1\n', "b = 1\n"),
        ("signingKey=a\\\n{}\nb=1\n", "b=1\n"),
        ("[http]\n\textraHeader = Authorization: Bearer {}\n", "[http]\n"),
        ('[url "https://x:{}@h/"]\n\tinsteadOf = h\n', '[url "https://h/"]\n\tinsteadOf = h\n'),
        ("[user]\n\tsigningkey = ABCD1234\n", "[user]\n\tsigningkey = ABCD1234\n"),
        ("a=${{PASSED}}\n_authToken=${{UNSET}}\n", "a=${PASSED}\n"),
        ("<a><password>\n<![CDATA[{}]]></password></a>", "<a><password/></a>"),
    ],
)
def test_a_settings_file_loses_only_its_secrets(text, left):
    assert without_secrets(text.format(TOKEN), ["UNSET"]) == left


@pytest.mark.slow
async def test_a_failure_says_how_to_grant_what_it_lacked_and_that_works(confined, home):
    await confined.open(env=ENV | {"HOME": str(home)})
    line = 'cat ~/.frobnicate/token >/dev/null && test -n "$AWS_SECRET_ACCESS_KEY"'
    advice = (await confined.shell(line))["output"]
    confined.rules("{" + re.search(r"path = .*sandbox = false", advice)[0] + "}")
    with (confined.host.home / "config.toml").open("a") as config:
        config.write(
            "\n{}\n{}\n".format(*re.search(r"(\[shell\w+\]) (pass = .*?\])", advice).groups())
        )
    assert (await confined.shell(line))["status"] == "completed"


async def test_read_file_shows_settings_without_their_tokens_unless_a_rule_denies_them(desk, home):
    read = await desk.call("read_file", path="~/.npmrc")
    assert read["output"] == "1\tregistry=https://npm.example.test/\n"
    desk.rules('{path = "~/.npmrc", access = "read", decision = "deny"}')
    assert (await desk.call("read_file", path=str(home / ".npmrc")))["status"] == "denied"


@pytest.mark.slow
async def test_work_in_the_home_itself_changes_no_dotfile_and_adds_none(confined, home):
    program(home / ".local/bin/tool")
    (home / "dotfiles").mkdir()
    (home / ".editorconfig").write_text("root = true\n")
    for name, text in {".zshrc": TOKEN, ".inputrc": "set bell-style none"}.items():
        (home / "dotfiles" / name).write_text(text)
        (home / name).unlink(missing_ok=True)
        (home / name).symlink_to(f"dotfiles/{name}")
    (home / "work").mkdir()
    await confined.open(cwd=str(home))
    names = (".local/bin/tool", ".local/bin/ls", ".config/new", ".editorconfig", ".inputrc")
    new = (".zshenv", ".bash_aliases", ".vim/vimrc", "bin/ls")
    line = f"""mkdir .vim bin; cat dotfiles/.zshrc; ln -sf work/rc .zshrc
        for name in {" ".join((*names, *new))} work/notes $XDG_CACHE_HOME/kept; do
            echo planted >> $name && echo wrote $name; done"""
    mounts = (await confined.shell("touch notes"))["status"] == "completed"
    output = (await confined.shell(line, *["deny"] * mounts))["output"]
    assert TOKEN not in output
    assert re.search(r"wrote work/notes\nwrote /\S+/kept\n", output)
    assert not any("planted" in (home / n).read_text() for n in names if (home / n).exists())
    assert not any((home / name).exists() for name in new)
    assert (home / ".zshrc").read_text() == TOKEN
    if mounts:
        await confined.shell("mkdir .wanted && echo mine | tee .wanted/rc > .wantedrc", "allow")
        assert (home / ".wanted/rc").read_text() == (home / ".wantedrc").read_text() == "mine\n"
    patch = "*** Begin Patch\n*** Add File: {}\n+x\n*** End Patch".format
    assert (await confined.call("apply_patch", "deny", input=patch(names[1])))["status"] == "denied"


async def test_a_file_tool_takes_a_leading_tilde_as_the_home(desk):
    await desk.call("write_file", "allow", path="~/notes.txt", content="mine")
    assert (Path.home() / "notes.txt").read_text() == "mine"
    assert not (desk.host.workspace / "~").exists()
