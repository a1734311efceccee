"""Which of a client's environment variables its commands get. Pure."""

from collections.abc import Collection, Iterable, Mapping
from fnmatch import fnmatchcase

from ..config.schema import ShellEnvironmentPolicy
from ..sessions.masking import MIN_SECRET
from .known_secrets import holds_secret, without_logins

_CORE = (
    *("PATH", "HOME", "SHELL", "USER", "USERNAME", "LOGNAME"),
    *("TMPDIR", "TEMP", "TMP", "LANG", "LC_ALL", "LC_CTYPE"),
)
_ALWAYS = ("HOSTD_UMASK",)
_INHERITED = {"all": ("*",), "core": _CORE, "none": ()}
# The sandbox's proxy logs in to the user's with these, and then replaces them.
_PROXIES = ("http_proxy", "https_proxy", "all_proxy")


def for_commands(
    policy: ShellEnvironmentPolicy, env: Mapping[str, str], without_keys: Mapping[str, str]
) -> dict[str, str]:
    """The environment of a command outside the sandbox. The steps have Codex's order.

    A provider's key is passed only by its exact name, never by a pattern.
    """
    wanted = (*_INHERITED[policy.inherit], *policy.passed)
    kept = {name: value for name, value in without_keys.items() if _matches(name, wanted)}
    kept |= {name: env[name] for name in policy.passed if name in env}
    kept = {name: value for name, value in kept.items() if not _matches(name, policy.exclude)}
    only = policy.include_only or ["*"]
    kept = {name: value for name, value in (kept | policy.set).items() if _matches(name, only)}
    return kept | {name: env[name] for name in _ALWAYS if name in env}


def in_the_sandbox(
    policy: ShellEnvironmentPolicy, env: Mapping[str, str], bound: Collection[str] = ()
) -> tuple[tuple[str, str | None], ...]:
    """The `Limits.overrides` that keep the secrets in `env` from a confined command.

    A URL only loses its login. Unset, the URL of an index would give way to the public one.
    `bound` names the secrets for which the proxy gives a stand-in, whatever else `policy` says.
    """
    overrides: dict[str, str | None] = dict.fromkeys(name for name in env if name in bound)
    others = {
        name: value
        for name, value in env.items()
        if not (name in bound or name in policy.set or _matches(name, (*policy.passed, *_PROXIES)))
    }
    for name, value in others.items():
        if holds_secret(name, plain := without_logins(value)):
            overrides[name] = None
        elif plain != value:
            overrides[name] = plain
    long = {env[name] for name in overrides if len(env[name]) >= 2 * MIN_SECRET}
    repeats = dict.fromkeys(name for name, value in others.items() if value in long)
    return tuple((repeats | overrides).items())


def _matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name.upper(), pattern.upper()) for pattern in patterns)
