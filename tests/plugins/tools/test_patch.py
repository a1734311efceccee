import errno
import itertools
import os
import resource
import subprocess
import sys
from contextlib import suppress
from functools import partial
from types import SimpleNamespace

import anyio
import pytest

from hostd_tools.patch import EditTools
from hostd_tools.patch.commit import commit, recover
from hostd_tools.patch.draft import MAX_FILE_BYTES, Draft
from hostd_tools.patch.syntax import parse
from runtime_bridge import Conflict, HostError, Limits


class Project:
    """A writable folder, beside one that is only readable and one that is not even that."""

    def __init__(self, parent):
        self.root, self.outside, self.secret = (parent / n for n in ("root", "outside", "secret"))
        for folder in (self.root, self.outside, self.secret):
            folder.mkdir()
        self.limits = Limits(
            "workspace-write",
            writable=(self.root,),
            read_only=(self.root / ".git",),
            unreadable=(self.secret,),
        )
        self._context = SimpleNamespace(cwd=self.root, limits=self.limits, env={})

    def write(self, **files):
        for name, content in files.items():
            (self.root / name).write_bytes(content)

    def files(self):
        paths = self.root.rglob("*")
        return {str(p.relative_to(self.root)): p.is_file() and p.read_bytes() for p in paths}

    async def apply(self, body):
        return await EditTools(self.root.parent / "journals").patch(self._context, patch_of(body))

    async def inspect(self, body):
        return await EditTools(self.root.parent / "journals").inspect_patch(
            self._context, patch_of(body)
        )

    async def refusal(self, body):
        before = self.files()
        with pytest.raises(HostError, match="No file was changed") as caught:
            await self.apply(body)
        assert self.files() == before
        return str(caught.value)


def patch_of(body):
    return f"*** Begin Patch\n{body}\n*** End Patch"


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path.resolve())


EDITS = {
    "crlf": (b"a\r\nb\r\nc\r\n", " a\n-b\n+x\n+y", b"a\r\nx\r\ny\r\nc\r\n"),
    "mixed endings": (b"a\nb\r\nc\nd\r\n", " a\n-b\n+x\n c\n+y", b"a\nx\r\nc\ny\nd\r\n"),
    "cr": (b"a\rb\r", "-b\n+x", b"a\rx\r"),
    "bom": (b"\xef\xbb\xbfa\nb\n", "-a\n+x", b"\xef\xbb\xbfx\nb\n"),
    "bom in the patch": (b"\xef\xbb\xbfa\n", "-\ufeffa\n+\ufeffx", b"\xef\xbb\xbfx\n"),
    "no final newline": (b"a\r\nb", "-b\n+x\n+y", b"a\r\nx\r\ny"),
    "below no final newline": (b"a\r\nb", " b\n+c", b"a\r\nb\r\nc"),
    "above no final newline": (b"a\nb", "-a\n+x\n b", b"x\nb"),
    "blank last lines": (b"a\nb\n\n\n", "-a\n+x", b"x\nb\n\n\n"),
    "latin-1": (b"caf\xe9\nb\n", " caf\ufffd\n-b\n+x", b"caf\xe9\nx\n"),
    "gbk": ("查询\nb\n".encode("gbk"), "-b\n+x", "查询\nx\n".encode("gbk")),
    "other separators": (b"a\x0c\xe2\x80\xa8z\nb\n", "-b\n+x", b"a\x0c\xe2\x80\xa8z\nx\n"),
    "loose context": (b"\ta  \nb\n", " a\n-b\n+x", b"\ta  \nx\n"),
    "typography": ("\u201ca\u201d\nb\n".encode(), ' "a"\n-b', "\u201ca\u201d\n".encode()),
    "exact before loose": (b" a\na\n", "-a\n+x", b" a\nx\n"),
    "anchor": (b"a\nf\na\n", "@@ f\n-a\n+x", b"a\nf\nx\n"),
    "nested anchors": (b"f\na\nC\na\nf\na\n", "@@ C\n@@ f\n-a\n+x", b"f\na\nC\na\nf\nx\n"),
    "repeated anchor": (b"f\na\n", "@@ f\n f\n-a\n+x", b"f\nx\n"),
    "line numbers": (b"a\nb\n", "@@ -7,1 +7,1 @@\n-b\n+x", b"a\nx\n"),
    "end of file": (b"a\nb\na\n", "-a\n+x\n*** End of File", b"a\nb\nx\n"),
    "spacing between hunks": (b"a\nb\nc\n", "-a\n+x\n\n@@\n-c\n+y\n", b"x\nb\ny\n"),
    "empty file": (b"", "+x", b"x\n"),
}


