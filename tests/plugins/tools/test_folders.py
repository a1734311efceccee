"""Which files the tools and the commands of a sandboxed session see, and may write."""

import os
import subprocess
from pathlib import Path

import anyio
import pytest

from hostd.client import RpcError
from hostd.testing import Call

PNG = r"printf '\211PNG\r\n\032\n'"


def adding(path):
    return f"*** Begin Patch\n*** Add File: {path}\n+text\n*** End Patch"


@pytest.fixture
def sibling(host):
    folder = host.workspace.resolve().with_name("sibling")
    subprocess.run(["git", "init", "-q", folder], check=True)
    return folder


async def test_tools_in_the_host_see_the_tmp_that_commands_see(open_bench):
    bench, name = await open_bench(sandbox_mode="workspace-write"), f"/tmp/own-{os.getpid()}"
    assert (await bench.call("apply_patch", input=adding(f"{name}/notes")))[0] == "completed"
    line = f"{PNG} > {name}.png; ln -s {name}.png shot; cat notes"
    assert await bench.call("shell", command=line, cwd=name) == ("completed", "text\n")
    for path in (f"{name}.png", f"{name}/shot"):
        assert (await bench.call("view_image", path=path))[0] == "completed"
    assert not os.path.lexists(name)
    other = await open_bench(sandbox_mode="workspace-write")
    assert (await other.call("shell", command=f"cat {name}/notes"))[0] == "failed"


async def test_a_command_that_is_let_outside_is_told_where_that_tmp_is(open_bench):
    bench, line = await open_bench(sandbox_mode="workspace-write"), "printenv HOSTD_SESSION_TMP"
    await bench.call("shell", command="echo inside > /tmp/made-inside")
    rule = f'[[rules]]\nline = "{line}"\ndecision = "allow"\nsandbox = false\n'
    (bench.host.home / "policy.toml").write_text(rule)
    _, output = await bench.call("shell", command=line, escalate=True)
    assert Path(output.splitlines()[0], "made-inside").read_text() == "inside\n"


async def test_a_missing_image_is_answered_with_the_near_name(bench):
    (bench.folder / "Shot 9.15\u202fAM.png").touch()
    status, output = await bench.call("view_image", path="Shot 9.15 AM.png")
    assert (status, "9.15\u202fAM" in output, r"9.15\u202fAM" in output) == ("failed", True, True)


async def test_an_added_folder_is_writable_but_for_its_git_hooks(host, open_bench, sibling):
    bench = await open_bench(sandbox_mode="workspace-write", writable_roots=[str(sibling)])
    assert (await bench.call("shell", command=f"touch {sibling}/new"))[0] == "completed"
    assert (await bench.call("shell", command=f"touch {sibling}/.git/hooks/x"))[0] == "failed"
    await host.call("session.update", session_id=bench.session_id, writable_roots=[])
    assert (await bench.call("shell", command=f"touch {sibling}/new"))[0] == "failed"


@pytest.mark.parametrize("root", ["relative", "/no/such/folder", "/dev/null", "/a\0b"])
async def test_a_root_that_is_no_folder_is_refused(host, root):
    with pytest.raises(RpcError) as refusal:
        await host.session(writable_roots=[root])
    assert refusal.value.kind == "invalid_params"


async def test_one_answer_allows_a_folder_for_patches_and_commands(host, model, sibling):
    session = await host.session()
    model.script(
        Call("apply_patch", {"input": adding(sibling / "src/a")}),
        Call("apply_patch", {"input": adding(sibling / "docs/b")}),
        Call("shell", {"command": f"touch {sibling}/c {sibling}/.git/hooks/d"}),
        "done",
    )
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(host.run, "work", session)
        asked = await host.wait_for(session, "approval.requested")
        answer = {"approval_id": asked["approval_id"], "decision": "allow_session"}
        await host.call("approval.respond", **answer)
    made = [(sibling / name).exists() for name in ("src/a", "docs/b", "c", ".git/hooks/d")]
    assert made == [True, True, True, False]
    assert len(await host.events(session, "approval.requested")) == 1
