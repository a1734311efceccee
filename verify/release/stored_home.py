"""Makes tests/homes/VERSION.tar: a used home, which every later version must open whole.

Beside the home go its workspace, and what the Host answered when it was asked about each thing.
Run it once for each release: `python -m verify.release.stored_home`.
"""

import base64
import io
import json
import os
import shutil
import sys
import tarfile
from pathlib import Path
from typing import Any
from unittest import mock

import anyio
import PIL.Image

from hostd.build import VERSION
from hostd.testing import Call, Say, ScratchHost, ScriptedModel
from runtime_bridge import Message, Text, ToolFinished, ToolStarted, Turn

from ..kit import CHECKOUT, scratch_environment

# The same on every machine. Paths cannot be changed afterwards, since the audit chain holds them.
FOLDER = Path("/tmp/hostd-stored-home")
PROVIDER_URL = "http://model.invalid/v1"

_CONFIG = """\
# A comment of the user's.
[plugins.memory]
idle_seconds = 0
[plugins.checkpoints]
keep_days = 36500
[plugins.jobs]
keep_records_days = 36500
"""
_POLICY = """\
[[rules]]
command = ["npm", "publish"]
decision = "deny"
reason = "Releases go through CI."
"""
_GUARD = """\
from runtime_bridge import Verdict, hookimpl


@hookimpl
def hostd_verdict(action):
    return Verdict("deny", "Frozen.") if action.tool == "frozen" else None
"""
_SKILL = """\
---
description: Cut a release.
hooks: {PreToolUse: [{matcher: Bash, hooks: [{type: command, command: "true"}]}]}
---
Run the checks.
"""
_PROJECT_FILES = {
    ".hostd/hooks.json": {"hooks": {"Stop": [{"hooks": [{"type": "command", "command": "true"}]}]}},
    ".mcp.json": {"mcpServers": {"notes": {"command": "true"}}},
}
_LEFT_OUT = ("logs", "hostd.lock", "hostd.sock", "indexes", "__pycache__")

_QUESTIONS: list[tuple[str, dict[str, Any]]] = [
    ("audit.query", {"limit": 100}),
    ("config.get", {}),
    ("agent.revisions", {"name": "reviewer"}),
    *(("agent.get", {"name": "reviewer", "revision": revision}) for revision in (1, 2)),
    ("memory.get", {}),
    ("jobs.list", {}),
    ("schedule.list", {}),
    ("rewind.turns", {"session_id": "tools"}),
    ("rewind.list", {"session_id": "rewound"}),
    ("session.search", {"query": "shade"}),
    *(
        (method, {"session_id": session_id})
        for session_id in ("tools", "compacted", "observed", "planned", "guarded", "rewound")
        for method in ("session.get", "session.events")
    ),
]


async def _set_up(host: ScratchHost) -> None:
    (host.home / "AGENTS.md").write_text("Keep answers short.\n")
    await host.call("credentials.set", name="EXAMPLE_API_KEY", value="not-a-real-key")
    await host.call("policy.set", text=_POLICY)
    for instructions in ("Review.", "Review for bugs."):
        await host.call("agent.save", name="reviewer", preset={"instructions": instructions})


async def _learn_a_fact(host: ScratchHost, model: ScriptedModel) -> None:
    fact = {"text": "Wants British spelling.", "scope": "user"}
    model.script("Noted.", json.dumps({"facts": [fact]}))
    await host.run("Always use British spelling.", await host.session(session_id="learned"))
    with anyio.fail_after(60):
        while not (await host.call("memory.get"))["facts"]:
            await anyio.sleep(0.05)
    await host.call("config.set", key="plugins.memory.learn", value=False)
    await host.call("plugin.reload", name="memory")


async def _use_tools(host: ScratchHost, model: ScriptedModel) -> None:
    (host.workspace / "notes.txt").write_text("old\n")
    patch = "*** Begin Patch\n*** Update File: notes.txt\n-old\n+new\n*** End Patch"
    model.script(
        [Say("Looking.", reasoning="Read it first."), Call("shell", {"command": "cat notes.txt"})],
        Call("update_plan", {"plan": [{"step": "Edit the notes", "status": "in_progress"}]}),
        Call("shell", {"command": "npm publish"}),
        Call("apply_patch", {"input": patch}),
        "The notes are new: ünïcödé, 查询.",
    )
    session = await host.session(session_id="tools", agent="reviewer")
    await host.run("Update the notes.", session)

    await host.call("session.update", session_id=session, approval_policy="untrusted")
    model.script(Call("shell", {"command": "echo approved"}), "It ran.")
    before = (await host.call("session.get", session_id=session))["seq"]
    await host.call("turn.start", session_id=session, input="Run one more.")
    asked = await host.wait_for(session, "approval.requested", before)
    await host.call("approval.respond", approval_id=asked["approval_id"], decision="allow_always")
    await host.wait_for(session, "turn.finished", before)


async def _compact(host: ScratchHost, model: ScriptedModel) -> None:
    session = await host.session(session_id="compacted")
    model.script("A long answer. " * 100, "The summary of a long answer.", "A rewound answer.")
    await host.run("Tell me at length.", session)
    await host.call("session.compact", session_id=session)
    turn = await host.run("A rewound question.", session)
    await host.call("session.rewind", session_id=session, turn_id=turn["turn_id"])


