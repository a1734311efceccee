"""The real job: a repository, a long history, and 30 steps in each harness's own tools."""

import shlex
import shutil
import subprocess
import sys
import time
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from importlib import resources
from pathlib import Path

from hostd.testing.scripted import Call

HISTORY_TOKENS = 150_000
_BYTES_PER_TOKEN, _BYTES_PER_READ = 4, 10_000
_TESTS, _TEST_CLASS = "jsonschema/tests/test_utils.py", "class TestEqual(TestCase):"
_TOPICS = {
    "_format": "class FormatChecker",
    "_keywords": "def patternProperties",
    "_types": "class TypeChecker",
    "_utils": "def find_additional_properties",
    "exceptions": "def best_match",
    "protocols": "class Validator",
}


@dataclass(frozen=True)
class Run:
    """A step that is a command. Its result must contain `proof`."""

    command: str
    proof: str

    def call(self, tools: Collection[str], workspace: Path) -> Call:
        if "exec_command" in tools:
            return Call("exec_command", {"cmd": self.command})
        if "bash" in tools:
            return Call("bash", {"command": self.command, "description": "Run it"})
        return Call("Bash" if "Bash" in tools else "shell", {"command": self.command})


@dataclass(frozen=True)
class Search(Run):
    pattern: str

    def call(self, tools: Collection[str], workspace: Path) -> Call:
        if "grep" in tools:
            return Call("grep", {"pattern": self.pattern})
        return super().call(tools, workspace)


@dataclass(frozen=True)
class Read(Run):
    path: str

    def call(self, tools: Collection[str], workspace: Path) -> Call:
        if tool := _offered(tools, "read_file", "Read", "read"):
            return Call(tool, _spelled(tools, file_path=str(workspace / self.path)))
        return super().call(tools, workspace)


@dataclass(frozen=True)
class AddTest:
    """A step that edits a file. The next run of the tests proves it."""

    name: str
    command = proof = ""

    def call(self, tools: Collection[str], workspace: Path) -> Call:
        added = [f"    def {self.name}(self):", "        self.assertTrue(equal([1], [1.0]))", ""]
        if tool := _offered(tools, "edit_file", "Edit", "edit"):
            path, new = str(workspace / _TESTS), "\n".join([_TEST_CLASS, *added])
            arguments = _spelled(tools, file_path=path, old_string=_TEST_CLASS, new_string=new)
            return Call(tool, arguments)
        hunk = "\n+".join([f"@@\n {_TEST_CLASS}", *added])
        patch = f"*** Begin Patch\n*** Update File: {_TESTS}\n{hunk}\n*** End Patch\n"
        return Call("apply_patch", {"input": patch})


def _offered(tools: Collection[str], *names: str) -> str | None:
    return next((name for name in names if name in tools), None)


def _spelled(tools: Collection[str], **arguments: str) -> dict[str, str]:
    """opencode, known by its tool `todowrite`, has the same arguments in camel case."""
    if "todowrite" not in tools:
        return arguments
    camel = {"file_path": "filePath", "old_string": "oldString", "new_string": "newString"}
    return {camel[name]: value for name, value in arguments.items()}


def _steps() -> Iterator[Run | AddTest]:
    python = shlex.quote(sys.executable)
    for module, definition in _TOPICS.items():
        path, test = f"jsonschema/{module}.py", f"test_about_{module.strip('_')}"
        yield Search(f"rg -n '{definition}' .", f"{module}.py", definition)
        yield Read(f"cat {path}", definition, path)
        yield Read(f"cat {_TESTS}", _TEST_CLASS, _TESTS)
        yield AddTest(test)
        yield Run(f"{python} -m unittest -v {_TESTS}", f"{test}) ... ok")


STEPS = list(_steps())


@cache
def history() -> list[Run]:
    """Reads of source code that fill the context. Each is below every harness's output limit."""
    lexers = Path(str(resources.files("pygments"))) / "lexers"
    reads = []
    for file in sorted(lexers.glob("[a-z]*.py")):
        text = file.read_text(encoding="utf-8")
        if text.isascii() and len(text) > _BYTES_PER_READ:
            command = f"head -c {_BYTES_PER_READ} pygments/lexers/{file.name}"
            reads.append(Run(command, text[:_BYTES_PER_READ].strip()))
    return reads[: HISTORY_TOKENS * _BYTES_PER_TOKEN // _BYTES_PER_READ]


def create_repository(workspace: Path, env: Mapping[str, str]) -> None:
    """jsonschema with its tests, and Pygments, in the versions that uv.lock names."""
    for package in ("jsonschema", "pygments"):
        compiled = shutil.ignore_patterns("__pycache__")
        shutil.copytree(str(resources.files(package)), workspace / package, ignore=compiled)
    (workspace / ".gitignore").write_text("__pycache__/\n")
    git = ["git", "-c", "user.name=bench", "-c", "user.email=bench@example.invalid"]
    for step in (["init", "-q"], ["add", "."], ["commit", "-qm", "Start"]):
        subprocess.run([*git, *step], cwd=workspace, env=env, check=True)


def commands_alone(workspace: Path, env: Mapping[str, str]) -> float:
    """Milliseconds for the steps' commands with no harness."""
    started = time.perf_counter()
    for command in filter(None, (step.command for step in STEPS)):
        argv = ["bash", "-c", command]
        subprocess.run(argv, cwd=workspace, env=env, capture_output=True, check=True)
    return (time.perf_counter() - started) * 1_000


def undo_edits(workspace: Path, env: Mapping[str, str]) -> None:
    subprocess.run(["git", "checkout", "-q", _TESTS], cwd=workspace, env=env, check=True)
