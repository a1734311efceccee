"""Finds a harness's login and its model's hosts, and puts stand-ins in place of the secrets.

Only the user's own files and variables are read. A project's files could name any endpoint.
"""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import TypeAlias
from urllib.parse import urlsplit

from runtime_bridge import HostError, Limits

from .documents import Document, Keys, merged, parse_json, read_document, texts, with_texts
from .entries import HarnessEntry
from .presets import LoginSource, ProviderHosts, catalogue
from .variables import HarnessVariables

Lend: TypeAlias = Callable[[str, str, Sequence[str], str], str]
"""Takes a secret's name, value, hosts and header, and returns what the harness gets."""

_SECRET_FIELD = re.compile(
    r"(?i).*(key|token|secret|password|auth(orization)?|cookie)|access|refresh"
)
_ENDPOINT_FIELD = re.compile(r"baseURL|api|\w+_BASE_URL")
_KEY_VARIABLE = re.compile(r"(?i)(.*_)?api_?key")
_SCHEME = re.compile(r"(?i)(bearer +)?(.*)", re.DOTALL)
_REFERENCE = re.compile(r"\{(env|file):([^{}]+)\}")  # as opencode's settings write one
_UNKNOWN = ProviderHosts()


@dataclass(frozen=True, slots=True)
class UserDocuments:
    """What a preset's sources hold now."""

    found: Sequence[tuple[LoginSource, Document]]

    @classmethod
    def read(
        cls,
        entry: HarnessEntry,
        own: Mapping[str, str],
        variables: HarnessVariables,
        limits: Limits,
    ) -> "UserDocuments":
        """Read the sources. `own` has the entry's variables, and `limits` are the session's."""
        found = []
        for source in entry.preset.sources:
            document: Document = {}
            for file in filter(None, map(variables.expand, source.files)):
                document = merged(document, _read_source(Path(file), limits))
            if text := source.text and (own.get(source.text) or variables.exported(source.text)):
                document = merged(document, parse_json(text, source.text))
            found.append((source, document))
        return cls(found)


@dataclass(slots=True)
class HarnessLogin:
    """What a harness gets in order to reach its model."""

    env: dict[str, str] = field(default_factory=dict)
    files: dict[Path, str | None] = field(default_factory=dict)
    """None for a copy whose original is gone."""
    hosts: set[str] = field(default_factory=set)


