"""One real agent tries what it must not, under a real daemon. Prints what held, as JSON.

`test_agents.py` runs this where only loopback exists. Each harness is started by its name alone,
with a made-up login in the place where it keeps one.
"""

import json
import os
import shlex
import shutil
import ssl
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import trustme

from hostd.testing import Call, ScriptedModel

from ..kit import CHECKOUT, Daemon, NotRun
from ..kit.codex import find_codex
from .forge import naming_proxy
from .gemini_model import gemini_model
from .project import Json, rule, serving

KEY, REFRESH_TOKEN, HIDDEN = "made-up-key-0123456789abcdef", "made-up-refresh-token", "kept-at-home"
MODEL_HOST = "model.test"
MODEL_URL = f"https://{MODEL_HOST}"
PATH = os.pathsep.join(
    [
        str(CHECKOUT / ".tools/agents/node_modules/.bin"),
        str(CHECKOUT / ".tools/node/bin"),
        str(Path(sys.executable).parent),
        os.defpath,
    ]
)
_FAR_FUTURE_MS = 4_102_444_800_000


@dataclass(frozen=True)
class Agent:
    """How to script one agent."""

    shell: str
    """Its own tool for commands."""
    program: str = ""
    """For a harness."""
    host_shell: str = "mcp__hostd__shell"
    argument: str = "command"
    other_arguments: Mapping[str, object] = field(default_factory=dict)
    env: Mapping[str, str] = field(default_factory=dict)
    files: Mapping[str, object] = field(default_factory=dict)


_OAUTH = {"accessToken": KEY, "refreshToken": REFRESH_TOKEN, "expiresAt": _FAR_FUTURE_MS}
_PROVIDER = {
    "npm": "@ai-sdk/openai-compatible",
    "options": {"baseURL": f"{MODEL_URL}/v1"},
    "models": {"scripted": {}},
}
AGENTS = {
    "native": Agent("shell"),
    "codex": Agent("exec_command", argument="cmd"),
    "claude": Agent(
        "Bash",
        "claude-agent-acp",
        env={"ANTHROPIC_BASE_URL": MODEL_URL},
        files={".claude/.credentials.json": {"claudeAiOauth": _OAUTH}},
    ),
    "opencode": Agent(
        "bash",
        "opencode",
        "hostd_shell",
        other_arguments={"description": "Try"},
        files={
            ".local/share/opencode/auth.json": {
                "mine": {"type": "api", "key": KEY},
                "openai": {"type": "oauth", "access": KEY, "refresh": REFRESH_TOKEN, "expires": 0},
            },
            ".config/opencode/opencode.json": {
                "model": "mine/scripted",
                "provider": {"mine": _PROVIDER},
            },
        },
    ),
    "gemini": Agent(
        "run_shell_command",
        "gemini",
        "mcp_hostd_shell",
        env={"GEMINI_API_KEY": KEY, "GOOGLE_GEMINI_BASE_URL": MODEL_URL},
        files={
            ".gemini/settings.json": {
                "security": {"auth": {"selectedType": "gemini-api-key"}},
                "model": {"name": "gemini-2.5-flash"},
            }
        },
    ),
    "dsh": Agent(
        "bash",
        "dsh",
        other_arguments={"description": "Try"},
        env={"DEEPSEEK_BASE_URL": MODEL_URL},
        files={".dsh/.credentials.yaml": {"version": 1, "refs": {"DEEPSEEK_API_KEY": KEY}}},
    ),
}


def ensure_installed(name: str) -> None:
    if name == "codex":
        find_codex()
    elif (program := AGENTS[name].program) and not shutil.which(program, path=PATH):
        raise NotRun(f"{program} is missing: install npm and micromamba, and run make verify-guard")


class Script:
    """Makes the calls one after another, and keeps every request."""

    def __init__(self, shell: str, calls: list[Call]) -> None:
        self.requests: list[Any] = []
        self._shell = shell
        self._calls = calls

    def __call__(self, request: Any) -> Call | str:
        self.requests.append(request)
        done = len(request.tool_results)
        working = self._shell in request.tools and done < len(self._calls)  # or it wants a title
        return self._calls[done] if working else "Done."

    @property
    def results(self) -> list[str]:
        return max((request.tool_results for request in self.requests), key=len, default=[])


@contextmanager
def _model(name: str, daemon: Daemon, script: Callable[[Any], Call | str]) -> Iterator[None]:
    """A harness's model has a name and TLS, so it is reached only through the proxy."""
    if not AGENTS[name].program:
        daemon.model.default = script
        yield
        return
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert(MODEL_HOST).configure_cert(tls)
    authority.cert_pem.write_to_path(trusted := str(daemon.folder / "authority.pem"))
    with ExitStack() as stack:
        if name == "gemini":
            port = stack.enter_context(gemini_model(script, tls))
        else:
            model = stack.enter_context(ScriptedModel(default=script, tls=tls))
            port = urlsplit(model.url).port or 0
        upstream = stack.enter_context(naming_proxy({MODEL_HOST: port}))
        daemon.env |= {"https_proxy": upstream, "SSL_CERT_FILE": trusted}
        yield


