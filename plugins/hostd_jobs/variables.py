"""Which of a submitter's variables are stored with a job: only those that never hold a secret."""

from .job import Environment

# Whole names, not patterns: `LC_*`, for one, is used to carry tokens through SSH.
_STORED = frozenset(
    """
    PATH HOSTD_UMASK TZ LANG LANGUAGE LC_ALL LC_COLLATE LC_CTYPE LC_MESSAGES LC_MONETARY LC_NUMERIC
    LC_TIME VIRTUAL_ENV CONDA_PREFIX CONDA_DEFAULT_ENV PYTHONPATH PYENV_VERSION NODE_PATH JAVA_HOME
    GOROOT GOPATH RUSTUP_TOOLCHAIN
    """.split()  # noqa: SIM905
)


def to_store(submitters: Environment) -> dict[str, str]:
    return {name: value for name, value in submitters.items() if name in _STORED}


def restored(stored: Environment, hosts: Environment) -> dict[str, str]:
    """The stored variables as the submitter had or lacked them, and the Host's for the rest."""
    return {name: value for name, value in hosts.items() if name not in _STORED} | dict(stored)
