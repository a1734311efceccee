"""Finds the literal secrets in an entry, to move them to auth.json or to hide them. Pure."""

import hashlib
import re
import shlex
from collections.abc import Callable
from dataclasses import dataclass, field

from .entry import ServerEntry
from .variables import MASK, REFERENCE, is_secret_name

_KNOWN_TOKEN = re.compile(r"(gh[pousr]_|github_pat_|glpat-|sk-|xox[a-z]-|AKIA|AIza)[\w-]{16,}")
_IN_URL = re.compile(r"://[^/:@\s]*:(?P<password>[^/\s]+)@|[?&](?P<key>[\w-]+)=(?P<value>[^&#\s]+)")
_URL_PATH = re.compile(r"(https?://[^/\s]+)(/[^?#\s]*)")
_RANDOM = re.compile(r"(?=[a-z]{0,99}\d)[a-z\d]{20}|[a-f\d]{8}(-[a-f\d]{4}){3}", re.IGNORECASE)
_BEARER = re.compile(r"(?<=Bearer )[\w.~+/=-]{8,}")
_ASSIGNMENT = re.compile(r"([\w-]+)(=|:(?!//) *)(.+)", re.DOTALL)
_SCHEME = re.compile(r"(?:(?:bearer|basic|token) +)?", re.IGNORECASE)


def variable_name(*words: str) -> str:
    """Join words into a valid name for an environment variable."""
    name = re.sub(r"[^A-Z0-9]+", "_", "_".join(words).upper()).strip("_")[:150]
    return name if name[:1].isalpha() else f"MCP_{name}"


def secret_prefix(server: str) -> str:
    """Return the prefix of the variables that hold a server's imported secrets."""
    return f"{variable_name('mcp', server)}_"


def login_name(server: str) -> str:
    """Where auth.json keeps a server's OAuth tokens."""
    return f"mcp/login/{hashlib.sha256(server.encode()).hexdigest()[:16]}"


def shown_target(entry: ServerEntry) -> str:
    """The command line or URL, with whatever looks like a secret hidden."""
    extractor = SecretExtractor("", lambda _: None)
    entry = extractor.entry(entry)
    words = (word for word in (entry.command, *entry.args) if word is not None)
    target = entry.url or " ".join(shlex.quote(w) if " " in w or not w else w for w in words)
    return REFERENCE.sub(lambda hit: MASK if hit[1] in extractor.secrets else hit[0], target)


@dataclass(slots=True)
class SecretExtractor:
    """Replaces one server's literal secrets with variables, and collects their values."""

    server: str
    lookup: Callable[[str], str | None]
    secrets: dict[str, str] = field(default_factory=dict, repr=False)

    def entry(self, entry: ServerEntry) -> ServerEntry:
        table = entry.table()
        for key in ("env", "http_headers", "oauth"):
            if key in table:
                table[key] = {
                    name: self._value(name, value) if isinstance(value, str) else value
                    for name, value in table[key].items()
                }
        if entry.url:
            table["url"] = self._value("url", entry.url)
        if entry.args:
            table["args"] = list(map(self._argument, ["", *entry.args], entry.args))
        return ServerEntry.model_validate(table)

    def _argument(self, before: str, word: str) -> str:
        if assigned := _ASSIGNMENT.fullmatch(word):
            name, sign, value = assigned.groups()
            return name + sign + self._value(name, value)
        is_value = before.startswith("-") and "=" not in before and not word.startswith("-")
        return self._value(before if is_value else "argument", word)

    def _value(self, name: str, value: str) -> str:
        if is_secret_name(name) and not _is_harmless(value):
            scheme = _SCHEME.match(value)
            assert scheme
            return scheme[0] + self._keep(name, value[scheme.end() :])
        value = _IN_URL.sub(self._in_url, value)
        value = _URL_PATH.sub(self._in_path, value)
        value = _BEARER.sub(lambda hit: self._keep(name, hit[0]), value)
        return _KNOWN_TOKEN.sub(
            lambda hit: hit[0] if _inside_a_word(hit) else self._keep(name, hit[0]), value
        )

    def _in_url(self, hit: re.Match[str]) -> str:
        group = "password" if hit["password"] else "value"
        name = hit["key"] or group
        if not is_secret_name(name) or REFERENCE.search(hit[group]):
            return hit[0]
        start, end = (index - hit.start() for index in hit.span(group))
        return hit[0][:start] + self._keep(name, hit[group]) + hit[0][end:]

    def _in_path(self, hit: re.Match[str]) -> str:
        """Some services give each user a URL whose path holds the key."""
        return hit[1] + "/".join(
            self._keep("path", part) if _is_key(part) else part for part in hit[2].split("/")
        )

    def _keep(self, name: str, value: str) -> str:
        variable = first = variable_name("mcp", self.server, name)
        suffix = 1
        while (self.secrets.get(variable) or self.lookup(variable)) not in (None, value.strip()):
            variable = f"{first}_{(suffix := suffix + 1)}"  # never overwrite another secret
        self.secrets[variable] = value.strip()
        return f"${{{variable}}}"


def _is_harmless(value: str) -> bool:
    """Whether a value is a plain setting, such as MAX_TOKENS=4096, that should not be masked."""
    plain = re.fullmatch(r"\s*|\d{1,7}|true|false|none|(https?://|~/|\./).*", value, re.IGNORECASE)
    return bool(plain or REFERENCE.search(value))


def _is_key(segment: str) -> bool:
    """Whether a segment of a path looks random, and is no variable, file or pinned version."""
    return bool(re.fullmatch(r"[\w=%-]+", segment) and _RANDOM.search(segment))


def _inside_a_word(hit: re.Match[str]) -> bool:
    return hit.string[: hit.start()][-1:].isalnum()
