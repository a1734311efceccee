"""What hostd adds to Codex's own prompt, or puts in its place."""

from importlib.resources import files


def prompt(name: str) -> str:
    """Return the text of a prompt in this folder."""
    return (files(__name__) / f"{name}.md").read_text("utf-8").strip()
