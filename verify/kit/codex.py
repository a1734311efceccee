"""The real Codex, from its Python package."""

from importlib.util import find_spec
from pathlib import Path

from .errors import NotRun


def find_codex() -> Path:
    """The path of the `codex` program."""
    package = find_spec("codex_cli_bin")
    if not package or not package.origin:
        raise NotRun("Codex is missing: pip install openai-codex-cli-bin")
    return Path(package.origin).parent / "bin" / "codex"