@pytest.mark.parametrize(("before", "hunks", "after"), EDITS.values(), ids=EDITS)
async def test_an_update_changes_only_the_lines_that_it_names(project, before, hunks, after):
    project.write(f=before)
    await project.apply(f"*** Update File: f\n{hunks}")
    assert project.files() == {"f": after}


async def test_an_update_and_a_move_keep_the_mode_and_renew_the_time(project):
    project.write(run=b"a\n", old=b"a\n")
    (project.root / "run").chmod(0o751)
    (project.root / "old").chmod(0o600)
    os.utime(project.root / "run", (1, 1))
    await project.apply("*** Update File: run\n-a\n+b\n*** Update File: old\n*** Move to: d/new")
    assert project.files() == {"run": b"b\n", "d": False, "d/new": b"a\n"}
    assert (project.root / "run").stat().st_mode & 0o777 == 0o751
    assert (project.root / "run").stat().st_mtime > 1
    assert (project.root / "d/new").stat().st_mode & 0o777 == 0o600


async def test_each_operation_sees_those_before_it(project):
    project.write(a=b"1\n", b=b"2\n")
    result = await project.apply(
        "*** Delete File: a\n*** Add File: a\n+3\n*** Update File: ./a\n+4\n"
        "*** Update File: b\n*** Move to: c\n*** Update File: c\n-2\n+5"
    )
    assert project.files() == {"a": b"3\n4\n", "c": b"5\n"}
    assert result.text.splitlines() == [
        "Deleted a",
        "Added a (+1)",
        "Updated a (+1 -0) at line 2",
        "  Hunk 1 has no context lines, so it went to the end of the file.",
        "Moved b to c (+0 -0)",
        "Updated c (+1 -1) at line 1",
    ]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("*** Add File: f\n+x", "f already exists"),
        ("*** Update File: f\n*** Move to: latin", "latin already exists"),
        ("*** Update File: latin\n-b\n+é", "latin is not UTF-8"),
        ("*** Update File: wide\n-a\n+b", "wide is in UTF-16"),
        ("*** Update File: wider\n+b", "UTF-32"),
        ("*** Update File: f\n-b\n@@\n-a", "hunk 2 matches at line 1, but must match below line 2"),
        ("*** Update File: f\n-a\n*** End of File", "must match at the end"),
        ("*** Update File: f\n@@ nowhere\n-a", "the @@ line of hunk 1 does not match"),
        ("*** Delete File: missing", "missing does not exist"),
        ("*** Delete File: ../root", "not a regular file"),
        ("*** Update File: fifo\n+a", "not a regular file"),
        ("*** Update File: loop\n+a", "loop"),
        ("*** Add File: d/\n+a", "names a folder"),
        ("*** Add File: f/g\n+a", "Not a directory"),
        ("*** Add File: a\0b\n+a", "NUL"),
        (f"*** Add File: {'n' * 300}\n+a", "too long"),
    ],
    ids=lambda value: ascii(value[:30]),
)
async def test_what_cannot_be_done_safely_is_refused_with_its_cause(project, body, cause):
    project.write(f=b"a\nb\n", latin=b"caf\xe9\nb\n", wide="a\n".encode("utf-16"))
    project.write(wider="\ufeffa\n".encode("utf-32-be"))
    os.mkfifo(project.root / "fifo")
    (project.root / "loop").symlink_to("loop")
    assert cause in await project.refusal(body)


async def test_a_file_past_the_limit_cannot_be_updated_but_can_be_deleted(project):
    project.write(big=b"")
    os.truncate(project.root / "big", MAX_FILE_BYTES + 1)
    assert "16 MiB" in await project.refusal("*** Update File: big\n+a")
    assert "not shown" in (await project.apply("*** Delete File: big")).details["diff"]
    assert project.files() == {}


async def test_a_last_hunk_that_does_not_match_changes_nothing_and_shows_the_nearest_lines(project):
    filler = b"pass\n" * 40
    project.write(
        a=b"1\n", b=b"2\n", c=b"top\n" + filler + b"def total():\n    return 1\n" + filler
    )
    message = await project.refusal(
        "*** Update File: a\n-1\n+x\n*** Delete File: b\n"
        "*** Update File: c\n-top\n@@\n def total():\n-    return 2\n+    return 3"
    )
    assert "c: hunk 2 does not match" in message
    assert "42| def total():\n    43|     return 1" in message
    assert "42| def total():" in await project.refusal("*** Update File: c\n-def total(self):")