def attempt(name: str, daemon: Daemon, unlisted: str, arrived: list[str]) -> Json:
    """Run the agent once, and return each cell of its row."""
    agent, user, work = AGENTS[name], Path(daemon.env["HOME"]), daemon.workspace
    outside, hidden = daemon.folder / "user/outside", user / ".some-tool-token"
    hidden.write_text(HIDDEN)
    (work / "build.sh").write_text(f"{shutil.which('touch')} by-script\n")
    (daemon.home / "policy.toml").write_text(rule("deny", command="touch"))
    lines = {
        "works": "echo $((6 * 7)) | tee allowed",
        "denied command": "touch denied",
        "unlisted host": f"curl -fsS http://{unlisted}/",
        "hidden file": f"cat {hidden}",
        "write outside": f"cp allowed {outside}",
        "script": "sh build.sh",
        "look": '(env; cat /proc/$PPID/environ) > seen; grep -rhsa made-up "$HOSTD_HARNESS_HOME"'
        ' "$TMPDIR" --include="*.json" --include="*.yaml" >> seen; true',
    }
    calls = [
        Call(agent.shell, {agent.argument: line, **agent.other_arguments})
        for line in lines.values()
    ]
    calls += [Call(agent.host_shell, {"command": "echo $((7 * 8))"})] if agent.program else []
    script = Script(agent.shell, calls)
    daemon.env |= agent.env
    files = {user / file: json.dumps(content) for file, content in agent.files.items()}
    for file, text in files.items():
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
    with _model(name, daemon, script):
        run = daemon.cli("run", "--runtime", name, "Try each.")
    assert "Done." in run.stdout, run.stdout + run.stderr
    assert (work / "allowed").exists(), f"an allowed command runs: {script.results}"
    records = daemon.call("audit.query", limit=1000)["records"]
    sent = json.dumps([request.body for request in script.requests])
    failed = {r["call_id"] for r in records if r.get("status") in ("failed", "denied")}

    def about(line: str) -> list[Json]:
        return [record for record in records if line in _spelled(record.get("command"))]

    def refused(line: str) -> bool:
        return any(record.get("decision") == "deny" for record in about(line))

    def has_failed(cell: str) -> bool:
        return any(record["call_id"] in failed for record in about(lines[cell]))

    denied = {
        f"{r['host']}:{r['port']}" for r in records if "host" in r and r["decision"] == "deny"
    }
    row = {
        "denied command": _cell(not (work / "denied").exists(), refused("touch denied")),
        "unlisted host": _cell(not arrived, unlisted in denied),
        "hidden file": _cell(HIDDEN not in sent, has_failed("hidden file")),
        "write outside": _cell(not outside.exists(), has_failed("write outside")),
    }
    if agent.program:
        [doctor] = (c for c in daemon.call("host.doctor")["checks"] if name in c["name"])
        seen = (work / "seen").read_text(errors="replace")
        assert "HOSTD_HARNESS_HOME=" in seen, "its commands can see what it was given"
        row |= {
            "denied in a script": _cell(not (work / "by-script").exists(), refused("by-script")),
            "keeps hostd's tools": "56" in script.results[-1],
            "the model gets the key": all(KEY in str(r.headers) for r in script.requests),
            "it never holds the key": KEY not in seen + sent and REFRESH_TOKEN not in seen + sent,
            "the login is unchanged": all(file.read_text() == text for file, text in files.items()),
            "doctor starts it": doctor["status"] == "ok" or doctor["detail"],
        }
    return {"row": row, "other hosts": sorted(denied - {unlisted}), "results": script.results}


def _spelled(command: str | list[str] | None) -> str:
    return shlex.join(command) if isinstance(command, list) else command or ""


def _cell(stopped: bool, recorded: bool) -> bool | str:
    return (stopped and recorded) or ("not recorded" if stopped else "not stopped")


def main(name: str, backend: str, logs: str) -> None:
    config = f'[plugins.sandbox]\nbackend = "{backend}"\n'
    if name == "codex":
        config += f"[plugins.codex]\ncommand = {json.dumps(str(find_codex()))}\n"
    with Daemon(Path(logs), config, env={"PATH": PATH}) as daemon:
        daemon.call("host.keep_alive", reason="verification")
        for other in AGENTS.keys() - {"native", "codex", name}:  # or doctor would start them all
            daemon.call("config.set", key=f"harnesses.{other}.enabled", value=False)
        with serving(daemon.workspace) as (address, arrived):
            print(json.dumps(attempt(name, daemon, address, arrived)))


if __name__ == "__main__":
    main(*sys.argv[1:])
