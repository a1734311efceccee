"""Two turns, one tool call and a cancel against a real model: yours, or else the built-in one.

It spends tokens. The daemon is a scratch one, with a copy of your model settings and keys.
`HOSTD_VERIFY_RUNTIMES=native,codex` selects runtimes. The default adds your first ACP harness.
"""

import json
import os
import re
import secrets
import time
import tomllib
import traceback
from contextlib import contextmanager
from pathlib import Path

import pytest
import tomlkit

from verify.kit import Daemon, wait_until

TURN_SECONDS = 1_800
"""The first turn may download the built-in model."""
SILENT_SECONDS = 30

_DELTAS = ("text.delta", "reasoning.delta")
_SECRET_NAME = re.compile(r"key|token|secret|password|authorization|cookie", re.IGNORECASE)
_SCRATCH_VARIABLES = ("HOME", "TMPDIR", "PATH", "CODEX_HOME")

RUNTIMES = os.environ.get("HOSTD_VERIFY_RUNTIMES", "").replace(",", " ").split()

pytestmark = [
    pytest.mark.on_request("it spends your tokens or downloads a model: make verify-live"),
    pytest.mark.evidence("real model"),
    pytest.mark.timeout(2 * TURN_SECONDS),
]


class User:
    """What the user has set up, of which only what leads to a model is passed on."""

    def __init__(self):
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

    def hide(self, text):
        for secret in self.secrets:
            text = text.replace(secret, "[hidden]")
        return text

    @contextmanager
    def hiding_secrets(self):
        """A failure may quote a provider, so it is reported without credentials."""
        try:
            yield
        except Exception:
            raise pytest.fail.Exception(self.hide(traceback.format_exc()), pytrace=False) from None

    def _saved(self):
        return json.loads(self.auth) if self.auth.strip() else {}


def _text(path):
    return path.read_text("utf-8-sig") if path.exists() else ""


def _secrets(value, *, named=False):
    if isinstance(value, dict):
        for name, inner in value.items():
            is_secret = name != "env_key" and bool(_SECRET_NAME.search(name))
            yield from _secrets(inner, named=named or is_secret)
    elif isinstance(value, list):
        for inner in value:
            yield from _secrets(inner, named=named)
    elif named and isinstance(value, str):
        yield value


@pytest.fixture
def user():
    return User()


@pytest.fixture(params=RUNTIMES or ["native", "codex", None], ids=lambda name: name or "harness")
def runtime(request, user):
    if not (request.param or user.harnesses):
        pytest.skip("an ACP harness brings its own model: add [harnesses.NAME] to try one")
    return request.param or user.harnesses[0]


@pytest.fixture
def daemon(user, artifacts, measure):
    """Fails the test if its logs hold a credential, which it then removes from them."""
    try:
        with user.hiding_secrets(), Daemon(artifacts, env=user.env, start=False) as daemon:
            (daemon.home / "config.toml").write_text(tomlkit.dumps(user.config))
            if user.auth:
                (daemon.home / "auth.json").touch(mode=0o600)
                (daemon.home / "auth.json").write_text(user.auth)
            daemon.start()
            model = daemon.call("model.describe", session_id=daemon.session())
            measure(provider=model["provider"], model=model["model"] or "the built-in one")
            measure(credentials_searched_for=len(user.secrets))
            yield daemon
    finally:
        leaking = []
        for file in filter(Path.is_file, artifacts.rglob("*")):
            text = file.read_text(errors="replace")
            if text != user.hide(text):
                leaking.append(file.name)
                file.write_text(user.hide(text))
    assert leaking == [], "these logs held a credential"


def test_it_calls_a_tool_and_recalls_the_value_in_the_next_turn(runtime, daemon, user, measure):
    def ask(task):
        params = {"session_id": session, "input": task}
        result = daemon.client.call("turn.run", params, timeout=TURN_SECONDS)
        assert result["status"] == "completed", result["error"]
        return result["text"]

    number = str(1_000 + secrets.randbelow(9_000))
    (file := daemon.workspace / "code.txt").write_text(f"{number}\n")
    with user.hiding_secrets():
        session = daemon.session(runtime=runtime, approvals="deny")
        answer = ask("Run `cat code.txt` and tell me the number in it.")
        calls = [json.dumps(call["arguments"]) for call in daemon.events(session, "tool.started")]
        measure(calls=[user.hide(call)[:200] for call in calls], answer=user.hide(answer)[:300])
        assert any(number in call["output"] for call in daemon.events(session, "tool.finished"))
        assert number in answer
        file.unlink()
        assert number in ask("Which number was that? Answer from memory.")


def test_a_turn_is_cancelled(runtime, daemon, user, measure):
    seen = set()

    def has(*types):
        daemon.client.receive(0.05)
        seen.update(event["type"] for event in daemon.client.take_events(session))
        return not seen.isdisjoint(types)

    with user.hiding_secrets():
        session = daemon.session(runtime=runtime, approvals="deny")
        daemon.client.subscribe(session)
        task = "Write a story of 2000 words about a lighthouse."
        daemon.call("turn.start", session_id=session, input=task)
        # Some harnesses send nothing until the end, so the wait has a limit.
        wait_until(lambda: has(*_DELTAS, "turn.finished"), SILENT_SECONDS)
        measure(while_streaming=has(*_DELTAS))
        started = time.monotonic()
        daemon.call("turn.cancel", session_id=session)
        wait_until(lambda: has("turn.finished"))
        measure(seconds=round(time.monotonic() - started, 2))
        assert [end["status"] for end in daemon.events(session, "turn.finished")] == ["aborted"]
