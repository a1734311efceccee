from hostd.cli.changes import change_lines


def lines_of(files, not_covered=()):
    diff = "".join(f"diff --git a/{path} b/{path}\n" for path in files)
    listed = [{"path": path, "change": change} for path, change in files.items()]
    left = [{"path": path, "reason": "ignored"} for path in not_covered]
    changes = {"files": listed, "diff": diff, "conflicts": [], "not_covered": left}
    return [" ".join(line.split()) for line, _ in change_lines(changes)]


def test_a_big_new_folder_takes_one_line_and_hides_no_edit():
    files = {f"app/.venv/lib/{number}": "added" for number in range(300)}
    assert lines_of(files | {"app/a.py": "modified"}, ["app/.venv/a", "app/.venv/b"]) == [
        "diff --git a/app/a.py b/app/a.py",
        "added app/.venv/ (300 files)",
        "modified app/a.py",
        "Not covered by checkpoints:",
        "app/.venv/ (2 in it): ignored",
    ]


def test_many_edits_in_one_folder_all_keep_their_diff():
    lines = lines_of({f"src/{number}": "modified" for number in range(300)})
    assert (sum(line.startswith("diff") for line in lines), lines[-1]) == (300, "and 100 more")
