import pytest

from runtime_bridge import repository_root


@pytest.mark.parametrize("marker", [".git/HEAD", ".git"])
def test_a_git_folder_or_file_above_marks_the_root(tmp_path, marker):
    (cwd := tmp_path / "project").mkdir()
    (tmp_path / marker).parent.mkdir(exist_ok=True)
    (tmp_path / marker).touch()
    assert repository_root(cwd) == tmp_path


def test_an_empty_git_folder_above_does_not_widen_the_project(tmp_path):
    (cwd := tmp_path / "project").mkdir()
    (tmp_path / ".git").mkdir()
    assert repository_root(cwd) == cwd
