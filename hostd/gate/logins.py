"""Finds the logins that the user already has for gh, git, npm and pip, and gives each a stand-in.

A secret is only ever bound to the host that the user's own settings name for it, and the user is
asked at its first use. This runs for each command, so it starts no program until then.
"""

import configparser
import json
import os
import re
from base64 import b64decode, b64encode
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

from runtime_bridge import HostError, RuntimeBridge

from ..models.routes import KNOWN, provider_config
from ..policy.layers import EffectivePolicy
from ..policy.patterns import canonical_host, split_host
from ..policy.requests import normalised, secret_verdict
from . import user_programs
from .call_environment import CallEnvironment
from .git_folders import own_folders, read_bytes
from .session_secrets import Provision, StandIns
from .settings_files import without_secrets
from .stand_ins import Login, Secret

FOLDER = ".hostd-network"
"""In the session's temp folder, it holds the settings files that have stand-ins."""

_USER = "x-access-token"  # with a token, forges take this name or any
_MAX_REMOTES = 20
_HOST = re.compile(r"[a-z0-9][a-z0-9.-]{0,252}|\[[0-9a-f:]+\]")
_REMOTE = re.compile(r'(?im)^[ \t]*(?:push)?url[ \t]*=[ \t]*"?(https?://[^"\0\s]+)')
_HELPER = re.compile(r"(?im)^[^#;\n]*\bhelper[ \t]*=[ \t]*\S")
_NPM_SETTING = re.compile(r"(?m)^[ \t]*(//[^\s=]+):(\w+)[ \t]*=[ \t]*[\"']?([^\"'\r\n]*)")
_VARIABLE = re.compile(r"\$\{(\w+)\??\}")
_URL_WITH_LOGIN = re.compile(r"https?://[^/\s]+@\S+")
_INDEX_VARIABLE = re.compile(r"PIP_((EXTRA_)?INDEX_URL|FIND_LINKS)|UV_(\w+_)?INDEX(_URL)?")
_PIP_KEYS = ("index-url", "extra-index-url", "find-links")


def add_found(
    given: Provision, env: CallEnvironment, policy: EffectivePolicy, stand_ins: StandIns
) -> None:
    """Add the user's logins to what a command is given, but for those that a rule denies."""
    if env.limits.homes and env.limits.temp:
        finder = _Finder(given, env, policy, stand_ins)
        for find in (finder.gh, finder.git, finder.npm, finder.pip):
            find()


def provider_hosts(env: CallEnvironment) -> Iterator[str]:
    """The hosts of the model providers, as patterns."""
    for name in {*KNOWN, *env.config.model_providers}:
        with suppress(HostError):
            yield from _hosts(provider_config(env.config, name, env.variables).base_url)


