"""What commands may read among the dotfiles and application data in the user's home.

All of that is hidden unless it is listed here or lies on PATH, so a token is safe also if hostd has
never heard of its tool. To list a folder is to promise that no tool keeps a secret in it.
"""

import os
import re
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from runtime_bridge import Limits, is_within

from ..paths import exists, joined, resolved
from .git_folders import read_bytes
from .settings_files import MIXED_FILES, git_settings, with_current_settings, without_secrets

_TOOLCHAINS = """
    .local/bin .local/lib .local/lib64 .local/libexec .local/include .local/opt .local/share/man
    .asdf .local/share/mise .local/state/mise .nix-profile .local/state/nix .linuxbrew
    .pyenv .venv .venvs .virtualenvs .local/share/virtualenvs .local/pipx .local/share/pipx
    .local/share/uv/python .local/share/uv/tools .rye/py .local/share/pdm .local/share/hatch
    .local/share/pypoetry/venv .cache/pypoetry/virtualenvs .pixi/bin .pixi/envs
    .conda/envs .conda/pkgs .conda/environments.txt .mamba/envs .mamba/pkgs .local/share/mamba
    .nvm .fnm .local/share/fnm .volta .nodenv .npm-global/bin .npm-global/lib .local/share/pnpm
    .bun/bin .bun/install .deno/bin .yarn/bin .yarn/berry .config/yarn/global .node-gyp
    .cache/node/corepack .cache/ms-playwright .cache/puppeteer .cache/Cypress
    .rustup .cargo/bin .cargo/env .cargo/registry .cargo/git/checkouts .goenv .gvm
    .sdkman .jdks .jenv .m2/repository .m2/wrapper .m2/toolchains.xml .ivy2/cache .sbt/boot
    .gradle/caches .gradle/wrapper .gradle/jdks .cache/coursier .konan .nuget/packages
    .rbenv .rvm .rubies .gem/ruby .local/share/gem/ruby .ghcup .cabal/packages .cabal/store
    .stack/programs .opam .elan .julia/juliaup .julia/packages .julia/artifacts .mix/archives
    .pub-cache/hosted .dotnet/sdk .dotnet/shared .dotnet/host .dotnet/packs .platformio/packages
    .cache/huggingface/hub .cache/torch/hub .fonts .local/share/fonts .terminfo
    Library/Python Library/Java Library/Developer Library/Fonts Library/pnpm
    Library/Caches/ms-playwright
"""
_HARMLESS_SETTINGS = """
    .config/git/ignore .config/git/attributes .gitignore .gitignore_global .gitattributes
    .editorconfig .inputrc .tool-versions .python-version .ruby-version .node-version .nvmrc
    .config/ruff .config/black .config/flake8 .pylintrc .mypy.ini .clang-format .rustfmt.toml
    .prettierrc .ripgreprc .config/fontconfig .config/go/telemetry/mode .agents/skills
"""
# Variables that name something that programs need.
_NEEDED = re.compile(
    r"""(?x) (JAVA|JDK|ANDROID|CUDA|MAVEN|RUSTUP)_HOME | GOROOT | GOMODCACHE | PYENV_ROOT | NVM_DIR
      | VIRTUAL_ENV | CONDA_PREFIX | PYTHONPATH | NODE_PATH | LD_LIBRARY_PATH | PKG_CONFIG_PATH
      | SSL_CERT_(FILE|DIR) | \w+_CA_BUNDLE | NODE_EXTRA_CA_CERTS | PIP_CERT | GIT_SSL_CAINFO
      | PLAYWRIGHT_BROWSERS_PATH"""
)
_NAMES_A_MIXED_FILE = re.compile(
    r"(?i)npm_config_userconfig|git_config_global|(pip|uv)_config_file"
)
_BESIDE_PROGRAMS = ("lib", "lib64", "libexec", "include", "pyvenv.cfg", "conda-meta", "ssl")
_XDG = {
    "XDG_CONFIG_HOME": ".config",
    "XDG_DATA_HOME": ".local/share",
    "XDG_STATE_HOME": ".local/state",
}
_OWN_FILES = (Path(sys.prefix), Path(sys.base_prefix), Path(__file__).parents[2])  # hostd's


