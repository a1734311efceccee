"""Which paths a session may write and read.

This runs at each turn, so it starts no process. It reads files that the agent may have written,
so none of them is believed where it would widen the limits.
"""

import hashlib
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from runtime_bridge import Limits, SandboxMode, is_within, repository_root

from ..config.store import ConfigStore
from ..home import Home
from ..paths import exists, joined, resolved
from ..policy.actions import forbidden_paths, opened_paths
from ..policy.layers import EffectivePolicy
from ..policy.store import PolicyStore
from .git_folders import (
    CONTROLS,
    INACTIVE,
    MAX_CONTROL_FILE,
    controls_in_root,
    nested_controls,
    other_controls,
    own_folders,
    read_bytes,
)
from .home_folder import all_but, with_homes_hidden
from .reserved_ports import reserved_ports

# These stay hidden also where a link has moved them, or the folder above them is writable.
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
    ".cargo/credentials",
    ".cargo/credentials.toml",
    ".gem/credentials",
    ".m2/settings-security.xml",
    ".cache/huggingface/token",
    ".cache/huggingface/stored_tokens",
)
_MOVED_CREDENTIALS = {
    "CODEX_HOME": "auth.json",
    "AWS_SHARED_CREDENTIALS_FILE": "",
    "AZURE_CONFIG_DIR": "",
    "CLOUDSDK_CONFIG": "",
    "GOOGLE_APPLICATION_CREDENTIALS": "",
    "KUBECONFIG": "",
    "GH_CONFIG_DIR": "",
    "CLAUDE_CONFIG_DIR": "",
    "DOCKER_CONFIG": "config.json",
    "CARGO_HOME": "credentials.toml",
    "HF_HOME": "token",
    "GNUPGHOME": "",
    "HISTFILE": "",
    "NETRC": "",
    "PGPASSFILE": "",
    "REGISTRY_AUTH_FILE": "",
    "XDG_RUNTIME_DIR": "containers/auth.json",
    "KRB5CCNAME": "",
}
# `git push -u` and `git switch` write these lines, and they make git run nothing.
_TRACKING = re.compile(rb'(?m)^(\[branch "[\w./-]+"\]|\t(remote = \w+|merge = refs/[\w./-]+))\n')


class LimitsResolver:
    """Works out a session's `Limits` from its sandbox mode, config.toml and the rules on paths."""

    def __init__(self, home: Home, config: ConfigStore, policies: PolicyStore) -> None:
        self._home = home
        self._config = config
        self._policies = policies

    @property
    def configured_roots(self) -> list[str]:
        """The writable roots in config.toml, for work outside any session."""
        return self._config.current.sandbox_workspace_write.writable_roots

    def reserved_ports(self, env: Mapping[str, str]) -> tuple[int, ...]:
        """The ports at which no sandboxed server may appear, for work outside any call."""
        return reserved_ports(self._home, self._config.current, env)

    def resolve(
        self,
        policy: EffectivePolicy,
        cwd: Path,
        mode: SandboxMode,
        env: Mapping[str, str],
        temp_dir: Path,
        writable: Iterable[str | Path],
        overrides: tuple[tuple[str, str | None], ...] = (),
    ) -> Limits:
        limits = session_limits(
            self._home,
            cwd,
            mode,
            temp_dir=temp_dir,
            env=env,
            writable=writable,
            unreadable=forbidden_paths(policy, "read"),
            readable=opened_paths(policy),
            overrides=overrides,
        )
        protected = [*forbidden_paths(policy, "write"), *self._policies.system_files]
        exposed = (path for path in protected if is_within(path, limits.writable))
        return replace(limits, read_only=(*limits.read_only, *map(Path.resolve, exposed)))


def session_limits(
    home: Home,
    cwd: Path,
    mode: SandboxMode,
    *,
    temp_dir: Path,
    env: Mapping[str, str],
    writable: Iterable[str | Path] = (),
    unreadable: Iterable[str | Path] = (),
    readable: Iterable[str | Path] = (),
    overrides: tuple[tuple[str, str | None], ...] = (),
) -> Limits:
    """The three lists are configured paths: `~` works, and relative is to the root."""
    if mode == "danger-full-access":
        return Limits(mode)
    root = repository_root(cwd)
    homes = _homes(env)
    user = homes[0]
    caches = _hostds_caches(user, env)
    if mode == "read-only":
        limits = Limits(mode, writable=(temp_dir,), temp=temp_dir)
    else:
        limits = _workspace_limits(root, user, temp_dir, caches, writable)
    # In the project the agent could turn such a path into a link to anywhere.
    opened = (_configured(path, root, user) for path in readable)
    granted = [resolved(path) for path in opened if not path.is_relative_to(root) or root == user]
    hidden = _distinct(
        home.path,
        *(part for path in _credentials(homes, env) for part in _unless_granted(path, granted)),
        *(_configured(path, root, user).resolve() for path in unreadable),
    )
    limits = replace(limits, unreadable=hidden, readable=(root,), overrides=overrides)
    # Sessions with other grants or variables see other files.
    seen = repr((user, granted, hidden, dict(overrides).keys()))
    view = joined(caches, f"homes/{_digest(seen)}")
    return with_homes_hidden(limits, homes, env, view, granted)


