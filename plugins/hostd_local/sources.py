"""Resolves a model's name to a file on this machine, or to a Hugging Face repository."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from runtime_bridge import ModelError

MAX_NAME_LENGTH = 4096
HUB_NAME = re.compile(
    r"(?:(?:https://)?(?:huggingface|hf)\.co/)?"
    r"(?P<repository>\w[\w.-]{0,95}/\w[\w.-]{0,95})"
    r"(?::(?P<quantization>\w[\w.-]{0,31})"
    r"|/(?:(?:blob|resolve)/main/)?(?P<file>(?:\w[\w.+-]*/)*\w[\w.+-]*\.gguf))?",
    re.ASCII | re.IGNORECASE,
)


@dataclass(frozen=True, slots=True)
class HubModel:
    """A model on Hugging Face, optionally narrowed to one quantization or one file."""

    repository: str
    quantization: str = ""
    file: str = ""

    def folder(self, cache: Path) -> Path:
        """Return its folder in the cache, which exists only once the download is complete."""
        variant = quote(self.file, safe="") or self.quantization or "default"
        return cache / self.repository.lower() / variant

    def stored(self, cache: Path) -> Path | None:
        """Return its file if it is downloaded. For a split model, that is the first part."""
        return min(self.folder(cache).glob("*.gguf"), default=None)


def parse(name: str, home: Path) -> Path | HubModel:
    """Parse a model's name. A path must be absolute, since the daemon serves many folders."""
    if len(name) <= MAX_NAME_LENGTH and name.isprintable():
        if name.startswith("/"):
            return Path(name)
        if name.startswith("~/"):
            return home / name[2:].lstrip("/")
        match = HUB_NAME.fullmatch(name)
        if match and not match["repository"].lower().endswith(".gguf"):
            quantization = (match["quantization"] or "").upper()
            return HubModel(match["repository"], quantization, match["file"] or "")
    raise ModelError(
        "bad_request",
        f"{name[:200]!r} does not name a local model. Give the full path of a GGUF file "
        "(from / or ~/), or a Hugging Face name: owner/repo, owner/repo:Q4_K_M or "
        "owner/repo/file.gguf.",
    )


def home_of(env: Mapping[str, str]) -> Path:
    """Return the user's home folder."""
    return Path(env.get("HOME") or Path.home())


def cache_of(env: Mapping[str, str], configured: str | None) -> Path:
    """Return the model cache. It is outside hostd's home, so that several homes can share it."""
    if configured:
        return home_of(env) / configured.removeprefix("~/")
    base = env.get("XDG_CACHE_HOME", "")
    return (Path(base) if base.startswith("/") else home_of(env) / ".cache") / "hostd" / "models"
