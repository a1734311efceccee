"""Two turns, one tool call and a cancel against a real model: yours, or else the built-in one.

It spends tokens. The daemon is a scratch one, with a copy of your model settings and keys.
`HOSTD_VERIFY_RUNTIMES=native,codex` selects runtimes; the default adds each of your harnesses.
"""

import json
import os
import re
import secrets
import sys
import time
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import tomlkit

from .kit import Check, Daemon, Failed, NotRun, Report, wait_until

TURN_SECONDS = 1_800
"""The first turn may download the built-in model."""
SILENT_SECONDS = 30

_DELTAS = ("text.delta", "reasoning.delta")
_SECRET_NAME = re.compile(r"key|token|secret|password|authorization|cookie", re.IGNORECASE)
_SCRATCH_VARIABLES = ("HOME", "TMPDIR", "PATH", "CODEX_HOME")


class User:
    """What the user has set up, of which only what leads to a model is passed on."""

    def __init__(self) -> None:
        home = Path(os.environ.get("HOSTD_HOME") or "~/.hostd").expanduser()
        config = tomllib.loads(_text(home / "config.toml"))
        plugins = config.get("plugins", {})
        cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "hostd/models"
        local = {"cache_dir": str(cache)} | plugins.get("local", {})
        local["cache_dir"] = str(Path(local["cache_dir"]).expanduser())
        self.harnesses = list(config.get("harnesses", {}))
        self.config = {
            name: value
            for name, value in config.items()
            if name.startswith("model") or name == "harnesses"
        } | {"plugins": {"local": local, "codex": plugins.get("codex", {})}}
        self.auth = _text(home / "auth.json")
        self.env = {
            name: value
            for name, value in os.environ.items()
            if name not in _SCRATCH_VARIABLES and not name.startswith(("HOSTD_", "XDG_"))
        }
        providers = config.get("model_providers", {}).values()
        named = [self.env.get(provider.get("env_key", ""), "") for provider in providers]
        found = [*named, *_secrets([self.env, self.config]), *_secrets(self._saved(), named=True)]
        self.secrets = sorted({each for each in found if len(each) >= 8}, key=len, reverse=True)

    def hide(self, text: str) -> str:
        for secret in self.secrets:
            text = text.replace(secret, "[hidden]")
        return text

    def _saved(self) -> Any:
        return json.loads(self.auth) if self.auth.strip() else {}


def _text(path: Path) -> str:
    return path.read_text("utf-8-sig") if path.exists() else ""


def _secrets(value: Any, *, named: bool = False) -> Iterator[str]:
    if isinstance(value, dict):
        for name, inner in value.items():
            is_secret = name != "env_key" and bool(_SECRET_NAME.search(name))
            yield from _secrets(inner, named=named or is_secret)
    elif isinstance(value, list):
        for inner in value:
            yield from _secrets(inner, named=named)
    elif named and isinstance(value, str):
        yield value