async def _observe(host: ScratchHost) -> None:
    async def runs_its_own_tools(turn: Turn) -> None:
        turn.emit(ToolStarted("own-1", "shell", {"command": "ls"}))
        turn.emit(ToolFinished("own-1", "completed", "an observed listing"))
        turn.emit(Message("assistant", (Text("I looked."),)))

    host.bridge().add_runtime("outside", runs_its_own_tools)
    await host.run("Look around.", await host.session(session_id="observed"), runtime="outside")


async def _plan(host: ScratchHost, model: ScriptedModel) -> None:
    """A session with settings of its own, an image, a question, a typed answer and a fork."""
    session = await host.session(
        session_id="planned",
        title="Colours",
        instructions="Think of colours.",
        config={"model_reasoning_effort": "high"},
        mode="plan",
    )
    PIL.Image.new("RGB", (8, 8), "red").save(png := io.BytesIO(), "PNG")
    data = base64.b64encode(png.getvalue()).decode()
    parts = [
        {"type": "text", "text": "Name this shade."},
        {"type": "image", "media_type": "image/png", "data": data},
    ]
    model.script(Call("ask_user", {"question": "In which language?"}), '{"colour": "red"}')
    await host.call("question.subscribe", session_id=session)
    await host.call("turn.start", session_id=session, input=parts, output_schema={"type": "object"})
    asked = await host.wait_for(session, "question.asked")
    await host.call("question.respond", question_id=asked["question_id"], answer="In Welsh.")
    await host.wait_for(session, "turn.finished")
    await host.call("session.fork", session_id=session)


async def _rewind(host: ScratchHost, model: ScriptedModel) -> None:
    model.script(Call("shell", {"command": "echo draft > draft.txt"}), "Drafted.")
    turn = await host.run("Write a draft.", await host.session(session_id="rewound"))
    await host.call("rewind.apply", session_id="rewound", turn_id=turn["turn_id"])


async def _restrict(host: ScratchHost, model: ScriptedModel) -> None:
    """A skill's restrictions, and the trust in a project's hooks and MCP servers."""
    (skill := host.home / "skills/release").mkdir(parents=True)
    (skill / "SKILL.md").write_text(_SKILL)
    model.script(Call("skill", {"name": "release"}), "Loaded.")
    await host.run("Use the skill.", await host.session(session_id="guarded"))

    cwd = str(host.workspace)
    (host.workspace / ".hostd").mkdir(exist_ok=True)
    for name, content in _PROJECT_FILES.items():
        (host.workspace / name).write_text(json.dumps(content))
    hooks = await host.call("hooks.get", cwd=cwd)
    await host.call("hooks.trust", cwd=cwd, revision=hooks["revision"])
    (server,) = (await host.call("mcp.project", cwd=cwd))["servers"]
    await host.call("mcp.trust", cwd=cwd, name="notes", revision=server["revision"])


async def _add_a_guard(host: ScratchHost) -> None:
    (plugin := host.home / "freeze.py").write_text(_GUARD)
    await host.call("plugin.enable", path=str(plugin))


async def _queue_jobs(host: ScratchHost, model: ScriptedModel) -> None:
    model.script("The job is done.")
    job = {"task": "Do a job.", "cwd": str(host.workspace)}
    await host.call("jobs.submit", jobs=[job])
    with anyio.fail_after(60):
        while not (await host.call("jobs.list", status="completed"))["jobs"]:
            await anyio.sleep(0.05)
    await host.call("schedule.add", schedule={"name": "leap", "cron": "0 3 29 2 *", "job": job})


async def _make() -> None:
    with ScriptedModel() as model:
        host = ScratchHost(FOLDER, model, _CONFIG)
        async with host:
            await _set_up(host)
            await _learn_a_fact(host, model)
            await _use_tools(host, model)
            await _compact(host, model)
            await _observe(host)
            await _plan(host, model)
            await _queue_jobs(host, model)
            await _rewind(host, model)
            await _restrict(host, model)
            await _add_a_guard(host)
        async with host:
            answers = [[name, args, await host.call(name, **args)] for name, args in _QUESTIONS]
    (FOLDER / "answers.json").write_text(json.dumps(answers, indent=1))
    config = host.home / "config.toml"
    config.write_text(config.read_text().replace(model.url, PROVIDER_URL))


def _anonymous(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
    member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
    return None if Path(member.name).name in _LEFT_OUT else member


def main() -> int:
    archive = CHECKOUT / f"tests/homes/{VERSION}.tar"
    if archive.exists():
        sys.exit(f"{archive} exists, and a released home is never made again. Raise the version.")
    own_paths = {str(CHECKOUT), f"{Path.home()}/", sys.prefix}
    FOLDER.mkdir()
    try:
        environment = scratch_environment(FOLDER)
        os.environ.clear()
        os.environ.update(environment)
        with mock.patch("socket.gethostname", return_value="example"):  # a job names its Host
            anyio.run(_make)
        with tarfile.open(FOLDER / "stored.tar", "w") as tar:  # uncompressed, for the secret scan
            for name in ("answers.json", "home", "workspace"):
                tar.add(FOLDER / name, name, filter=_anonymous)
        stored = (FOLDER / "stored.tar").read_bytes()
    finally:
        shutil.rmtree(FOLDER)
    if found := [path for path in own_paths if path.encode() in stored]:
        sys.exit(f"The home names {found[0]}, a path of this machine.")
    archive.write_bytes(stored)
    print(f"Wrote {archive}.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
