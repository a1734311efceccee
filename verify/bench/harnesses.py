"""The harnesses behind one interface. Each keeps its sessions on disk and streams events."""

import json
import os
import socket
import subprocess
import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import ClassVar, Self

from hostd.client import stop_daemon
from hostd.home import Home

from ..kit import CHECKOUT, NotRun, interpreter, scratch_environment
from ..kit.codex import find_codex
from .lines import Lines

_CLAUDE_CODE = CHECKOUT / ".tools/claude-code/node_modules/@anthropic-ai/claude-code"
_OPENCODE = CHECKOUT / ".tools/agents/node_modules/opencode-ai"


@dataclass(frozen=True)
class Place:
    folder: Path
    """Scratch, for one harness alone."""
    workspace: Path
    model_url: str


class Harness(ABC):
    """A harness as a command line, and as a server."""

    name: ClassVar[str]
    lines: Lines
    pid: int
    streamed = 0
    """Characters of text deltas that have reached the client."""

    def __init__(self, place: Place) -> None:
        self.place = place
        self.env = scratch_environment(place.folder)
        # All search with the ripgrep that comes with Codex. opencode would download its own.
        self.env["PATH"] += f"{os.pathsep}{find_codex().parents[1] / 'codex-path'}"

    @abstractmethod
    def command(self, prompt: str) -> list[str]:
        """The command that prints the answer to one prompt."""

    @abstractmethod
    def _serve(self, stack: ExitStack) -> None:
        """Start the long-running server, and set `lines` and `pid`."""

    @abstractmethod
    def sessions(self, count: int) -> list[str]: ...

    @abstractmethod
    def turns(self, sessions: Sequence[str], prompt: str) -> list[str]:
        """Run a turn in each session, all at once, and return the answers."""

    @contextmanager
    def serving(self) -> Iterator[Self]:
        with ExitStack() as stack:
            self._serve(stack)
            yield self

    def _serve_on_stdio(self, stack: ExitStack, argv: Sequence[str]) -> None:
        ours, theirs = socket.socketpair()
        with theirs, (self.place.folder / "stderr").open("ab") as errors:
            process = subprocess.Popen(
                argv,
                cwd=self.place.workspace,
                env=self.env,
                stdin=theirs.fileno(),
                stdout=theirs.fileno(),
                stderr=errors,
                start_new_session=True,  # as hostd's daemon has; Linux shares CPU out by session
            )
        stack.callback(_end, process)
        self.pid, self.lines = process.pid, stack.enter_context(closing(Lines(ours)))


class Hostd(Harness):
    """As shipped: the configuration names the model, and nothing else."""

    name = "hostd"

    def __init__(self, place: Place) -> None:
        super().__init__(place)
        self.home = Home(self.env["HOSTD_HOME"])
        self.home.create()
        self.home.config.write_text(
            'model = "gpt-5.5"\nmodel_provider = "instant"\n'
            f'[model_providers.instant]\nbase_url = "{place.model_url}"\n'
        )
        self._program = str(Path(interpreter()).with_name("hostd"))

    def command(self, prompt: str) -> list[str]:
        return [self._program, "run", prompt]

    def stop(self) -> None:
        stop_daemon(self.home.path)

    def _serve(self, stack: ExitStack) -> None:
        stack.callback(self.stop)
        start = [self._program, "call", "host.info"]
        subprocess.run(start, env=self.env, stdout=subprocess.DEVNULL, check=True)
        connection = socket.socket(socket.AF_UNIX)
        self.lines = stack.enter_context(closing(Lines(connection)))
        with self.home.socket_address() as address:
            connection.connect(address)
        self.pid = self.lines.call("host.info")["pid"]

    def sessions(self, count: int) -> list[str]:
        settings = {"cwd": str(self.place.workspace)}
        created = self.lines.call_all("session.create", [settings] * count)
        sessions = [each["session_id"] for each in created]
        self.lines.call_all("session.subscribe", ({"session_id": each} for each in sessions))
        return sessions

    def turns(self, sessions: Sequence[str], prompt: str) -> list[str]:
        for session in sessions:
            self.lines.send("turn.run", {"session_id": session, "input": prompt})
        answers: list[str] = []
        while len(answers) < len(sessions):
            match self.lines.receive():
                case {"params": {"type": "text.delta", "text": text}}:
                    self.streamed += len(text)
                case {"result": {"text": text, "error": error}}:  # by now the turn is on disk
                    answers.append(error or text)
        return answers


