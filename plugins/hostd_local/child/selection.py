"""Selects the files in a repository that make up the model that the user named."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from . import Refusal

PREFERRED = ("Q4_K_M", "Q8_0")
"""Quantizations to take where the user named none, best first."""
PART = re.compile(r"-\d{5}-of-\d{5}(?=\.gguf$)")
WEIGHTS = re.compile(r"model(-\d+-of-\d+)?\.safetensors")
METADATA_FILES = {"config.json", "tokenizer.json", "tokenizer_config.json", "chat_template.jinja"}


@dataclass(frozen=True, slots=True)
class RemoteFile:
    """A file in a Hugging Face repository."""

    path: str
    size: int
    sha256: str | None = None
    """The hub states it for large files only."""

    @property
    def name(self) -> str:
        """The file's name, without its folder."""
        return self.path.rpartition("/")[2]


def select(files: Sequence[RemoteFile], quantization: str, file: str) -> list[RemoteFile]:
    """Return the parts of one GGUF model, or else the files to convert into one."""
    models: dict[str, list[RemoteFile]] = {}
    for each in files:
        # An mmproj file is the image encoder that goes with a model.
        if each.name.endswith(".gguf") and "mmproj" not in each.name.lower():
            models.setdefault(PART.sub("", each.path), []).append(each)
    if not models:
        if file or quantization not in ("", "Q8_0"):
            raise Refusal("the repository has no GGUF file.")
        if not any(WEIGHTS.fullmatch(each.path) for each in files):
            raise Refusal("the repository has neither GGUF files nor safetensors weights.")
        return [
            each for each in files if each.path in METADATA_FILES or WEIGHTS.fullmatch(each.path)
        ]
    if chosen := _choose(sorted(models), quantization, PART.sub("", file)):
        return models[chosen]
    choices = ", ".join(sorted(models)[:40])
    raise Refusal(f"name one of its files, as owner/repo/FILE. It has: {choices}")


def _choose(paths: list[str], quantization: str, file: str) -> str | None:
    if file:
        return file if file in paths else None
    if not quantization and len(paths) == 1:
        return paths[0]
    for wanted in (quantization,) if quantization else PREFERRED:
        tag = re.compile(rf"(^|[-./_]){re.escape(wanted)}[-.]", re.IGNORECASE)
        if matching := [path for path in paths if tag.search(path)]:
            return min(matching, key=len)
    return None
