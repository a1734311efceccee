"""What a checkpoint costs in a repository of 50,000 files, and that a rewind there is exact."""

import itertools
import resource
import sqlite3
import statistics
import subprocess
import time
from contextlib import closing, suppress

import psutil

from hostd.testing.scripted import Call

FILES = 50_000
EDITED = 10
ROUNDS = 7


def git(daemon, *arguments):
    options = ["user.name=Test", "user.email=test@example.com", "gc.auto=0"]
    options.append("core.bigFileThreshold=1")  # straight into a pack, as in a clone
    argv = ["git", *itertools.chain(*(("-c", option) for option in options)), *arguments]
    return subprocess.check_output(argv, cwd=daemon.workspace, env=daemon.env)


def generate(daemon, files):
    for number in range(files):
        file = daemon.workspace / f"{number % 50}/{number // 50 % 50}/{number}.py"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"# {number}\n" + "x = 1\n" * 150)
    git(daemon, "init", "-q")
    git(daemon, "add", ".")
    git(daemon, "commit", "-qm", "Generate")


def cpu_seconds(daemon):
    """Of the daemon and all below it, those that have ended included."""
    host, total = psutil.Process(daemon.pid), 0.0
    for process in (host, *host.children(recursive=True)):
        with suppress(psutil.Error):
            total += sum(process.cpu_times()[:4])
    return total


def git_status_seconds(daemon):
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    git(daemon, "status", "--short")
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def test_a_turn_costs_three_times_git_status_at_most_and_its_rewind_is_exact(
    daemon, scaled, measure
):
    measure(files=(files := scaled(FILES, at_least=100)))
    generate(daemon, files)
    (empty := daemon.folder / "empty").mkdir()
    session, idle = daemon.session(), daemon.session(cwd=str(empty))
    turn_ids = []

    def turn(command, session_id=session):
        daemon.model.script(Call("shell", {"command": command}), "done")
        before = cpu_seconds(daemon)
        turn_ids.append(daemon.run("go", session_id)["turn_id"])
        return cpu_seconds(daemon) - before

    turn("true", idle)  # so that no import is counted
    measure(first_cpu_s=round(turn("true"), 2))
    edit = f"for n in $(seq 0 {EDITED - 1}); do date +%N >> $n/0/$n.py; done"
    rounds = [
        (git_status_seconds(daemon), turn("true"), turn(edit), turn("true", idle))
        for _ in range(ROUNDS)
    ]
    status, unchanged, edited, elsewhere = map(statistics.median, zip(*rounds, strict=True))
    measure(git_status_cpu_s=round(status, 2), empty_folder_cpu_s=round(elsewhere, 2))
    measure(unchanged_cpu_s=round(unchanged, 2), edited_cpu_s=round(edited, 2))
    measure(times_git_status=round(ratio := (max(unchanged, edited) - elsewhere) / status, 1))
    statuses = (path.stat() for path in daemon.home.glob("data/checkpoints/**/*"))
    stored = sum(each.st_size for each in statuses if each.st_nlink == 1)
    measure(stored_mib=round(stored / (1 << 20), 1))
    assert stored < 30 << 20, "committed files are stored only as git packed them"
    assert ratio <= 3 or files < FILES

    turn("rm -rf .git 1")
    daemon.call("rewind.apply", session_id=session, turn_id=turn_ids[1])
    assert git(daemon, "status", "--short") == b""


def test_the_closing_scan_overlaps_the_last_model_request(daemon, scaled):
    generate(daemon, scaled(FILES, at_least=100) // 10)
    session, database = daemon.session(), daemon.home / "data/checkpoints/data.sqlite"

    def answer_once_recorded(_):
        deadline = time.monotonic() + 30
        with closing(sqlite3.connect(database)) as record:
            while not record.execute("SELECT 1 FROM changes").fetchone():
                if time.monotonic() > deadline:
                    return "not recorded"
                time.sleep(0.01)
        return "recorded"

    daemon.model.script(Call("shell", {"command": "touch made"}), answer_once_recorded)
    assert daemon.run("go", session)["text"] == "recorded"