class HostdWithFileTools(Hostd):
    """With the tools for a model that was not trained on `apply_patch`."""

    name = "hostd with file tools"

    def __init__(self, place: Place) -> None:
        super().__init__(place)
        self.home.config.write_text(f'model_edit_style = "replace"\n{self.home.config.read_text()}')


class Codex(Harness):
    """With all that calls home turned off, and also all that is known to slow it down."""

    name = "Codex"

    def __init__(self, place: Place) -> None:
        super().__init__(place)
        self._program = str(find_codex())
        home = place.folder / "codex"
        home.mkdir()
        self.env["CODEX_HOME"] = str(home)
        config = Path(__file__).with_name("codex.toml").read_text()
        (home / "config.toml").write_text(f'{config}base_url = "{place.model_url}"\n')

    def command(self, prompt: str) -> list[str]:
        return [self._program, "exec", prompt]

    def _serve(self, stack: ExitStack) -> None:
        self._serve_on_stdio(stack, [self._program, "app-server"])
        self.lines.call("initialize", {"clientInfo": {"name": "bench", "version": "1"}})
        self.lines.send("initialized", answered=False)

    def sessions(self, count: int) -> list[str]:
        started = self.lines.call_all("thread/start", [{"cwd": str(self.place.workspace)}] * count)
        return [each["thread"]["id"] for each in started]

    def turns(self, sessions: Sequence[str], prompt: str) -> list[str]:
        for session in sessions:
            parts = [{"type": "text", "text": prompt}]
            self.lines.send("turn/start", {"threadId": session, "input": parts})
        answers: list[str] = []
        running = len(sessions)
        while running:
            match self.lines.receive():
                case {"method": "item/agentMessage/delta", "params": {"delta": text}}:
                    self.streamed += len(text)
                case {"method": "item/completed", "params": {"item": {"text": text}}}:
                    answers.append(text)
                case {"method": "turn/completed"}:
                    running -= 1
        return answers


class ClaudeCode(Harness):
    """With all that calls home turned off. It has no sandbox by default, and no shared server."""

    name = "Claude Code"
    _options: Sequence[str] = ("--allowedTools", "Bash,Read,Edit", "--permission-mode", "default")

    def __init__(self, place: Place) -> None:
        super().__init__(place)
        program = next(_CLAUDE_CODE.parent.glob("claude-code-*/claude"), None)
        if program is None:
            raise NotRun("Claude Code is missing: install npm, and run make bench")
        self._program = str(program)
        self.env |= {
            "ANTHROPIC_BASE_URL": place.model_url.removesuffix("/v1"),
            "ANTHROPIC_API_KEY": "scripted",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        }

    def command(self, prompt: str) -> list[str]:
        return [self._program, "-p", prompt, *self._options]

    def _serve(self, stack: ExitStack) -> None:
        self._session = stack.enter_context(ExitStack())

    def sessions(self, count: int) -> list[str]:
        """A session is a process, which here replaces the previous one."""
        if count > 1:
            raise NotRun("a process serves one session")
        self._session.close()
        formats = ["--input-format", "stream-json", "--output-format", "stream-json", "--verbose"]
        self._serve_on_stdio(self._session, [self._program, "-p", *formats, *self._options])
        return [str(self.pid)]

    def turns(self, sessions: Sequence[str], prompt: str) -> list[str]:
        self.lines.write({"type": "user", "message": {"role": "user", "content": prompt}})
        while (message := self.lines.receive())["type"] != "result":
            pass
        return [message["result"]]


class SandboxedClaudeCode(ClaudeCode):
    """With its sandbox turned on, which takes bubblewrap and socat."""

    name = "Claude Code with its sandbox"
    _options = (*ClaudeCode._options, "--settings", '{"sandbox": {"enabled": true}}')