def _workspace_limits(
    root: Path, user: Path, temp_dir: Path, caches: Path, writable: Iterable[str | Path]
) -> Limits:
    # A repository that a command makes is as usable, and as protected, as one that was there.
    marker = joined(root, ".git")
    git_folders = own_folders(root) if os.path.lexists(marker) else [marker]
    controls = [joined(folder, name) for folder in git_folders for name in CONTROLS]
    controls.append(joined(root, ".hostd"))
    if marker not in git_folders:
        controls.append(marker)
    cache = joined(caches, f"projects/{root.name[:40]}-{_digest(root)}")
    # A root inside the repository adds nothing, and the agent could make it a link to anywhere.
    roots = (_configured(path, root, user) for path in writable)
    extra = [path.resolve() for path in roots if not path.is_relative_to(root)]
    controls += [path for folder in extra for path in controls_in_root(folder)]
    shared = (folder for folder in git_folders[-1:] if not is_within(folder, [root]))
    return Limits(
        "workspace-write",
        writable=_distinct(root, *shared, *extra, temp_dir, cache),
        read_only=_distinct(*map(resolved, controls)),
        watched=_distinct(*controls, *other_controls(root, git_folders)),
        temp=temp_dir,
        cache=cache,
    )


def fingerprints(limits: Limits) -> dict[Path, str]:
    """The state of each file that can make git run a program, or loosen the policy."""
    nested = nested_controls(limits.writable[0]) if limits.watched else ()
    files = (file for path in (*limits.watched, *nested) for file in _files(path))
    return {file: _fingerprint(file) for file in files}


def _homes(env: Mapping[str, str]) -> tuple[Path, ...]:
    """The session's home, and the daemon's if that is another."""
    named = dict.fromkeys(each.get("HOME") or Path.home() for each in (env, os.environ))
    return _distinct(*(Path(os.path.realpath(folder)) for folder in named))


def _configured(path: str | Path, root: Path, user: Path) -> Path:
    first, *rest = Path(path).parts or (".",)
    whole = user.joinpath(*rest) if first == "~" else root / Path(path).expanduser()
    return Path(os.path.normpath(whole))


def _credentials(homes: Iterable[Path], env: Mapping[str, str]) -> Iterator[Path]:
    for folder in homes:
        yield from (resolved(joined(folder, name)) for name in _CREDENTIALS)
    yield from filter(exists, [Path(f"/tmp/krb5cc_{os.getuid()}")])  # Kerberos tickets
    given = {*env, *os.environ}
    for variable, name in (each for each in _MOVED_CREDENTIALS.items() if each[0] in given):
        moved = os.pathsep.join(each.get(variable, "") for each in (env, os.environ))
        paths = (Path(value, name) for value in dict.fromkeys(moved.split(os.pathsep)) if value)
        yield from (resolved(p) for p in paths if p.is_absolute() and p != Path(os.devnull))


def _unless_granted(credentials: Path, granted: list[Path]) -> Iterable[Path]:
    """A rule opens credentials only by naming them, not through a folder above."""
    named = [path for path in granted if path.is_relative_to(credentials)]
    return all_but(credentials, named) if named else [credentials]


def _hostds_caches(user: Path, env: Mapping[str, str]) -> Path:
    base = Path(env.get("XDG_CACHE_HOME", ""))
    return Path(os.path.realpath(base if base.is_absolute() else f"{user}/.cache"), "hostd")


def _digest(name: str | Path) -> str:
    return hashlib.sha256(os.fsencode(name)).hexdigest()[:12]


def _files(path: Path) -> list[Path]:
    try:
        return [file for file in path.iterdir() if file.suffix not in INACTIVE]
    except NotADirectoryError:
        return [path] if os.path.lexists(path) else []
    except OSError:
        return []


def _fingerprint(file: Path) -> str:
    data = read_bytes(file)
    if len(data) == MAX_CONTROL_FILE:
        return f"changed at {file.stat().st_ctime_ns}"
    data = _TRACKING.sub(b"", data) if file.name == "config" else data
    return f"{hashlib.sha256(data).hexdigest()} {os.access(file, os.X_OK)}"


def _distinct(*paths: Path) -> tuple[Path, ...]:
    return tuple(dict.fromkeys(paths))