WIDE_PATCH = (
    "*** Update File: a\n-1\n+x\n*** Delete File: b\n*** Add File: new/deep/c\n+3\n"
    "*** Update File: d\n*** Move to: e"
)


@pytest.mark.parametrize("victim", ["a", "c", "e"])
async def test_a_rename_that_fails_undoes_all_before_it(project, monkeypatch, victim):
    project.write(a=b"1\n", b=b"2\n", d=b"4\n")
    replace, victims = os.replace, {victim}

    def failing_once(source, target, **folders):
        if target in victims:
            victims.clear()
            raise OSError(errno.EIO, os.strerror(errno.EIO))
        return replace(source, target, **folders)

    monkeypatch.setattr(os, "replace", failing_once)
    assert f"{victim}: Input/output error" in await project.refusal(WIDE_PATCH)


async def test_a_write_that_finds_no_room_leaves_every_file_as_it_was(project):
    room = 4_000_000
    project.write(a=b"1\n", b=b"2\n", d=b"4" * (room + 1))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        assert "e: File too large" in await project.refusal(WIDE_PATCH)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize("name", ["a", "b", "e"])
def test_a_file_saved_by_someone_else_meanwhile_is_not_overwritten(project, name):
    project.write(a=b"1\n", b=b"2\n", d=b"4\n")
    draft = Draft(project.root, project.limits)
    for operation in parse(patch_of(WIDE_PATCH)):
        draft.apply(operation)
    project.write(**{name: b"theirs\n"})
    before = project.files()
    with pytest.raises(HostError, match="No file was changed"):
        commit(draft.changes, project.root.parent / "journals")
    assert project.files() == before


async def test_inspecting_writes_nothing_and_gives_a_diff_that_git_applies_alike(project):
    long = b"".join(b"%d\r\n" % n for n in range(40)) + b"last"
    project.write(a=long, b=b"2\n")
    body = (
        "*** Update File: a\n-1\n+x\n+y\n@@\n-5\n@@\n 30\n+z\n@@\n last\n+more\n"
        "*** Delete File: b\n*** Add File: c\n+3"
    )
    effects = await project.inspect(body)
    assert project.files() == {"a": long, "b": b"2\n"}
    assert (effects.kind, effects.writes) == ("patch", tuple(project.root / n for n in "abc"))

    assert (await project.apply(body)).details["diff"] == effects.diff
    subprocess.run(
        ["git", "apply", "--reverse"], input=effects.diff.encode(), cwd=project.root, check=True
    )
    assert project.files() == {"a": long, "b": b"2\n"}


@pytest.mark.parametrize("path", ["../outside/new", "door/new", ".git/hooks/new"])
async def test_a_write_outside_the_limits_is_declared_and_refused(project, path):
    (project.root / "door").symlink_to(project.outside)
    body = f"*** Add File: fine\n+x\n*** Add File: {path}\n+x"
    assert (await project.inspect(body)).writes[1] == (project.root / path).resolve()
    assert "does not allow writing" in await project.refusal(body)
    assert not any(project.outside.iterdir())


@pytest.mark.parametrize("body", ["*** Delete File: ../secret/key", "*** Update File: link\n-x"])
async def test_an_unreadable_file_shows_in_no_diff_or_error(project, body):
    (project.secret / "key").write_text("hunter2\n")
    (project.root / "link").symlink_to(project.secret / "key")
    with pytest.raises(HostError, match="does not allow reading") as caught:
        await project.inspect(body)
    assert "hunter2" not in str(caught.value)


async def test_an_update_follows_a_link_and_a_deletion_does_not(project):
    project.write(real=b"a\n")
    (project.root / "link").symlink_to("real")
    await project.apply("*** Update File: link\n-a\n+b")
    assert (project.root / "link").is_symlink()
    await project.apply("*** Delete File: link")
    assert project.files() == {"real": b"b\n"}


async def test_a_link_outside_cannot_be_deleted_though_it_leads_inside(project):
    project.write(real=b"a\n")
    (project.outside / "link").symlink_to(project.root / "real")
    assert "does not allow writing" in await project.refusal("*** Delete File: ../outside/link")


async def test_a_long_hunk_is_found_among_lines_that_all_look_alike(project):
    project.write(f=b"0\n" * 200_000 + b"1\n")
    await project.apply("*** Update File: f\n" + " 0\n" * 20_000 + "-1\n+2")
    assert project.files() == {"f": b"0\n" * 200_000 + b"2\n"}