def with_homes_hidden(
    limits: Limits,
    homes: Collection[Path],
    env: Mapping[str, str],
    view: Path,
    granted: Collection[Path],
) -> Limits:
    """Hide what is private in `homes`, of which the first is the session's.

    `view` is a folder for copies of settings, and `granted` is what the user's rules open.
    """
    user = next(iter(homes))
    limits = replace(limits, homes=tuple(homes))
    names = (_TOOLCHAINS + _HARMLESS_SETTINGS).split()
    listed = [path for home in homes for path in _present(home, names)]
    includes, used_by_git = git_settings(user)
    needed = [*_named_by_variables(env, limits), *used_by_git]
    readable = {*map(resolved, (*listed, *_OWN_FILES, *_programs(env, limits), *needed)), *granted}
    readable.update(limits.readable)
    readable = {path for path in readable if not any(is_within(home, [path]) for home in homes)}

    named = (Path(value) for name, value in env.items() if _NAMES_A_MIXED_FILE.fullmatch(name))
    mixed = [
        file
        for file in dict.fromkeys((*_present(user, MIXED_FILES), *includes, *named))
        if is_within(file, [user]) and exists(file) and not is_within(resolved(file), granted)
        if not (limits.can_write(file) or is_within(resolved(file), limits.unreadable))
    ]
    limits = replace(limits, readable=tuple(sorted(readable)), home_view=view)
    limits = with_current_settings(replace(limits, settings=tuple((f, f) for f in mixed)))

    roots = [root for root in limits.writable if not user.is_relative_to(root)]
    kept = {*readable, *roots, *(source for _, source in limits.settings), view}
    elsewhere = [*_moved_folders(user, env, limits), *_link_targets(user, limits)]
    if len(roots) < len(limits.writable):  # the home may be written, but not what a login runs
        fixed = (path for path in (*elsewhere, user / "bin") if not is_within(path, roots))
        limits = replace(limits, read_only=(*limits.read_only, *fixed))
    for variable, default in _XDG.items():
        if (moved := env.get(variable, "")).startswith("/"):
            below = (name for name in (*names, *MIXED_FILES) if name.startswith(f"{default}/"))
            paths = (resolved(Path(moved, name.removeprefix(f"{default}/"))) for name in below)
            kept.update(path for path in paths if not _has_secrets(path))
    hidden = (path for folder in elsewhere for path in all_but(folder, kept))
    return replace(limits, unreadable=tuple(dict.fromkeys((*limits.unreadable, *hidden))))


def all_but(path: Path, kept: Collection[Path]) -> Iterator[Path]:
    """The fewest paths that cover `path`, except for what is kept."""
    if is_within(path, kept):
        return
    if inside := [each for each in kept if is_within(each, [path]) and exists(each)]:
        for entry in _entries(path):
            if not entry.is_symlink():
                yield from all_but(entry, inside)
    else:
        yield path


def _present(home: Path, names: Iterable[str]) -> list[Path]:
    start = f"{home}/"
    return [joined(home, name) for name in names if exists(start + name)]


def _has_secrets(file: Path) -> bool:
    return without_secrets(text := os.fsdecode(read_bytes(file))) != text


def _programs(env: Mapping[str, str], limits: Limits) -> Iterator[Path]:
    """The folders on PATH and the programs that they link to, each with its libraries.

    Not a whole folder above `bin`: many tools keep their token there.
    """
    for folder in _folders_in(env.get("PATH", os.defpath)):
        if not (is_within(folder, limits.homes) and _is_users_choice(folder, limits)):
            continue
        programs = [folder] if limits.is_private(folder) else []
        links = map(resolved, _links_in(folder))
        programs += (file for file in links if file.is_file() and os.access(file, os.X_OK))
        for path in programs:
            yield path
            if (above := path if path == folder else path.parent).name == "bin":
                yield from filter(exists, (above.with_name(name) for name in _BESIDE_PROGRAMS))


@lru_cache(maxsize=64)
def _folders_in(variable: str) -> tuple[Path, ...]:
    return tuple(map(Path, dict.fromkeys(variable.split(os.pathsep))))


def _named_by_variables(env: Mapping[str, str], limits: Limits) -> Iterator[Path]:
    values = (value for name, value in env.items() if _NEEDED.fullmatch(name))
    paths = (path for value in values for path in _folders_in(value))
    return (path for path in paths if _is_users_choice(path, limits) and limits.is_private(path))


def _is_users_choice(path: Path, limits: Limits) -> bool:
    """Where the agent can write, it could leave a link to a secret."""
    roots = (root for root in limits.writable if not is_within(limits.homes[0], [root]))
    in_reach = is_within(path, roots) or (
        is_within(path, limits.writable) and not limits.is_private(path)
    )
    return path.is_absolute() and not in_reach


def _moved_folders(user: Path, env: Mapping[str, str], limits: Limits) -> Iterator[Path]:
    """Application data that a variable or a link has moved out of the dotfiles."""
    for variable, default in _XDG.items():
        folder = resolved(joined(user, env.get(variable) or default))
        if exists(folder) and not (limits.is_private(folder) or user.is_relative_to(folder)):
            yield folder


def _link_targets(user: Path, limits: Limits) -> Iterator[Path]:
    """Where a manager of dotfiles keeps the real files."""
    for entry in (*_links_in(user), *_links_in(joined(user, ".config"))):
        if limits.is_private(entry):
            target = resolved(entry)
            if user in target.parents and not limits.is_private(target):
                yield target


def _links_in(folder: Path) -> list[Path]:
    with suppress(OSError), os.scandir(folder) as entries:
        return sorted(Path(entry.path) for entry in entries if entry.is_symlink())
    return []


def _entries(folder: Path) -> list[Path]:
    with suppress(OSError):
        return sorted(folder.iterdir())
    return []
