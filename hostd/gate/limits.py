"""Which paths a session may write and read.

This runs at each turn, so it starts no process. It reads files that the agent may have written,
so none of them is believed where it would widen the limits.
"""

import hashlib
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from runtime_bridge import Limits, SandboxMode

from ..home import Home
from ..sessions.instructions import repository_root

_CREDENTIALS = (
    ".hostd",
    ".codex/auth.json",
    ".ssh",
    ".gnupg",
    ".aws",
    ".azure",
    ".config/gcloud",
    ".oci",
    ".kube",
    ".docker/config.json",
    ".config/gh",
    ".git-credentials",
    ".config/git/credentials",
    ".netrc",
    ".pypirc",
)
_MOVED_CREDENTIALS = {
    "CODEX_HOME": "auth.json",
    "AWS_SHARED_CREDENTIALS_FILE": "",
    "AZURE_CONFIG_DIR": "",
    "CLOUDSDK_CONFIG": "",
    "GOOGLE_APPLICATION_CREDENTIALS": "",
    "KUBECONFIG": "",
    "GH_CONFIG_DIR": "",
}
_GIT_CONTROLS = ("hooks", "config", "config.worktree", "commondir")
_MAX_CONTROL_FILE = 1 << 20
# `git push -u` and `git switch` write these lines, and they make git run nothing.
_TRACKING = re.compile(rb'(?m)^(\[branch "[\w./-]+"\]|\t(remote = \w+|merge = refs/[\w./-]+))\n')


def session_limits(
    home: Home,
    cwd: Path,
    mode: SandboxMode,
    *,
    temp_dir: Path,
    env: Mapping[str, str],
    writable: Iterable[str | Path] = (),
    unreadable: Iterable[str | Path] = (),
) -> Limits:
    """`writable` and `unreadable` are configured paths: `~` works, and relative is to the root."""
    if mode == "danger-full-access":
        return Limits(mode)
    root = repository_root(cwd)
    user = _user_home(env)
    hidden = _distinct(
        home.path,
        *_credentials(user, env),
        *(_configured(path, root, user).resolve() for path in unreadable),
    )
    if mode == "read-only":
        return Limits(mode, (temp_dir,), unreadable=hidden, temp=temp_dir)
    git_folders = _git_folders(root)
    controls = [folder / name for folder in git_folders for name in _GIT_CONTROLS]
    controls.append(root / ".hostd")
    if root / ".git" not in git_folders:
        controls.append(root / ".git")
    cache = _cache_folder(root, user, env)
    # A root inside the repository adds nothing, and the agent could make it a link to anywhere.
    roots = (_configured(path, root, user) for path in writable)
    extra = (path.resolve() for path in roots if not path.is_relative_to(root))
    shared = (folder for folder in git_folders[-1:] if not folder.is_relative_to(root))
    return Limits(
        mode,
        writable=_distinct(root, *shared, *extra, temp_dir, cache),
        read_only=_distinct(*map(_resolved, controls)),
        unreadable=hidden,
        watched=_distinct(*controls, *_other_controls(root, git_folders)),
        temp=temp_dir,
        cache=cache,
    )


def fingerprints(limits: Limits) -> dict[Path, str]:
    """The state of each watched file, to hand to `planted` later."""
    return {file: _fingerprint(file) for path in limits.watched for file in _files(path)}


def planted(before: Mapping[Path, str], limits: Limits) -> list[Path]:
    """The watched files that were added, changed or removed since `before` was taken."""
    return sorted({path for path, _ in before.items() ^ fingerprints(limits).items()})


def _user_home(env: Mapping[str, str]) -> Path:
    return Path(env.get("HOME") or Path.home()).resolve()


def _configured(path: str | Path, root: Path, user: Path) -> Path:
    first, *rest = Path(path).parts or (".",)
    whole = user.joinpath(*rest) if first == "~" else root / Path(path).expanduser()
    return Path(os.path.normpath(whole))


def _credentials(user: Path, env: Mapping[str, str]) -> Iterator[Path]:
    for folder in _distinct(user, _user_home(os.environ)):
        yield from (_resolved(folder / name) for name in _CREDENTIALS)
    for variable, name in _MOVED_CREDENTIALS.items():
        paths = (Path(value, name) for value in env.get(variable, "").split(os.pathsep))
        yield from (_resolved(p) for p in paths if p.is_absolute() and p != Path(os.devnull))


def _cache_folder(root: Path, user: Path, env: Mapping[str, str]) -> Path:
    base = Path(env.get("XDG_CACHE_HOME", ""))
    digest = hashlib.sha256(os.fsencode(root)).hexdigest()[:12]
    caches = base if base.is_absolute() else user / ".cache"
    return caches.resolve() / "hostd" / "projects" / f"{root.name[:40]}-{digest}"


def _git_folders(root: Path) -> list[Path]:
    """The repository's own git folder, then the one that it shares with other worktrees."""
    marker = root / ".git"
    if marker.is_symlink():
        return []
    if marker.is_dir():
        return [marker]
    if not (pointer := re.match(r"gitdir: ([^\0\r\n]+)", _text(marker))):
        return []
    folder = _resolved(root / pointer[1])
    if folder.is_relative_to(root):
        return [folder]
    # Only a folder that points back belongs to this repository.
    if folder.parent.name == "worktrees":
        back = _resolved(folder / _text(folder / "gitdir").strip())
        return [folder, folder.parent.parent] if back == marker else []
    worktree = _setting(folder / "config", "worktree")  # a submodule
    return [folder] if worktree and _resolved(folder / worktree) == root else []


def _other_controls(root: Path, git_folders: list[Path]) -> Iterator[Path]:
    """What ordinary git commands must be able to change, so that it can only be watched."""
    for folder in git_folders:
        if hooks := _setting(folder / "config", "hooksPath"):
            yield root / hooks
        for module in _submodule_folders(folder / "modules"):
            yield from (module / name for name in _GIT_CONTROLS)


def _submodule_folders(modules: Path) -> Iterator[Path]:
    for folder, subfolders, files in os.walk(modules):
        if "HEAD" in files:
            subfolders[:] = [name for name in subfolders if name == "modules"]
            yield Path(folder)


def _setting(config: Path, key: str) -> str | None:
    values = re.findall(rf'(?im)^[ \t]*{key}[ \t]*=[ \t]*"?([^"\0\r\n]+)', _text(config))
    return values[-1].strip() if values else None


def _files(path: Path) -> list[Path]:
    try:
        return [file for file in path.iterdir() if file.suffix != ".sample"]
    except NotADirectoryError:
        return [path] if os.path.lexists(path) else []
    except OSError:
        return []


def _fingerprint(file: Path) -> str:
    data = _bytes(file)
    if len(data) == _MAX_CONTROL_FILE:
        return f"changed at {file.stat().st_ctime_ns}"
    data = _TRACKING.sub(b"", data) if file.name == "config" else data
    return f"{hashlib.sha256(data).hexdigest()} {os.access(file, os.X_OK)}"


def _bytes(path: Path) -> bytes:
    try:
        if not path.is_file():  # opening a named pipe would never return
            return b""
        with path.open("rb") as file:
            return file.read(_MAX_CONTROL_FILE)
    except (OSError, ValueError):
        return b""


def _text(path: Path) -> str:
    return os.fsdecode(_bytes(path))


def _resolved(path: Path) -> Path:
    return Path(os.path.realpath(path)) if os.access(path, os.F_OK) else path


def _distinct(*paths: Path) -> tuple[Path, ...]:
    return tuple(dict.fromkeys(paths))
