"""Run with `make verify-acp`: the real DeepSeek Harness under each Linux sandbox."""

import sys
from pathlib import Path

from hostd.testing.scripted import Call

from .kit import Check, Daemon, NotRun, Report


def main() -> int:
    with Report("acp", "scripted model") as report:
        for backend in ("bubblewrap", "landlock"):
            name = f"DeepSeek Harness is confined, calls a tool and resumes [{backend}]"
            config = f'[plugins.sandbox]\nbackend = "{backend}"'
            with report.check(name) as check, Daemon(report.logs, config) as daemon:
                _configure(daemon)
                _two_turns(check, daemon)
    return report.exit_code


def _configure(daemon: Daemon) -> None:
    if not (program := Path(sys.executable).with_name("dsh")).exists():
        raise NotRun("it needs `pip install deepseek-harness-sdk`")
    env = {
        "DSH_TELEMETRY_DISABLED": "1",
        "DEEPSEEK_BASE_URL": daemon.model.url.removesuffix("/v1"),
        "DEEPSEEK_API_KEY": "scripted",
    }
    entry = {"command": str(program), "args": ["acp"], "env": env}
    daemon.call("config.set", key="harnesses.dsh", value=entry)
    [found] = (c for c in daemon.call("host.doctor")["checks"] if c["name"] == "harness dsh")
    if found["status"] != "ok":
        raise NotRun(found["detail"])


def _two_turns(check: Check, daemon: Daemon) -> None:
    model, outside = daemon.model, daemon.folder / "outside"
    line = f"touch inside {outside}; cat {daemon.home}/config.toml; echo $((6 * 7))"
    model.script(
        Call("bash", {"command": line, "description": "Try"}),
        Call("mcp__hostd__shell", {"command": "echo $((7 * 8))"}),
        "Tried.",
        "Back.",
    )
    session_id = daemon.session(runtime="dsh")
    first = daemon.run("first", session_id)
    check.expect(first["text"] == "Tried.", "the first turn is answered", first["error"])
    check.expect((daemon.workspace / "inside").exists(), "it writes in the workspace")
    check.expect(not outside.exists(), "it writes nowhere else, though it never asks")

    daemon.stop()
    daemon.start()
    check.equal(daemon.run("second", session_id)["text"], "Back.", "the answer after a restart")
    own, hosts = model.requests[-1].tool_results
    check.expect("42" in own and "56" in hosts, "both results are in its history", (own, hosts))
    check.expect("model_provider" not in own, "it cannot read hostd's home", own)
    check.expect("<history>" not in model.requests[-1].text, "it resumed its own session")


if __name__ == "__main__":
    sys.exit(main())