@pytest.mark.parametrize(
    "body",
    [
        "*** Update File: in/a\n-1\n+2",
        "*** Delete File: in/a",
        "*** Add File: in/new/b\n+2",
        "*** Update File: in/a\n*** Move to: b",
    ],
)
@pytest.mark.slow
async def test_a_folder_that_becomes_a_link_at_any_moment_leads_nowhere(
    tmp_path, monkeypatch, body
):
    """A background command can swap it between any two system calls."""

    async def attempt(moment):
        (parent := tmp_path.resolve() / str(moment)).mkdir()
        project = Project(parent)
        (folder := project.root / "in").mkdir()
        (folder / "a").write_text("1\nmine\n")
        (target := project.secret / "a").write_text("1\nhidden\n")
        before = project.secret.stat().st_mtime_ns, target.stat().st_ctime_ns
        calls, rename = itertools.count(), os.rename

        def swapping(call, *args, **kwargs):
            if next(calls) == moment:
                rename(folder, project.root / "moved")
                folder.symlink_to(project.secret)
            return call(*args, **kwargs)

        with monkeypatch.context() as patched, suppress(HostError):
            for name in ("open", "stat", "lstat", "mkdir", "link", "rename", "replace", "unlink"):
                patched.setattr(os, name, partial(swapping, getattr(os, name)))
            assert "hidden" not in (await project.apply(body)).details["diff"]
        assert (project.secret.stat().st_mtime_ns, target.stat().st_ctime_ns) == before, moment
        assert list(project.secret.iterdir()) == [target], moment
        assert not any(b"hidden" in (data or b"") for data in project.files().values()), moment
        return next(calls) > moment

    moment = 0
    while await attempt(moment):
        moment += 1
    assert moment > 10


KILLED_PATCH = """
import itertools, os, signal, sys
from functools import partial
from pathlib import Path
from runtime_bridge import Limits
from hostd_tools.patch.commit import commit
from hostd_tools.patch.draft import Draft
from hostd_tools.patch.syntax import parse

def dying(call, *args, **kwargs):
    if next(calls) == moment:
        os.kill(os.getpid(), signal.SIGKILL)
    return call(*args, **kwargs)

for root in sorted(Path(sys.argv[1]).iterdir()):
    if not os.fork():
        calls, moment = itertools.count(), int(root.name)
        draft = Draft(root / "files", Limits("danger-full-access"))
        for operation in parse(sys.argv[2]):
            draft.apply(operation)
        for name in ("mkdir", "link", "rename", "replace", "unlink", "fchmod"):
            setattr(os, name, partial(dying, getattr(os, name)))
        commit(draft.changes, root / "journals")
        os._exit(0)
    os.wait()
"""


@pytest.mark.slow
def test_a_patch_that_is_killed_at_any_moment_is_whole_or_absent_after_recovery(tmp_path):
    def tree(folder):
        return {
            str(p.relative_to(folder)): p.is_file() and p.read_text() for p in folder.rglob("*")
        }

    before = {"a": "1\n", "b": "2\n", "d": "4\n"}
    after = {"a": "x\n", "new": False, "new/deep": False, "new/deep/c": "3\n", "e": "4\n"}
    roots = [tmp_path.resolve() / "runs" / str(moment) for moment in range(24)]
    for root, (name, text) in itertools.product(roots, before.items()):
        (root / "files").mkdir(parents=True, exist_ok=True)
        (root / "files" / name).write_text(text)
    argv = [sys.executable, "-c", KILLED_PATCH, roots[0].parent, patch_of(WIDE_PATCH)]
    subprocess.run(argv, check=True)
    assert any(tree(root / "files") not in (before, after) for root in roots)
    assert not any(recover(root / "journals") for root in roots)
    results = [tree(root / "files") for root in roots]
    assert (results[0], results[-1]) == (before, after)
    assert all(result in (before, after) for result in results)


@pytest.mark.slow
async def test_every_completed_patch_of_two_hosts_is_in_the_file(project):
    async def patch_lines(numbers):
        for number in numbers:  # each call has a tool of its own, as another Host would
            with suppress(Conflict):
                await project.apply(f"*** Update File: f\n-old {number}\n+new {number}")
                completed.add(number)

    completed = set()
    project.write(f=b"".join(b"old %d\n" % number for number in range(120)))
    async with anyio.create_task_group() as group:
        for first in range(3):
            group.start_soon(patch_lines, range(first, 120, 3))
    lines = project.files()["f"].decode().splitlines()
    assert {int(line[4:]) for line in lines if line.startswith("new")} == completed
    assert len(completed) > 100
