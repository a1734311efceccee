import os
import sys

import pytest

from hostd.testing import ScratchHost
from hostd_tools.image import MAX_BYTES


def adding(path):
    return f"*** Begin Patch\n*** Add File: {path}\n+x\n*** End Patch"


async def test_a_patch_runs_in_the_workspace_and_needs_approval_outside(open_bench):
    bench = await open_bench(sandbox_mode="workspace-write", approvals="deny")
    assert await bench.call("apply_patch", input=adding("in")) == ("completed", "Added in (+1)")
    assert "+x" in (await bench.events("tool.finished"))[0]["details"]["diff"]

    status, _ = await bench.call("apply_patch", input=adding("../out"))
    assert status == "denied"
    assert not (bench.folder.parent / "out").exists()


async def test_a_plan_is_logged_and_a_bad_one_is_not(bench):
    plan = [{"step": "look", "status": "completed"}, {"step": "fix", "status": "in_progress"}]
    assert (await bench.call("update_plan", plan=plan))[0] == "completed"
    assert (await bench.call("update_plan", plan=[{"step": "x", "status": "?"}]))[0] == "failed"
    assert [event["plan"] for event in await bench.events("plan.updated")] == [plan]


@pytest.mark.parametrize(
    ("content", "status", "said"),
    [
        (b"\xff\xd8\xff\xe0", "completed", "image/jpeg"),
        (b"RIFF\n\0\0\0WEBP", "completed", "image/webp"),
        (b"<svg/>", "failed", "not a PNG"),
        (b"GIF89a" + bytes(MAX_BYTES), "failed", "limit of 20 MiB"),
    ],
    ids=["jpeg", "webp", "svg", "too large"],
)
@pytest.mark.slow
async def test_an_image_is_judged_by_its_bytes_not_its_name(bench, content, status, said):
    (bench.folder / "shot.png").write_bytes(content)
    result = await bench.call("view_image", path="shot.png")
    assert result[0] == status
    assert said in result[1]


async def test_viewing_a_fifo_does_not_wait_for_a_writer(bench):
    os.mkfifo(bench.folder / "shot.png")
    status, output = await bench.call("view_image", path="shot.png")
    assert (status, "not a regular file" in output) == ("failed", True)


async def test_the_memory_limit_in_config_toml_kills_a_command(anyio_backend, tmp_path, model):
    async with ScratchHost(tmp_path, model, "plugins.sandbox.memory_mb = 40") as host:
        source = "import time; held = b'x' * (80 << 20); time.sleep(30)"
        result = await host.call(
            "tool.call",
            session_id=await host.session(),
            name="shell",
            arguments={"command": [sys.executable, "-I", "-S", "-c", source]},
        )
    assert (result["status"], "memory_mb" in result["output"]) == ("failed", True)
