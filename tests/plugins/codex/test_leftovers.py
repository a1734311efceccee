from hostd.gate.limits import session_limits
from hostd.home import Home
from hostd_codex.configuration import missing_paths


def test_the_stand_in_of_another_turn_in_the_folder_is_not_taken_for_the_users(tmp_path):
    (git := tmp_path / "project" / ".git").mkdir(parents=True)

    def missing():
        home, env = Home(tmp_path / "home"), {"HOME": str(tmp_path / "user")}
        limits = session_limits(
            home, git.parent, "workspace-write", temp_dir=tmp_path / "t", env=env
        )
        return missing_paths(limits)

    assert git in missing()
    (git / "HEAD").touch()
    assert git not in missing()