class _Finder:
    """Has a method for each program, which reads its settings and adds to a `Provision`."""

    def __init__(
        self, given: Provision, env: CallEnvironment, policy: EffectivePolicy, stand_ins: StandIns
    ) -> None:
        self._given = given
        self._env = env
        self._policy = policy
        self._stand_ins = stand_ins
        self._variables = env.context.env
        self._withheld = dict(env.limits.overrides)
        self._home = env.limits.homes[0]
        self._folder = env.session.temp_path / FOLDER

    def gh(self) -> None:
        """A token in a variable, or else the logins that `gh auth login` made."""
        enterprise = self._variables.get("GH_HOST", "github.com")
        names = dict.fromkeys(("GH_TOKEN", "GITHUB_TOKEN"), "github.com")
        if enterprise != "github.com":
            names |= dict.fromkeys(("GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN"), enterprise)
        for name, host in names.items():
            if self._is_withheld(name) and (value := self._variables[name].strip()):
                stand_in = self._offer(f"gh:{host}", f"your {name}", _of_github(host), Login(value))
                self._given.variables |= {name: stand_in} if stand_in else {}
        config = self._variables.get("XDG_CONFIG_HOME") or self._home / ".config"
        file = Path(self._variables.get("GH_CONFIG_DIR") or f"{config}/gh", "hosts.yml")
        logins = {}
        for host, settings in _gh_hosts(self._hidden_text(file)).items():
            token, plain = settings.get("oauth_token"), ("user", "git_protocol")
            login = Login(token) if token else partial(self._gh_token, host)
            if stand_in := self._offer(f"gh:{host}", "gh's login", _of_github(host), login):
                logins[host] = {key: settings[key] for key in plain if key in settings}
                logins[host]["oauth_token"] = stand_in
        if logins or (names.keys() & self._given.variables.keys()):
            self._given.files[self._folder / "hosts.yml"] = json.dumps(logins) if logins else ""
            self._given.files[self._folder / "config.yml"] = 'version: "1"\n'
            self._given.variables["GH_CONFIG_DIR"] = str(self._folder)

    def git(self) -> None:
        """The secrets that are bound to hosts, and for other remotes what the user's helper has."""
        remotes: dict[str, list[str]] = {}
        for folder in own_folders(self._env.context.project)[-1:]:
            for url in _REMOTE.findall(_text(folder / "config"))[:_MAX_REMOTES]:
                if _hosts(url):
                    parts = urlsplit(url)
                    origin = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"
                    remotes.setdefault(origin, []).append(url)
        has_helper = bool(remotes) and self._has_git_helper()
        bound = (host for secret in self._policy.secrets for host in secret.hosts)
        origins = (f"https://{host.removesuffix(':443')}" for host in bound)
        remotes = {origin: [] for origin in origins if _hosts(origin)} | remotes
        for origin, urls in remotes.items():
            if not (stand_in := self._bound_for(origin)) and has_helper and urls:
                paths = [normalised(urlsplit(url).path or "/").rstrip("/") + "/" for url in urls]
                name, login = _name("git", origin), partial(self._git_credential, urls[0])
                stand_in = self._offer(name, "git's login", _hosts(origin), login, paths)
            if stand_in:
                answer = f"echo username={_USER}; echo password={stand_in}"
                self._configure_git(f"credential.{origin}.helper", "")  # drops the user's helpers
                self._configure_git(f"credential.{origin}.helper", f"!f() {{ {answer}; }}; f")

    def npm(self) -> None:
        """The tokens and passwords in the user's .npmrc. A project's could name any host."""
        names = [name for name in self._variables if name.lower() == "npm_config_userconfig"]
        text = self._hidden_text(
            Path(self._variables[names[0]]) if names else self._home / ".npmrc"
        )
        registries: dict[str, dict[str, str]] = {}
        for registry, key, value in _NPM_SETTING.findall(text):
            registries.setdefault(registry, {})[key] = value.strip()
        lines = [self._npm_line(registry, settings) for registry, settings in registries.items()]
        if any(lines):
            unset = [name for name, value in self._withheld.items() if value is None]
            copy = self._folder / "npmrc"
            self._given.files[copy] = "\n".join([without_secrets(text, unset), *lines, ""])
            self._given.variables |= dict.fromkeys(names or ["NPM_CONFIG_USERCONFIG"], str(copy))

    def pip(self) -> None:
        """The logins in the URLs of indexes, in pip's settings and in variables."""
        config = self._variables.get("XDG_CONFIG_HOME") or self._home / ".config"
        files = [self._home / ".pip/pip.conf", Path(config, "pip/pip.conf")]
        files += [Path(named)] if (named := self._variables.get("PIP_CONFIG_FILE")) else []
        urls: dict[str, str] = {}
        for file in files if named != os.devnull else ():
            urls |= _pip_settings(self._hidden_text(file))
        urls = {name: value for name, value in urls.items() if name not in self._variables}
        for name in filter(_INDEX_VARIABLE.fullmatch, self._withheld):
            urls[name] = self._variables.get(name, "")
        for name, value in urls.items():
            if _URL_WITH_LOGIN.search(value) and name not in self._given.variables:
                self._given.variables[name] = _URL_WITH_LOGIN.sub(self._pip_url, value)

    def _offer(
        self,
        name: str,
        words: str,
        hosts: Sequence[str],
        login: Login | Callable[[], Awaitable[Login | None]],
        repositories: Sequence[str] = (),
    ) -> str | None:
        """Add a secret, and return its stand-in."""
        verdict = secret_verdict(self._policy, name)
        if not hosts or (verdict and verdict.decision == "deny"):
            return None
        if callable(login):
            stand_in = self._stand_ins.of(name)
        else:
            stand_in = self._stand_ins.of(name, login.token)
        offer = f"{words} ({name})"
        secret = Secret(name, stand_in, hosts, login, offer=offer, repositories=repositories)
        self._given.secrets.append(secret)
        return stand_in

    def _bound_for(self, url: str) -> str | None:
        """The stand-in of the first `[[secrets]]` entry for a URL's host."""
        host, port = split_host(_hosts(url)[0])
        given = self._given
        bound = (each for each in given.secrets if not each.offer and each.name in given.variables)
        return next((each.stand_in for each in bound if each.is_for(host, port or 0)), None)

    def _is_withheld(self, variable: str) -> bool:
        """Whether the sandbox keeps a variable from commands, and no `[[secrets]]` entry has it."""
        bound = any(secret.name == variable for secret in self._policy.secrets)
        return variable in self._withheld and variable in self._variables and not bound

    def _hidden_text(self, file: Path) -> str:
        """The text of a file, unless commands can read the file themselves."""
        text = _text(file)
        return "" if text and self._env.limits.can_read(file) else text

    def _has_git_helper(self) -> bool:
        files = [file for file, _ in self._env.limits.settings if "git" in str(file).lower()]
        files += [Path("/etc/gitconfig"), self._home / ".gitconfig"]
        if config := self._variables.get("XDG_CONFIG_HOME"):
            files.append(Path(config, "git/config"))
        if named := self._variables.get("GIT_CONFIG_GLOBAL"):
            files.append(Path(named))
        return any(_HELPER.search(_text(file)) for file in files)

    def _configure_git(self, key: str, value: str) -> None:
        variables = self._given.variables
        count = variables.get("GIT_CONFIG_COUNT") or self._variables.get("GIT_CONFIG_COUNT", "")
        index = int(count) if count.isdecimal() and len(count) < 6 else 0
        variables[f"GIT_CONFIG_KEY_{index}"], variables[f"GIT_CONFIG_VALUE_{index}"] = key, value
        variables["GIT_CONFIG_COUNT"] = str(index + 1)

    def _npm_line(self, registry: str, settings: dict[str, str]) -> str:
        def expanded(key: str) -> str:
            value = settings.get(key, "")
            return _VARIABLE.sub(lambda found: self._variables.get(found[1], ""), value)

        reference = _VARIABLE.fullmatch(settings.get("_authToken", ""))
        if reference and not self._is_withheld(reference[1]):  # commands have it, or a stand-in
            has_it = reference[1] in self._given.variables
            return f"{registry}:_authToken={reference[0]}" if has_it else ""
        user, _, password = _from_base64(expanded("_auth")).partition(":")
        if token := expanded("_authToken"):
            login = Login(token)
        elif password := password or _from_base64(expanded("_password")):
            login = Login(password, user or expanded("username"))
        else:
            return ""
        url = f"https:{registry}"
        if not (
            stand_in := self._offer(_name("npm", url), "your .npmrc's login", _hosts(url), login)
        ):
            return ""
        if reference:  # so that a project's .npmrc finds it too
            self._given.variables[reference[1]] = stand_in
        if token:
            return f"{registry}:_authToken={stand_in}"
        return f"{registry}:_auth={b64encode(f'{_USER}:{stand_in}'.encode()).decode()}"

    def _pip_url(self, found: re.Match[str]) -> str:
        url = found[0]
        scheme, _, rest = url.partition("://")
        authority, slash, path = rest.partition("/")
        pair, _, address = authority.rpartition("@")
        user, _, password = map(unquote, pair.partition(":"))
        login, words = Login(password, user), "the login in pip's settings"
        stand_in = self._offer(_name("pip", url), words, _hosts(url), login)
        return f"{scheme}://{f'{_USER}:{stand_in}@' if stand_in else ''}{address}{slash}{path}"

    async def _gh_token(self, host: str) -> Login | None:
        token = await self._answer_of(["gh", "auth", "token", "--hostname", host])
        return Login(token.strip()) if token.strip() else None

    async def _git_credential(self, url: str) -> Login | None:
        helpers = await self._answer_of(["git", "config", "--get-regexp", r"^credential\..*helper"])
        if user_programs.names_writable(helpers, self._env.context):
            return None
        # The agent may have written the URL. Git must find the same host in it as hostd did.
        parts = urlsplit(url)
        user = f"{quote(unquote(parts.username), safe='')}@" if parts.username else ""
        url = f"{parts.scheme}://{user}{parts.netloc.rpartition('@')[2]}{parts.path}"
        answer = await self._answer_of(["git", "credential", "fill"], f"url={url}\n\n")
        fields = dict(line.partition("=")[::2] for line in answer.splitlines())
        return (
            Login(fields["password"], fields.get("username", "")) if "password" in fields else None
        )

    async def _answer_of(self, argv: Sequence[str], given: str = "") -> str:
        bridge = RuntimeBridge(self._env.session.scope)
        return await user_programs.answer_of(bridge, self._env.context, argv, given)


