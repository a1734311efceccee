"""Which of a shell's variables a daemon keeps, when a command in that shell starts it on demand.

The daemon goes on to serve other shells and projects, so it keeps what describes the user and
what the configuration asks for. Clients import this module, so it uses the standard library only.
"""

import os
import re
import sys
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from .home import Home
from .paths import nearest_repository

_FOR_EVERYTHING = re.compile(
    r"""(?x) PATH | HOME | USER | LOGNAME | SHELL | TZ | LANG | LANGUAGE | LC_\w+
      | XDG_\w+_(HOME|DIRS?) | (?i: (https?|all|no)_proxy )
      | SSL_CERT_(FILE|DIR) | (REQUESTS|CURL)_CA_BUNDLE | NODE_EXTRA_CA_CERTS | GIT_SSL_CA\w+
      | HOSTD_(?!TOOLS_TOKEN|HARNESS_HOME)\w+  # those two belong to one run of a harness
      | (OPENAI|ANTHROPIC|DEEPSEEK|OPENROUTER|OLLAMA|LMSTUDIO)_(API_KEY|BASE_URL)
      | CODEX_HOME | HF_(TOKEN|ENDPOINT|HUB_OFFLINE)"""
)
_FOR_THE_DAEMON = re.compile(
    r"""(?x) (DY)?LD_LIBRARY_PATH | PYTHON(HOME|USERBASE|NOUSERSITE)  # to run at all
      | SSH_AUTH_SOCK | GIT_CONFIG_(GLOBAL|SYSTEM|NOSYSTEM)           # to clone for schedules
      | (CUDA|HIP|GGML)_\w+ | OTEL_\w+                                # the local model, telemetry
      # Where credentials are, so that the sandbox hides them:
      | AWS_SHARED_CREDENTIALS_FILE | GOOGLE_APPLICATION_CREDENTIALS | (AZURE|GH)_CONFIG_DIR
      | CLOUDSDK_CONFIG | KUBECONFIG | CLAUDE_CONFIG_DIR | DOCKER_CONFIG | (CARGO|HF)_HOME
      | GNUPGHOME | HISTFILE | NETRC | PGPASSFILE | KRB5CCNAME | REGISTRY_AUTH_FILE"""
)
_A_PATH = re.compile(r"HOSTD_SYSTEM_\w+|SSL_CERT_FILE|\w+_CA_BUNDLE|NODE_EXTRA_CA_CERTS")
_VARIABLE = re.compile(r"\A([A-Za-z_]\w*)\Z|\$(?:\{(?:env:)?)?([A-Za-z_]\w*)", re.ASCII)

Tables = Mapping[str, Any]


def system_config_path() -> Path:
    """The file with a company's defaults for config.toml."""
    return Path(os.environ.get("HOSTD_SYSTEM_CONFIG") or "/etc/hostd/config.toml")


def daemon_environment(home: Home) -> dict[str, str]:
    """The part of this process's environment that an on-demand daemon starts with."""
    named = configured_variables(home)
    kept = {
        name: str(Path(value).absolute()) if value and _A_PATH.fullmatch(name) else value
        for name, value in os.environ.items()
        if name in named or _FOR_EVERYTHING.fullmatch(name) or _FOR_THE_DAEMON.fullmatch(name)
    }
    kept["PATH"] = os.pathsep.join(_path_without_projects()) or os.defpath
    kept["HOSTD_HOME"] = str(home.path)
    entries = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    import_path = [os.path.realpath(entry) for entry in entries]
    if str(Path(__file__).resolve().parents[1]) in import_path:  # hostd itself is found this way
        kept["PYTHONPATH"] = os.pathsep.join(import_path)
    return kept


def session_environment(env: Mapping[str, str], config: Tables) -> dict[str, str]:
    """The part of an on-demand daemon's environment for a session that was given none.

    A variable that only a server, a harness or a plugin names is left out.
    """
    named = variables_in([config.get("env_vars"), config.get("model_providers")])
    return {
        name: value
        for name, value in env.items()
        if name in named or _FOR_EVERYTHING.fullmatch(name)
    }


def configured_variables(home: Home) -> set[str]:
    """The variables that the configuration files may name."""
    names: set[str] = set()
    for file in (system_config_path(), home.config):
        with suppress(OSError, ValueError):  # the daemon reports a file that cannot be read
            names |= variables_in(tomllib.loads(file.read_text(encoding="utf-8-sig")))
    return names


def variables_in(setting: object) -> set[str]:
    """Each `$NAME` and `${NAME}` in a setting, and each text in it that is just a name.

    Plugins choose their own keys, so the key cannot tell whether its value names a variable.
    """
    if isinstance(setting, str):
        return {whole or reference for whole, reference in _VARIABLE.findall(setting)}
    if isinstance(setting, dict):
        # That table names variables to keep from commands, and says nothing about the daemon's.
        return variables_in([v for key, v in setting.items() if key != "shell_environment_policy"])
    if isinstance(setting, list):
        return {name for item in setting for name in variables_in(item)}
    return set()


def _path_without_projects() -> Iterator[str]:
    repository = _current_repository()
    for entry in os.get_exec_path():
        folder = Path(os.path.realpath(entry)) if Path(entry).is_absolute() else None
        if folder and not _belongs_to_a_project(folder, repository):
            yield entry


def _belongs_to_a_project(folder: Path, repository: Path | None) -> bool:
    if folder.parent == Path(sys.prefix).resolve():  # hostd's own environment
        return False
    return (
        os.access(folder.parent / "pyvenv.cfg", os.F_OK)
        or (folder.parent.parent.name == "envs" and os.access(folder / "../conda-meta", os.F_OK))
        or "node_modules" in folder.parts
        or (repository is not None and folder.is_relative_to(repository))
    )


def _current_repository() -> Path | None:
    """None for a repository that holds the user's whole home, as one of dotfiles does."""
    with suppress(OSError, RuntimeError):  # the current folder may be gone
        repository = nearest_repository(Path.cwd())
        if repository and not Path.home().resolve().is_relative_to(repository):
            return repository
    return None
