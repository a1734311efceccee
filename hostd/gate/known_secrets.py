"""Which values are secrets: stored ones, configured ones, tokens, and variables that look so."""

import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache

from runtime_bridge import HostError

from ..config.credentials import CredentialStore
from ..config.schema import Config
from ..config.store import ConfigStore
from ..models.routes import provider_keys
from ..sessions.masking import Mask
from ..sessions.token_shapes import tokens_in

_SECRET_NAME = re.compile(
    r"""(?ix) (?: token | secret | passw(or)?d | passphrase | credential | api-?key | cookie )
                s? (?![a-z])
            | (?: secret | private | access | master | encryption ) key | auth_?ident
            | (?<![a-z]) (?: key | pat | pass | o?auth | authorization | salt | (?<=_)pwd )
                (?![a-z])
            | (?-i: [a-z] (?: Key | Pass | Pwd ) (?![a-z]) ) | webhook | ^(?: bw | op )_session"""
)
_ABOUT_A_SECRET = re.compile(
    r"(?i)[_.-](file|path|dir|sock|name|id|type|method|mode|helper|store|var|providers?|host)$"
    r"|(?<!webhook)[_.-]ur[li]$|^env_key$|^git_config_key_"
)
_A_SWITCH = re.compile(r"(?i)|true|false|yes|no|on|off|none|\d{1,3}")
_A_COUNT = re.compile(r"(?i)tokens$|(limit|length|size|count|ttl|timeout|seconds|port)$")
_LOGIN_IN_URL = re.compile(r"://(?:[^/\s:@]*+:|(?=[^/\s:@]{24,}+@))([^/\s]+)@")  # or a token
_SCHEME = re.compile(r"(?i)^(bearer|basic|token)\s+")

Variables = frozenset[tuple[str, str]]


class KnownSecrets:
    """Collects the secrets that the Host knows of, and builds a `Mask` for them."""

    def __init__(
        self,
        config: ConfigStore,
        credentials: CredentialStore,
        tokens: Callable[[], Collection[str]],
    ) -> None:
        self._config = config
        self._credentials = credentials
        self._tokens = tokens
        self._config_read: Config | None = None
        self._stored: Variables = frozenset()
        self._mask = lru_cache(maxsize=64)(_mask)  # it is asked for with every event
        self.read_daemon_environment()

    def read_daemon_environment(self) -> None:
        """Call it again after a change to `os.environ`."""
        self._daemon_env = frozenset(os.environ.items())

    def mask(self, env: Mapping[str, str] | None = None) -> Mask:
        """For the secrets of the Host, and those in a client's environment."""
        return self.mask_for(frozenset((env or {}).items()))

    def mask_for(self, env: Variables, not_keys: frozenset[str] = frozenset()) -> Mask:
        """As `mask`, for pairs of name and value, in which a name may repeat."""
        config = self._config.current
        if config is not self._config_read:
            self._config_read = config
            self._configured = frozenset(_in_config(config)), _secret_variables(config)
        configured, names = self._configured
        with suppress(HostError):  # while auth.json is broken, what it last held is still secret
            self._stored = frozenset(self._credentials.stored().items())
        named = self._stored | {("provider_token", token) for token in self._tokens()}
        return self._mask(configured, named, self._daemon_env, env, names, not_keys)


def secrets_in(name: str, value: str) -> Iterator[str]:
    """What is secret about a variable, a header or a setting, going by its looks."""
    yield from _LOGIN_IN_URL.findall(value)
    if _is_named_as_secret(name, value) and "${" not in value:
        yield _SCHEME.sub("", value.strip())


def holds_secret(name: str, value: str) -> bool:
    """Whether a whole value must be kept from commands, going by its name or its shape."""
    return _is_named_as_secret(name, value) or any(tokens_in(value))


def without_logins(text: str) -> str:
    """A text whose URLs have lost their passwords and tokens."""
    return _LOGIN_IN_URL.sub("://", text)


def _is_named_as_secret(name: str, value: str) -> bool:
    if not _SECRET_NAME.search(name) or _ABOUT_A_SECRET.search(name):
        return False
    a_path = value.startswith(("/", "~/")) and os.path.lexists(os.path.expanduser(value))  # noqa: PTH111
    a_count = value.isdecimal() and _A_COUNT.search(name)
    return not (a_path or a_count or _A_SWITCH.fullmatch(value))


def _mask(
    configured: Variables,
    named: Variables,
    daemon: Variables,
    env: Variables,
    keys: frozenset[str],
    not_keys: frozenset[str],
) -> Mask:
    """The first two hold only secrets. Among the variables, those in `keys` are secret."""
    secrets = {secret: name for name, secret in (*sorted(configured), *sorted(named))}
    for name, value in (*sorted(daemon), *sorted(env)):
        secrets |= dict.fromkeys([value.strip()] if name in keys else secrets_in(name, value), name)
    return Mask(secrets, not_keys)


def _secret_variables(config: Config) -> frozenset[str]:
    servers = [server for server in config.mcp_servers.values() if isinstance(server, dict)]
    bearers = {str(server.get("bearer_token_env_var")) for server in servers}
    return frozenset(provider_keys(config) | bearers)


def _in_config(config: Config) -> Iterator[tuple[str, str]]:
    providers = {name: dict(provider) for name, provider in config.model_providers.items()}
    variables = config.shell_environment_policy.set
    for table in (providers, variables, config.mcp_servers, config.harnesses, config.plugins):
        yield from _in_table(table, "")


def _in_table(value: object, name: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, str):
        yield from ((name, secret) for secret in secrets_in(name, value))
    elif isinstance(value, list):  # in a command line, a flag names the word after it
        for before, word in zip(["", *value], value, strict=False):
            flag, equals, rest = str(word).partition("=")
            if equals and flag.startswith("-"):
                yield from _in_table(rest, flag.lstrip("-"))
            else:
                yield from _in_table(word, before.lstrip("-") if str(before)[:1] == "-" else "args")
    elif isinstance(value, dict) and name != "env_http_headers":  # its values name variables
        for key, item in value.items():
            yield from _in_table(item, key)