def _hosts(url: str) -> list[str]:
    """The one host and port of a URL as a pattern, or nothing if it has none."""
    with suppress(ValueError):
        parts = urlsplit(url)
        if _HOST.fullmatch(host := canonical_host(parts.hostname or "")):
            return [f"{host}:{parts.port or (443 if parts.scheme == 'https' else 80)}"]
    return []


def _name(program: str, url: str) -> str:
    return f"{program}:{''.join(_hosts(url)).removesuffix(':443')}"


def _of_github(host: str) -> list[str]:
    """Where gh sends the token of a host."""
    has_subdomains = host == "github.com" or host.endswith(".ghe.com")
    hosts = [host, *([f"api.{host}", f"uploads.{host}"] if has_subdomains else [])]
    return [pattern for each in hosts for pattern in _hosts(f"https://{each}")]


@lru_cache(maxsize=4)
def _gh_hosts(text: str) -> dict[str, dict[str, str]]:
    if not text:
        return {}
    import yaml

    with suppress(yaml.YAMLError, AttributeError):
        return {
            host: {key: value for key, value in (settings or {}).items() if isinstance(value, str)}
            for host, settings in yaml.load(text, yaml.BaseLoader).items()
        }
    return {}


def _pip_settings(text: str) -> dict[str, str]:
    """The settings that name indexes, as the variables that overrule them."""
    if "@" not in text:
        return {}
    parser = configparser.RawConfigParser(strict=False)
    with suppress(configparser.Error):
        parser.read_string(text)
    return {
        f"PIP_{key.upper().replace('-', '_')}": " ".join(value.split())
        for section in filter(parser.has_section, ("global", "download", "install"))
        for key, value in parser.items(section)
        if key.replace("_", "-") in _PIP_KEYS
    }


def _from_base64(text: str) -> str:
    with suppress(ValueError):
        return b64decode(text).decode()
    return ""


def _text(file: Path) -> str:
    return os.fsdecode(read_bytes(file)).removeprefix("\ufeff")
