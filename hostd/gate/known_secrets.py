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

_SECRET_NAME = re.compile(
    r"""(?ix) (?: token | secret | passw(or)?d | passphrase | credential | api-?key | cookie )
                s? (?![a-z])
            | (?: secret | private | access ) key
            | (?<![a-z]) (?: key | pat | pass | auth | authorization | (?<=_)pwd ) (?![a-z])"""
)
_ABOUT_A_SECRET = re.compile(
    r"(?i)[_-](file|path|dir|sock|url|uri|name|id|type|method|mode|helper|store|var)$"
    r"|^env_key$|^git_config_key_"
)
_PASSWORD_IN_URL = re.compile(r"://(?:[^/\s:@]*:|(?=[^/\s:@]{24,}@))([^/\s@]+)@")  # or a token
_SCHEME = re.compile(r"(?i)^(bearer|basic|token)\s+")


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
        self._stored: dict[str, str] = {}
        self._in_variables = lru_cache(maxsize=16)(_in_variables)
        self._mask = lru_cache(maxsize=16)(lambda secrets: Mask(dict(secrets)))
        self.read_daemon_environment()

    def read_daemon_environment(self) -> None:
        """Call it again after a change to `os.environ`."""
        self._daemon_env = tuple(os.environ.items())

    def mask(self, env: Mapping[str, str] | None = None) -> Mask:
        """For the secrets of the Host, and those in a client's environment."""
        return self.mask_for(tuple((env or {}).items()))

    def mask_for(self, env: tuple[tuple[str, str], ...]) -> Mask:
        """As `mask`, for pairs of name and value, in which a name may repeat."""
        config = self._config.current
        if config is not self._config_read:
            self._config_read = config
            self._configured = dict(_in_config(config)), _secret_variables(config)
        configured, names = self._configured
        with suppress(HostError):  # while auth.json is broken, what it last held is still secret
            self._stored = {value: name for name, value in self._credentials.stored().items()}
        secrets = configured | self._stored | dict.fromkeys(self._tokens(), "provider_token")
        secrets |= self._in_variables(self._daemon_env, names) | self._in_variables(env, names)
        return self._mask(tuple(secrets.items()))


def secrets_in(name: str, value: str) -> Iterator[str]:
    """What is secret about a variable, a header or a setting, going by its looks."""
    yield from _PASSWORD_IN_URL.findall(value)
    a_path = value.startswith(("/", "~/")) and os.path.lexists(os.path.expanduser(value))  # noqa: PTH111
    if _SECRET_NAME.search(name) and not (_ABOUT_A_SECRET.search(name) or a_path or "${" in value):
        yield _SCHEME.sub("", value.strip())


def _in_variables(env: tuple[tuple[str, str], ...], names: frozenset[str]) -> dict[str, str]:
    return {
        secret: name
        for name, value in env
        for secret in ([value.strip()] if name in names else secrets_in(name, value))
    }


def _secret_variables(config: Config) -> frozenset[str]:
    servers = [server for server in config.mcp_servers.values() if isinstance(server, dict)]
    bearers = {str(server.get("bearer_token_env_var")) for server in servers}
    return frozenset(provider_keys(config) | bearers)


def _in_config(config: Config) -> Iterator[tuple[str, str]]:
    providers = {name: dict(provider) for name, provider in config.model_providers.items()}
    for table in (providers, config.mcp_servers, config.harnesses, config.plugins):
        yield from _in_table(table, "")


def _in_table(value: object, name: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, str):
        yield from ((secret, name) for secret in secrets_in(name, value))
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