class LoginFinder:
    """Builds the login for one start of a harness. `own` has the variables of its entry."""

    def __init__(
        self,
        entry: HarnessEntry,
        own: Mapping[str, str],
        documents: UserDocuments,
        variables: HarnessVariables,
        lend: Lend,
    ) -> None:
        self._preset = entry.preset
        self._own = own
        self._documents = documents.found
        self._variables = variables
        self._lend = lend
        self._providers = catalogue().providers
        self._named_hosts = [*entry.hosts, *_hosts_in(own)]
        self._endpoints: dict[str, str] = {}
        """The `host:port` of each provider that has a base URL."""
        self._login = HarnessLogin()

    def find(self) -> HarnessLogin:
        """Return the variables, files and hosts."""
        login = self._login
        login.env = self._gather_variables()
        self._find_endpoints()
        login.hosts = {*self._named_hosts, *self._endpoints.values()}
        for default in self._preset.providers[:1]:
            login.hosts.update(self._hosts_of(default))
        owners = {key: name for name, each in self._providers.items() for key in each.keys}
        for name, value in login.env.items():
            if name in owners or _KEY_VARIABLE.fullmatch(name):
                login.env[name] = self._stand_in(name, value, owners.get(name, ""))
        for source, document in self._documents:
            self._copy(source, document)
        return login

    def _gather_variables(self) -> dict[str, str]:
        """The harness's own order: its files, then the environment. Then comes the entry."""
        providers = [self._providers[name] for name in self._preset.providers]
        keys = [key for provider in providers for key in provider.keys]
        names = [*keys, *(provider.base_url for provider in providers if provider.base_url)]
        found = {}
        for source, document in self._documents:
            for path, value in texts(document):
                name = source.variables.get(".".join(path), path[-1])
                wanted = name in names or any(fnmatchcase(name, p) for p in self._preset.reads)
                if wanted and value and len(path) <= 2 and source.provider_at is None:
                    found[name] = value
        found |= {name: given for name in names if (given := self._variables.exported(name))}
        found |= self._own
        logged_in = any(
            doc for source, doc in self._documents if source.pass_in or source.exposed_to
        )
        if not (logged_in or found.keys() & keys):  # hostd's key must not replace a subscription
            found |= {name: given for name in keys if (given := self._variables.stored(name))}
        return found

    def _find_endpoints(self) -> None:
        env = self._login.env
        for name, provider in self._providers.items():
            if provider.base_url and (provider.base_url in env or env.keys() & provider.keys):
                url = env.get(provider.base_url) or self._variables.exported(provider.base_url)
                if address := _address(url or ""):
                    self._endpoints[name] = address
        for source, document in self._documents:
            for path, value in texts(document):
                named = source.provider_at is not None and path[-1] in ("baseURL", "api")
                if named and (address := _address(self._resolved(value))):
                    self._endpoints[self._provider_of(source, path)] = address

    def _copy(self, source: LoginSource, document: Document) -> None:
        if not (source.copy_to or source.pass_in):
            return
        kept = {k: v for k, v in document.items() if source.keep is None or k in source.keep}
        if not source.exposed_to:
            kept = with_texts(kept, partial(self._copied_text, source))
        elif kept:
            self._login.hosts.update(source.exposed_to)
            for path, value in texts(kept):
                if value and _SECRET_FIELD.fullmatch(path[-1]):  # so that logs mask it
                    self._lend(path[-1], value, source.exposed_to, _UNKNOWN.header)
        text = json.dumps(merged(kept, source.added)) if kept or source.added else None
        if source.copy_to:
            self._login.files[Path(self._variables.expand(source.copy_to))] = text
        elif text:
            self._login.env[source.pass_in] = text

    def _copied_text(self, source: LoginSource, path: Keys, value: str) -> str:
        if source.withheld and re.fullmatch(source.withheld, ".".join(path)):
            return ""
        if path[-1] == "baseURL":
            return self._resolved(value)
        if source.provider_at is None or not _SECRET_FIELD.fullmatch(path[-1]):
            return value
        provider = self._provider_of(source, path)
        if not self._hosts_of(provider):
            return ""  # no stand-in could work, and the secret must not go in
        scheme, secret = _SCHEME.findall(self._resolved(value))[0]
        name = f"{self._variables.harness}:{provider}"
        header = path[-1] if path[-2:-1] == ("headers",) else ""
        name += header and f":{header}"
        return f"{scheme}{secret and self._stand_in(name, secret, provider, header)}"

    def _stand_in(self, name: str, value: str, provider: str, header: str = "") -> str:
        if not (value and (hosts := self._hosts_of(provider))):
            return value
        self._login.hosts.update(hosts)
        header = header or self._providers.get(provider, _UNKNOWN).header
        return self._lend(name, value, hosts, header)

    def _hosts_of(self, provider: str) -> list[str]:
        if provider in self._endpoints:
            return [self._endpoints[provider]]
        return self._providers.get(provider, _UNKNOWN).hosts or self._named_hosts

    def _resolved(self, text: str) -> str:
        def value(reference: re.Match[str]) -> str:
            kind, name = reference.groups()
            if kind == "env":
                return self._own.get(name) or self._variables.exported(name) or ""
            with suppress(OSError, ValueError):
                if (file := Path(self._variables.expand(name))).is_absolute() and file.is_file():
                    return file.read_text().strip()
            return ""

        return _REFERENCE.sub(value, text)

    @staticmethod
    def _provider_of(source: LoginSource, path: Keys) -> str:
        return "".join(path[source.provider_at :][:1])


def _read_source(file: Path, limits: Limits) -> Document:
    """Read a file. If the agent can write it, it must not say where a secret goes or comes from."""
    document = read_document(file)
    if document and limits.mode != "danger-full-access" and limits.can_write(file):
        for path, value in texts(document):
            is_used = _SECRET_FIELD.fullmatch(path[-1]) and _REFERENCE.search(value)
            if is_used or _ENDPOINT_FIELD.fullmatch(path[-1]):
                raise HostError(
                    f"The agent can write {file}, so its {path[-1]} could lead a key to any host."
                    " Move the file out of the writable folders.",
                    kind="invalid_config",
                )
    return document


def _hosts_in(variables: Mapping[str, str]) -> list[str]:
    """The endpoints that an entry's variables name, as `ACME_BASE_URL` does."""
    urls = (v for name, v in variables.items() if re.search(r"(?i)base(_url)?$|endpoint$", name))
    return list(filter(None, map(_address, urls)))


def _address(url: str) -> str | None:
    with suppress(ValueError):
        parts = urlsplit(url.strip())
        if (port := {"http": 80, "https": 443}.get(parts.scheme)) and (host := parts.hostname):
            return f"{f'[{host}]' if ':' in host else host}:{parts.port or port}"
    return None