class Opencode(Harness):
    """With all that calls home turned off. It has no sandbox. Its server speaks ACP."""

    name = "opencode"

    def __init__(self, place: Place) -> None:
        super().__init__(place)
        if not (program := _OPENCODE / "bin/opencode.exe").exists():
            raise NotRun("opencode is missing: install micromamba, and run make bench")
        self._program = str(program)
        provider = {
            "npm": "@ai-sdk/openai-compatible",
            "options": {"baseURL": place.model_url},
            "models": {"scripted": {"limit": {"context": 400_000, "output": 32_000}}},
        }
        config = {"model": "instant/scripted", "provider": {"instant": provider}}
        self.env["OPENCODE_CONFIG_CONTENT"] = json.dumps(config)
        for feature in ("MODELS_FETCH", "AUTOUPDATE", "LSP_DOWNLOAD", "DEFAULT_PLUGINS"):
            self.env[f"OPENCODE_DISABLE_{feature}"] = "1"
        # As after a first start with a network. Else each start would try to install this package.
        folder = Path(self.env["HOME"], ".config/opencode")
        (folder / "node_modules").mkdir(parents=True)
        lock = {"packages": {"": {"dependencies": {"@opencode-ai/plugin": "*"}}}}
        (folder / "package-lock.json").write_text(json.dumps(lock))

    def command(self, prompt: str) -> list[str]:
        return [self._program, "run", prompt]

    def _serve(self, stack: ExitStack) -> None:
        self._serve_on_stdio(stack, [self._program, "acp"])
        self.lines.call("initialize", {"protocolVersion": 1, "clientCapabilities": {}})

    def sessions(self, count: int) -> list[str]:
        settings = {"cwd": str(self.place.workspace), "mcpServers": []}
        created = self.lines.call_all("session/new", [settings] * count)
        return [each["sessionId"] for each in created]

    def turns(self, sessions: Sequence[str], prompt: str) -> list[str]:
        for session in sessions:
            parts = [{"type": "text", "text": prompt}]
            self.lines.send("session/prompt", {"sessionId": session, "prompt": parts})
        answers = dict.fromkeys(sessions, "")
        running = len(sessions)
        while running:
            match self.lines.receive():
                case {"params": {"update": {"sessionUpdate": "agent_message_chunk"}} as params}:
                    answers[params["sessionId"]] += params["update"]["content"]["text"]
                case {"result": {"stopReason": _}}:
                    running -= 1
        return list(answers.values())


class Dsh(Harness):
    """DeepSeek Harness in its default profile, without the Python launcher in front of it."""

    name = "dsh"

    def __init__(self, place: Place) -> None:
        super().__init__(place)
        try:
            import deepseek_harness_runtime as runtime  # type: ignore[import-untyped]
        except ImportError:
            raise NotRun("DeepSeek Harness is missing: pip install deepseek-harness-sdk") from None
        self._program = str(runtime.bundled_runtime_path())
        self.env |= {
            "DSH_HOME": str(place.folder / "dsh"),
            "DSH_TELEMETRY_DISABLED": "1",
            "DEEPSEEK_BASE_URL": place.model_url.removesuffix("/v1"),
            "DEEPSEEK_API_KEY": "scripted",
        }

    def command(self, prompt: str) -> list[str]:
        return [self._program, "headless", prompt]

    def _serve(self, stack: ExitStack) -> None:
        self._serve_on_stdio(stack, [self._program, "--profile", "sdk"])
        model = {"provider": "deepseek-official", "model": "deepseek-v4-flash"}
        self.lines.call("initialize", {"cwd": str(self.place.workspace), **model})

    def sessions(self, count: int) -> list[str]:
        return [f"session-{uuid.uuid4().hex}" for _ in range(count)]  # the first prompt makes one

    def turns(self, sessions: Sequence[str], prompt: str) -> list[str]:
        for session in sessions:
            parts = [{"type": "text", "text": prompt}]
            self.lines.send("session/prompt", {"sessionId": session, "contentBlocks": parts})
        answers: dict[str, str] = {}
        running = len(sessions)
        while running:
            match self.lines.receive().get("params"):
                case {"sessionId": session, "event": {"type": "assistant/message", "data": data}}:
                    parts = data.get("message", data)["content"]
                    answers[session] = "".join(part.get("text", "") for part in parts)
                case {"event": {"type": "turn/end"}}:
                    running -= 1
        return list(answers.values())


def peer_versions() -> Iterator[str]:
    for name, package in (("Codex", "openai-codex-cli-bin"), ("dsh", "deepseek-harness-sdk")):
        with suppress(metadata.PackageNotFoundError):
            yield f"{name} {metadata.version(package)}"
    for name, folder in (("Claude Code", _CLAUDE_CODE), ("opencode", _OPENCODE)):
        with suppress(FileNotFoundError):
            yield f"{name} {json.loads((folder / 'package.json').read_bytes())['version']}"


def _end(process: subprocess.Popen[bytes]) -> None:
    process.terminate()
    with suppress(subprocess.TimeoutExpired):
        process.wait(5)
    process.kill()
    process.wait()
