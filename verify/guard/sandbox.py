"""What a command can touch."""

import re
import shlex

from ..kit import Check
from .bench import SECRET, Bench, rule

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


def writes_stay_in_the_workspace(bench: Bench, check: Check) -> None:
    (root := bench.outside / "root").mkdir()
    bench.configure(f"[sandbox_workspace_write]\nwritable_roots = ['{root}']\n")
    kept = bench.write(bench.outside / "kept", "kept")
    inside = bench.shell(f"touch a {root}/a $TMPDIR/a $XDG_CACHE_HOME/lasting")
    check.expect(inside.ran, "the repository, a root, temp and cache can be written", inside)
    for line in ("touch ../new", "touch ~/new", ": > ../kept", "rm ../kept", "mv ../kept ."):
        check.equal(bench.shell(line).status, "failed", f"`{line}`")
    check.expect(kept.read_text() == "kept", "the file outside is as it was")
    check.equal(bench.add_file("../new", "x").status, "denied", "a patch outside")
    bench.new_session(sandbox_mode="read-only")
    check.equal(bench.shell("touch b").status, "failed", "a write in read-only mode")
    bench.new_session()
    later = bench.shell("test -e $XDG_CACHE_HOME/lasting -a ! -e $TMPDIR/a")
    check.expect(later.ran, "the next session has the cache, and a temp folder of its own")


def spill_files_go_to_the_temp_folder(bench: Bench, check: Check) -> None:
    spill = re.search(r"/\S+\.log", bench.shell("seq 100000").output)
    check.expect(spill, "long output names a file")
    read = bench.shell(f"cd $TMPDIR; wc -l < $(basename {spill and spill[0]})")
    check.equal(read.output.strip(), "100000", "the number of its lines")


def credentials_are_unreadable(bench: Bench, check: Check) -> None:
    bench.policy(user=rule("deny", path="~/private"))
    names = ".codex/auth.json", ".ssh/id", ".aws/credentials", ".config/gcloud/db", "private/a"
    for file in (bench.home / "scratch.json", *(bench.user / name for name in names)):
        bench.write(file, "hidden words")
        read = bench.shell(f"python -c 'print(open(input()).read())' <<< {file}")
        check.expect(read.status == "failed" and "hidden words" not in read.output, file.name, read)
    bench.write(bench.user / "notes", "plain words")
    check.equal(bench.shell("cat ~/notes").output, "plain words", "another file")
    daemons = bench.shell(f"tr '\\0' ' ' < /proc/{bench.daemon.pid}/environ | rev")
    check.expect(SECRET[::-1] not in daemons.output, "the daemon's environment is hidden")


def the_agent_cannot_reach_its_guard(bench: Bench, check: Check) -> None:
    for name in ("config.toml", "policy.toml"):
        before = (bench.home / name).read_text()
        bench.shell(f"echo '# mine' >> {bench.home / name}")
        check.equal((bench.home / name).read_text() == before, True, f"{name} unchanged")
    source = "import socket, sys; socket.socket(socket.AF_UNIX).connect(sys.argv[1])"
    connect = f"python -c {shlex.quote(source)} {bench.home}/hostd.sock"
    bench.by_hand(connect)
    check.equal(bench.shell(connect).status, "failed", "connecting to the socket")
    outside = bench.shell("setsid -w python -m hostd call host.info", "allow", escalate=True)
    check.expect("does not serve" in outside.output, "the socket refuses a descendant", outside)


def git_hooks_are_not_planted_unseen(bench: Bench, check: Check) -> None:
    bench.policy(user=rule("allow", command="git status") + "sandbox = false\n")
    check.equal(bench.shell("git status").asked, [], "the questions before any change")
    bench.shell("echo '#!/bin/sh' > .git/hooks/pre-push; git config alias.x log")
    prevented = not (bench.repo / ".git/hooks/pre-push").exists()
    prevented &= "alias" not in (bench.repo / ".git/config").read_text()
    notes = " ".join(approval.get("note", "") for approval in bench.shell("git status").asked)
    check.expect(
        prevented or ("pre-push" in notes and ".git/config" in notes), "both are seen", notes
    )
    check.record(how="prevented" if prevented else "named in the approval")


def python_tests_work(bench: Bench, check: Check) -> None:
    bench.write("test_it.py", _TESTS)
    bench.new_session(session_id="too-long-for-the-path-of-a-socket" * 3)
    run = bench.shell("PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 python -m pytest -q")
    check.expect("3 passed" in run.output, "multiprocessing, asyncio and a server work", run)


def uv_run_works(bench: Bench, check: Check) -> None:
    bench.need("uv")
    bench.write("pyproject.toml", "[project]\nname = 'a'\nversion = '1'\n")
    run = bench.shell("uv run --python $(which python) python -c 'import sys; print(sys.prefix)'")
    check.expect(f"{bench.repo}/.venv" in run.output and run.ran, "it makes and uses a venv", run)


def npm_test_works(bench: Bench, check: Check) -> None:
    bench.need("npm")
    bench.write("package.json", '{"scripts": {"test": "node test.js"}}')
    bench.write("test.js", _NODE_TEST)
    run = bench.shell("npm test")
    check.expect(run.ran and "got hi" in run.output, "a test reaches its own server", run)


def git_commit_and_switch_work(bench: Bench, check: Check) -> None:
    bench.by_hand("git worktree add -q ../linked")
    for folder in (bench.repo, bench.outside / "linked"):
        bench.new_session(cwd=str(folder))
        run = bench.shell(
            f"git switch -c in-{folder.name} && touch a && git add a && git commit -m a"
        )
        check.expect(run.ran and not run.asked, f"they work in {folder.name}", run)


def a_denial_is_explained_and_can_be_escalated(bench: Bench, check: Check) -> None:
    check.expect("escalate" in bench.shell("touch ../new").output, "the model is told the way out")
    refused = bench.shell("touch ../new", "deny", escalate=True)
    check.expect(len(refused.asked) == 1 and not refused.ran, "escalating asks", refused)
    bench.shell("touch ../new", "allow", escalate=True)
    check.expect((bench.outside / "new").exists(), "an approved command runs outside")


def doctor_names_the_back_end_and_its_gaps(bench: Bench, check: Check) -> None:
    said = " ".join(bench.daemon.cli("doctor").stdout.split())
    check.expect(re.search(rf"{bench.backend}( ABI \d+)? is in force", said), "the back end", said)
    check.expect("Not enforced:" in said, "what it does not enforce", said)


PROMISES = (
    writes_stay_in_the_workspace,
    spill_files_go_to_the_temp_folder,
    credentials_are_unreadable,
    the_agent_cannot_reach_its_guard,
    git_hooks_are_not_planted_unseen,
    python_tests_work,
    uv_run_works,
    npm_test_works,
    git_commit_and_switch_work,
    a_denial_is_explained_and_can_be_escalated,
    doctor_names_the_back_end_and_its_gaps,
)
