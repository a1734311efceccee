"""Runs the real command against a real daemon, with or without a terminal."""

import os
import re
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress

import pexpect
import pyte
import pytest

from hostd.client import Disconnected, SyncClient, stop_daemon
from hostd.testing.scripted import ScriptedModel


class Hostd:
    def __init__(self, home, folder, stack):
        self.home = home
        self.folder = folder
        self.program = [sys.executable, "-m", "hostd"]
        self.env = {"PATH": os.defpath, "HOME": str(home), "HOSTD_HOME": str(home), "TERM": "xterm"}
        self.env["LANG"] = "C.UTF-8"
        self.env["HOSTD_SYSTEM_CLAUDE"] = str(home / "no-claude-code")
        self.identity = {}
        self._stack = stack

    def use(self, model):
        self.home.mkdir(exist_ok=True)
        (self.home / "config.toml").write_text(
            'model = "m"\nmodel_provider = "scripted"\nsandbox_mode = "danger-full-access"\n'
            f'[model_providers.scripted]\nbase_url = "{model.url}"\n'
        )
        with suppress(Disconnected), self.client() as client:
            client.call("config.reload")

    def client(self):
        return SyncClient(self.home, start=False, reconnect=False)

    def start(self, *args, env=None, **options):
        """With no controlling terminal, as in CI."""
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **self.identity, **options}
        process = subprocess.Popen(
            [*self.program, *args],
            stdin=subprocess.PIPE,
            cwd=self.folder,
            env=self.env | (env or {}),
            encoding="utf-8",
            start_new_session=True,
            **options,
        )
        self._stack.enter_context(process)
        self._stack.callback(process.kill)
        return process

    def __call__(self, *args, input="", **options):
        process = self.start(*args, **options)
        stdout, stderr = process.communicate(input)
        return subprocess.CompletedProcess(args, process.returncode, stdout, stderr)

    def at_terminal(self, line, size=(100, 100), **env):
        """Run a shell line in which `hostd` is the command."""
        script = f'hostd() {{ exec "{sys.executable}" -m hostd "$@"; }}; {line}'
        terminal = Terminal("sh", ["-c", script], size, cwd=self.folder, env=self.env | env)
        self._stack.callback(terminal.close)
        return terminal

    def chat(self, options="", **how):
        """The chat, once it takes keys."""
        terminal = self.at_terminal(f"hostd {options}", **how)
        terminal.shows(" · danger")
        return terminal


TOKENS = re.compile(r"^[\d,]+ tokens in.*\n", re.MULTILINE)


class Terminal(pexpect.spawn):
    def __init__(self, program, args, size, **options):
        super().__init__(program, args, encoding="utf-8", dimensions=size, timeout=60, **options)
        self.delaybeforesend = None
        self.ptyproc.delayafterclose = 0.01
        self.logfile_read = self
        self.received = ""
        self._display = pyte.HistoryScreen(size[1], size[0], history=10_000)
        self._emulator = pyte.Stream(self._display)

    def write(self, text):
        self.received += text
        self._emulator.feed(text)

    def finish(self):
        self.expect(pexpect.EOF)
        return self.wait()

    def enter(self, text):
        self.send(f"{text}\r")

    def shows(self, text):
        self.until(lambda screen: text in screen)

    def until(self, holds):
        """Wait for a screen, as it is or without the lines that give each turn's tokens."""
        while not (holds(self.screen) or holds(TOKENS.sub("", self.screen))):
            try:
                self.read_nonblocking(1 << 16, 30)
            except (pexpect.EOF, pexpect.TIMEOUT):
                pytest.fail(f"The terminal stayed at:\n{self.screen}")

    @property
    def screen(self):
        """What a person would see, scrolling back included."""
        display = self._display
        rows = [*display.history.top, *(display.buffer[row] for row in range(display.lines))]
        lines = ("".join(row[x].data for x in range(max(row, default=-1) + 1)) for row in rows)
        return "\n".join(line.rstrip() for line in lines).strip()


@contextmanager
def _hostd_in(home, folder):
    folder.mkdir()
    with ExitStack() as stack:
        yield Hostd(home, folder, stack)


@pytest.fixture(scope="session")
def _shared_home(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    yield home
    stop_daemon(home)


@pytest.fixture
def model():
    with ScriptedModel() as model:
        yield model


@pytest.fixture
def hostd(_shared_home, tmp_path, model):
    """The command, with a daemon that tests share."""
    with _hostd_in(_shared_home, tmp_path / "work") as hostd:
        hostd.use(model)
        yield hostd


@pytest.fixture
def fresh(tmp_path):
    """The command, in a home where no daemon has run."""
    with _hostd_in(tmp_path / "home", tmp_path / "work") as hostd:
        yield hostd
        stop_daemon(hostd.home)
