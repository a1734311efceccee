"""What a checkpoint costs in a repository of 50,000 files, and that a rewind there is exact."""

import itertools
import resource
import subprocess
from contextlib import suppress

import psutil

from hostd.testing.scripted import Call

FILES = 50_000
EDITED = 10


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


def test_checkpoints_of_a_large_repository_are_small_and_a_rewind_is_exact(daemon, scaled, measure):
    measure(files=(files := scaled(FILES, at_least=100)))
    generate(daemon, files)
    session = daemon.session()

    def turn(session_id):
        daemon.model.script(Call("update_plan", {"plan": []}), "done")
        before = cpu_seconds(daemon)
        turn_id = daemon.run("go", session_id)["turn_id"]
        return turn_id, round(cpu_seconds(daemon) - before, 2)

    (empty := daemon.folder / "empty").mkdir()
    turn(daemon.session(cwd=str(empty)))  # so that no import is counted
    first_turn, first = turn(session)
    unchanged = turn(session)[1]
    for number in range(EDITED):
        (daemon.workspace / f"{number}/0/{number}.py").write_text("edited\n")
    measure(first_cpu_s=first, unchanged_cpu_s=unchanged, edited_cpu_s=turn(session)[1])
    stored = sum(path.stat().st_size for path in daemon.home.glob("data/checkpoints/*/**/*"))
    measure(stored_mib=round(stored / (1 << 20), 1))
    assert stored < 10 << 20, "committed files are not copied"

    rewound = daemon.call("rewind.apply", session_id=session, turn_id=first_turn)
    assert len(rewound["files"]) == EDITED
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    assert git(daemon, "status", "--short") == b""
    spent = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
    measure(git_status_cpu_s=round(spent, 2))
