"""The harnesses behind one interface. Each keeps its sessions on disk and streams events."""

import socket
import subprocess
import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import psutil

from hostd.client import stop_daemon
from hostd.home import Home

from ..kit import CHECKOUT, NotRun, interpreter, scratch_environment
from .lines import Lines

CLAUDE_CODE = CHECKOUT / ".tools" / "claude-code"


@dataclass(frozen=True)
class Place:
    folder: Path
    """Scratch, for one harness alone."""
    workspace: Path
    model_url: str


class Program(ABC):
    """A harness as a command line."""

    def __init__(self, place: Place) -> None:
        self.place = place
        self.env = scratch_environment(place.folder)

    @abstractmethod
    def command(self, prompt: str) -> list[str]:
        """The command that prints the answer to one prompt."""


class Harness(Program):
    """A harness that can also run as a server."""

    lines: Lines
    pid: int
    streamed = 0
    """Characters of text deltas that have reached the client."""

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

    def rss_mib(self) -> float:
        server = psutil.Process(self.pid)
        tree = [server, *server.children(recursive=True)]
        return sum(process.memory_info().rss for process in tree) / (1 << 20)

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
            )
        stack.callback(_end, process)
        self.pid, self.lines = process.pid, stack.enter_context(closing(Lines(ours)))


class Hostd(Harness):
    """As shipped: the configuration names the model, and nothing else."""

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

    def __init__(self, place: Place) -> None:
        super().__init__(place)
        self.home.config.write_text(f'model_edit_style = "replace"\n{self.home.config.read_text()}')


class HostdOnLandlock(Hostd):
    """As on a machine without bubblewrap."""

    def __init__(self, place: Place) -> None:
        super().__init__(place)
        with self.home.config.open("a") as config:
            config.write('[plugins.sandbox]\nbackend = "landlock"\n')


class Codex(Harness):
    """With all that calls home turned off, and also all that is known to slow it down."""

    def __init__(self, place: Place) -> None:
        super().__init__(place)
        try:
            from codex_cli_bin import bundled_codex_path  # type: ignore[import-untyped]
        except ImportError:
            raise NotRun("Codex is missing: pip install openai-codex-cli-bin") from None
        self._program = str(bundled_codex_path())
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


class ClaudeCode(Program):
    """One `claude -p` for each prompt, with all that calls home turned off. It has no server."""

    def __init__(self, place: Place) -> None:
        super().__init__(place)
        program = next(CLAUDE_CODE.glob("node_modules/@anthropic-ai/claude-code-*/claude"), None)
        if program is None:
            raise NotRun("Claude Code is missing: install npm, and run make bench")
        self._program = str(program)
        self.env |= {
            "ANTHROPIC_BASE_URL": place.model_url.removesuffix("/v1"),
            "ANTHROPIC_API_KEY": "scripted",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        }

    def command(self, prompt: str) -> list[str]:
        return [self._program, "-p", prompt, "--allowedTools", "Bash"]


class Dsh(Harness):
    """DeepSeek Harness in its default profile, without the Python launcher in front of it."""

    profile = "sdk"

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
        self._serve_on_stdio(stack, [self._program, "--profile", self.profile])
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


class DshMinimal(Dsh):
    """Its smallest profile, which has no sandbox."""

    profile = "sdk-minimal"


def _end(process: subprocess.Popen[bytes]) -> None:
    process.terminate()
    with suppress(subprocess.TimeoutExpired):
        process.wait(5)
    process.kill()
    process.wait()
