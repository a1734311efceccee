"""Files in the home that mix settings with tokens. Commands see a copy without the tokens.

The copies lie in a view of the home, whose other entries are links to the real ones. A sandbox
mounts each copy over its original, or else makes the view the command's HOME.
"""

import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from runtime_bridge import Limits

from ..paths import resolved
from ..sessions.token_shapes import tokens_in
from .git_folders import read_bytes
from .known_secrets import holds_secret, without_logins

_GIT_FILES = (".gitconfig", ".config/git/config")
MIXED_FILES = (
    *_GIT_FILES,
    *(".npmrc", ".yarnrc", ".yarnrc.yml", ".config/pnpm/rc", ".bunfig.toml"),
    *(".config/pip/pip.conf", ".pip/pip.conf", ".config/uv/uv.toml", ".condarc", ".mambarc"),
    *(".config/pypoetry/config.toml", ".config/mise/config.toml", ".config/go/env"),
    *(".cargo/config.toml", ".cargo/config", ".m2/settings.xml", ".gradle/gradle.properties"),
    *(".gemrc", ".bazelrc"),
)

_SETTING = re.compile(
    r"""(?<![\w.-])([\w.-]++)["']?(?=(?:\s*+[=:]\s*+|\s++(?=["']))([^\s,]{0,256}))"""
)
_ELEMENT = re.compile(r"<([\w.-]++)>((?:<!\[CDATA\[.{0,4096}?\]\]>|[^<])*+)</\1>", re.DOTALL)
_REFERENCE = re.compile(r"""["']?\$\{(?:env\.)?(\w+)\}["']?""")
_CONDA_TOKEN = re.compile(r"/t/[\w-]{16,}(?=/)")
_GIT_PATH = re.compile(
    r'(?im)^[ \t]*(path|excludesfile|attributesfile|hookspath|template|templatedir)[ \t]*=[ \t]*"?'
    r'([^"\0\r\n]+)'
)


def with_current_settings(limits: Limits) -> Limits:
    """Read the files in `limits.settings` again, and bring their copies up to date."""
    if not (limits.settings and (view := limits.home_view)):
        return limits
    home, unset = limits.homes[0], [name for name, value in limits.overrides if value is None]
    texts = {file: os.fsdecode(read_bytes(file)) for file, _ in limits.settings}
    plain = {file: without_secrets(text, unset) for file, text in texts.items()}
    sources = {file: resolved(file) for file in texts if plain[file] == texts[file]}
    if len(sources) < len(texts) and not limits.can_write(view):
        with suppress(OSError):  # then the files that hold a secret stay hidden
            _mirror(home, view, {file: _anchored(text, home) for file, text in plain.items()})
            sources = {file: view / file.relative_to(home) for file in texts} | sources
    return replace(limits, settings=tuple(sources.items()))


def without_secrets(text: str, unset: Collection[str] = ()) -> str:
    """A settings file without its secrets, and without references to variables that are `unset`.

    One rule serves INI, TOML, YAML and properties: a line goes, with the lines that continue it.
    """

    def is_secret(name: str, value: str) -> bool:
        if reference := _REFERENCE.fullmatch(value):
            return reference[1] in unset
        return holds_secret(name, value.strip("\"'") or value)

    def emptied(element: re.Match[str]) -> str:
        name = "token" if element[1] == "value" else element[1]  # of an HTTP header
        return f"<{element[1]}/>" if is_secret(name, element[2].strip()) else element[0]

    text = _CONDA_TOKEN.sub("", without_logins(text))
    if text.lstrip("\ufeff \t\r\n").startswith("<"):
        return _ELEMENT.sub(emptied, text)
    return "".join(
        entry
        for entry in _entries(text, is_secret)
        if not (any(tokens_in(entry)) or any(is_secret(*pair) for pair in _SETTING.findall(entry)))
    )


def git_settings(home: Path) -> tuple[list[Path], list[Path]]:
    """The files that the user's git config includes, and the other paths that it names."""
    files, others = [home / name for name in _GIT_FILES], []
    for file in files:
        for key, value in _GIT_PATH.findall(os.fsdecode(read_bytes(file))):
            named = home / value[2:].strip() if value[:2] == "~/" else file.parent / value.strip()
            path = Path(os.path.normpath(named))
            if key.lower() != "path":
                others += [path] if value[0] in "~/" else []
            elif path not in files and len(files) < 100:
                files.append(path)
    return files, others


def _entries(text: str, is_secret: Callable[[str, str], bool]) -> Iterator[str]:
    """Each line, joined with those that continue it. Indented ones continue only a secret."""
    lines = text.splitlines(keepends=True)[::-1]
    while lines:
        entry = [first := lines.pop()]
        setting = _SETTING.search(first)
        secret = setting is not None and is_secret(setting[1], setting[2] or "...")
        quote = next((mark for mark in ('"""', "'''") if first.count(mark) == 1), None)
        while lines and (
            quote
            or entry[-1].rstrip().endswith("\\")
            or (secret and (_indent(lines[-1]) > _indent(first) or lines[-1].strip() == "]"))
        ):
            entry.append(lines.pop())
            quote = None if quote and quote in entry[-1] else quote
        yield "".join(entry)


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip(" \t"))


def _anchored(text: str, home: Path) -> str:
    """Git compares these patterns with real paths, so `~` must not become the view."""
    return re.sub(r"(gitdir(?:/i)?:)~/", lambda found: f"{found[1]}{home}/", text)


def _mirror(real: Path, view: Path, copies: Mapping[Path, str]) -> None:
    """Make `view` like `real`: a copy for each of `copies`, and a link for every other entry."""
    view.mkdir(mode=0o700, parents=True, exist_ok=True)
    if resolved(view) != view:
        raise OSError(f"{view} is a link")
    above = {folder for file in copies for folder in file.parents}
    for entry in real.iterdir():
        place = view / entry.name
        if entry not in copies and entry not in above:
            if not os.path.lexists(place):
                place.symlink_to(entry)
            continue
        if place.is_symlink():
            place.unlink()
        if entry in above:
            _mirror(entry, place, copies)
        elif (data := os.fsencode(copies[entry])) != read_bytes(place) or not place.exists():
            place.write_bytes(data)  # in place, since it may be mounted