class Trial:
    """One runtime's session."""

    def __init__(self, daemon: Daemon, user: User, runtime: str) -> None:
        self._daemon = daemon
        self._user = user
        self._session = daemon.session(runtime=runtime, approvals="deny")
        self._number = str(1_000 + secrets.randbelow(9_000))
        self._file = daemon.workspace / "code.txt"
        self._was_read = False

    def call_a_tool(self, check: Check) -> None:
        self._file.write_text(f"{self._number}\n")
        answer, calls = self._turn("Run `cat code.txt` and tell me the number in it.", check)
        self._was_read = any(self._number in call["output"] for call in calls)
        check.expect(self._was_read, "a tool read the file")
        check.expect(self._number in answer, "the answer has the file's number")

    def recall(self, check: Check) -> None:
        if not self._was_read:
            raise NotRun("the first turn read nothing")
        self._file.unlink()
        answer, _ = self._turn("Which number was that? Answer from memory.", check)
        check.expect(self._number in answer, "the answer has the number, though the file is gone")

    def cancel(self, check: Check) -> None:
        daemon, session = self._daemon, self._session
        seen = daemon.events(session)[-1]["seq"]
        task = "Write a story of 2000 words about a lighthouse."
        daemon.client.subscribe(session, after=seen)
        daemon.call("turn.start", session_id=session, input=task)
        heard: set[str] = set()

        def has(*kinds: str) -> bool:
            daemon.client.receive(0.05)
            heard.update(event["type"] for event in daemon.client.take_events(session))
            return not heard.isdisjoint(kinds)

        # Some harnesses send nothing until the end, so the wait has a limit.
        wait_until(lambda: has(*_DELTAS, "turn.finished"), SILENT_SECONDS)
        streaming = has(*_DELTAS)

        def endings() -> list[str]:
            return [e["status"] for e in daemon.events(session, "turn.finished") if e["seq"] > seen]

        started = time.monotonic()
        daemon.call("turn.cancel", session_id=session)
        wait_until(endings)
        check.record(while_streaming=streaming, seconds=round(time.monotonic() - started, 2))
        check.equal(endings(), ["aborted"], "the turn's endings")

    def _turn(self, task: str, check: Check) -> tuple[str, list[dict[str, Any]]]:
        params = {"session_id": self._session, "input": task}
        result = self._daemon.client.call("turn.run", params, timeout=TURN_SECONDS)
        events = self._daemon.events(self._session)
        own = [event for event in events if event.get("turn_id") == result["turn_id"]]
        asked = [json.dumps(e["arguments"]) for e in own if e["type"] == "tool.started"]
        hide = self._user.hide
        check.record(calls=[hide(each)[:200] for each in asked], answer=hide(result["text"])[:300])
        check.expect(result["status"] == "completed", "the turn completes", result["error"])
        return result["text"], [event for event in own if event["type"] == "tool.finished"]


@contextmanager
def discreetly(report: Report, user: User, name: str) -> Iterator[Check]:
    """A check whose failure, which may quote a provider, holds no credential."""
    with report.check(name) as check:
        try:
            yield check
        except NotRun:
            raise
        except Exception as error:
            cause = str(error) if isinstance(error, Failed) else repr(error)
            raise Failed(user.hide(cause)) from None


def try_runtimes(report: Report, user: User) -> None:
    chosen = os.environ.get("HOSTD_VERIFY_RUNTIMES", "").replace(",", " ").split()
    with Daemon(report.logs, env=user.env, start=False) as daemon:
        (daemon.home / "config.toml").write_text(tomlkit.dumps(user.config))
        if user.auth:
            (daemon.home / "auth.json").touch(mode=0o600)
            (daemon.home / "auth.json").write_text(user.auth)
        daemon.start()
        with discreetly(report, user, "there is a real model") as check:
            model = daemon.call("model.describe", session_id=daemon.session())
            check.expect(model["provider"], "a provider is chosen")
            check.record(provider=model["provider"], model=model["model"] or "the built-in one")
        for runtime in chosen or ["native", "codex", *user.harnesses]:
            trial = Trial(daemon, user, runtime)
            for name, step in (
                ("calls a tool and reports its value", trial.call_a_tool),
                ("recalls the value in the next turn", trial.recall),
                ("is cancelled", trial.cancel),
            ):
                with discreetly(report, user, f"{runtime} {name}") as check:
                    step(check)
    if not chosen and not user.harnesses:
        report.not_run("an ACP harness", "it brings its own model: add [harnesses.NAME] to try one")


def no_credential_is_kept(report: Report, user: User, check: Check) -> None:
    if not user.secrets:
        raise NotRun("no credential was in use")
    telling = []
    for file in filter(Path.is_file, report.folder.rglob("*")):
        text = file.read_text(errors="replace")
        if text != user.hide(text):
            telling.append(file.name)
            file.write_text(user.hide(text))
    check.equal(telling, [], "the logs that held a credential")


def main() -> int:
    user = User()
    with Report("live", "real model") as report:
        try_runtimes(report, user)
        with report.check("no credential is in the logs") as check:
            no_credential_is_kept(report, user, check)
    return report.exit_code


if __name__ == "__main__":
    sys.exit(main())
