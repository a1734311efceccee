import shutil
from pathlib import Path

import pytest

from hostd_sandbox import bubblewrap, choice
from hostd_sandbox.backend import Command
from hostd_sandbox.seatbelt import Seatbelt
from runtime_bridge import Limits, SpawnError


async def doctor(box):
    return {check.name: check for check in await box.service.hostd_doctor()}


async def test_landlock_takes_over_where_bubblewrap_fails_its_trial(
    make_box, monkeypatch, tmp_path
):
    (tmp_path / "bwrap").write_text("#!/bin/sh\necho 'bwrap: setting up uid map: denied'; exit 1")
    (tmp_path / "bwrap").chmod(0o755)
    monkeypatch.setattr(bubblewrap, "_SYSTEM_PATH", str(tmp_path))
    checks = await doctor(await make_box(landlock_abi=4))
    assert "landlock ABI 4 is in force" in checks["sandbox"].detail
    assert "uid map: denied" in checks["sandbox"].detail
    assert "AppArmor" in checks["sandbox limits"].fix


async def test_a_back_end_that_failed_for_want_of_resources_is_tried_again(
    make_box, monkeypatch, tmp_path
):
    (tmp_path / "bwrap").write_text("#!/bin/sh\necho 'fork: Cannot allocate memory'; exit 1")
    (tmp_path / "bwrap").chmod(0o755)
    monkeypatch.setattr(choice, "RETRY_SECONDS", 0)
    with monkeypatch.context() as shortage:
        shortage.setattr(bubblewrap, "_SYSTEM_PATH", str(tmp_path))
        box = await make_box()
        assert (await box.service.status()).backend == "landlock"
    assert (await box.service.status()).backend == "bubblewrap"


async def test_with_no_back_end_nothing_starts(make_box):
    box = await make_box(backend="sandbox-exec", working=False)
    assert (await box.service.status()).backend is None
    assert (await doctor(box))["sandbox"].status == "error"
    with pytest.raises(SpawnError, match="No sandbox works here"):
        await box.open("touch ran")
    assert not (box.repo / "ran").exists()


@pytest.mark.parametrize("backend", ["bubblewrap", "landlock"])
async def test_without_the_broker_allowed_hosts_mean_no_network(
    make_box, monkeypatch, site, backend
):
    monkeypatch.setattr(choice, "_BROKER_TRIAL", "raise PermissionError")
    box = await make_box(backend=backend)
    assert not (await box.service.status()).enforces_hosts
    assert "sandbox network" in await doctor(box)
    tries = {
        "tcp": f"create_connection(('127.0.0.1', {site.port}))",
        "unix": "socket(AF_UNIX)",
        "pair": "socketpair()",
    }
    assert await box.attempts(tries, network=box.allowing("127.0.0.1")) == {"pair"}
    assert await box.attempts(tries, network="open") == {"pair", "tcp"}


async def test_a_denial_is_explained_and_an_ordinary_failure_is_not(box, site):
    (box.user / ".ssh").mkdir()
    for line, words in {
        "touch ../new": str(box.repo),
        "cat ~/.ssh/key": "credentials",
        f"git ls-remote {site.url}": "hosts",
    }.items():
        explanation = box.service.explain((await box.run(line))[1], box.limits())
        assert words in explanation
        assert "escalate" in explanation
    assert box.service.explain((await box.run("cat ~/.sshd"))[1], box.limits()) is None


async def test_landlock_says_why_a_folder_with_a_hidden_file_takes_no_new_one(make_box):
    box = await make_box(backend="landlock")
    (box.repo / ".env").touch()
    _, output = await box.run("touch new", unreadable=[".env"])
    assert ".env is hidden" in box.service.explain(output, box.limits(unreadable=[".env"]))


async def test_a_macos_profile_takes_paths_as_parameters_and_denies_last(tmp_path):
    (repo := tmp_path.resolve() / 'a") (allow default) ("').mkdir()
    limits = Limits(
        "workspace-write",
        writable=(repo,),
        read_only=(repo / ".git/hooks",),
        unreadable=(Path("/secret"),),
    )
    start = await Seatbelt().prepare(Command(["true"], repo, {}, limits, proxy_port=9), None, None)
    _, _, profile, *parameters, _, program = start.argv
    assert (program, parameters[0]) == ("true", f"-DP0={repo}")
    assert "allow default" not in profile
    assert profile.rindex("(allow file-") < profile.index("(deny file-")
    assert profile.count("(param") == len(parameters)
    assert '"localhost:9"' in profile


async def test_a_protected_path_may_go_while_the_command_starts(make_box, monkeypatch):
    """As the stand-ins of Codex's sandbox do, when two sessions share a folder."""
    box = await make_box(backend="bubblewrap")
    prepare = bubblewrap.Bubblewrap.prepare

    async def prepare_and_remove(*arguments):
        start = await prepare(*arguments)
        shutil.rmtree(box.repo / ".git")
        return start

    monkeypatch.setattr(bubblewrap.Bubblewrap, "prepare", prepare_and_remove)
    await box.works("true")
