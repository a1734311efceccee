"""What the rules say about an HTTP request, and about the use of a secret. Pure.

Servers differ in how they read a path, so a request has several readings. A rule that allows must
cover all of them, and one that restricts needs only one.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from urllib.parse import unquote

from .layers import CitedRule, EffectivePolicy
from .patterns import glob_matches, host_matches
from .schema import Rule
from .verdicts import PolicyVerdict, settle

MAX_PATH = 8_192
UNKNOWN_OPERATION = "?"
"""Stands for the mutations of a GraphQL request that could not be read."""
UNKNOWN_METHOD = "?"
"""Stands for an override of the method that could not be read."""

_ESCAPE = re.compile(r"%[0-9A-Fa-f]{2}")
_UNRESERVED = re.compile(r"[A-Za-z0-9._~-]")
_MAX_DECODINGS = 3


@dataclass(frozen=True)
class Request:
    """A request as the rules see it."""

    host: str
    """In its canonical spelling."""
    port: int
    methods: tuple[str, ...]
    """Its method, and any that a header or parameter asks the server to use instead."""
    path: str
    """As `normalised` gives it."""
    reads: bool
    """Whether it changes nothing, whatever its method."""
    operations: tuple[str, ...] = ()
    """The mutations of a GraphQL request."""
    announces: bool = False
    """Whether it is only the first step of the request that it is judged as."""
    websocket: bool = False
    body_unread: bool = False
    """Whether its body may override the method, and could not be read beforehand."""

    def __str__(self) -> str:
        mutations = ", ".join(self.operations)
        if self.websocket:
            return f"{self.methods[0]} {self.path} (a WebSocket)"
        if UNKNOWN_OPERATION in self.operations:
            return f"{self.methods[-1]} {self.path} (an operation that hostd cannot read)"
        return f"{self.methods[-1]} {self.path}" + (f" (mutation {mutations})" if mutations else "")

    @cached_property
    def readings(self) -> tuple[str, str]:
        return readings_of(self.path)


def without_dots(path: str) -> str:
    """A path with its `.` and `..` segments resolved, also encoded ones, and no other change."""
    kept: list[str] = []
    dots = ""
    for segment in path.split("/")[1:]:
        dots = segment.lower().replace("%2e", ".")
        if dots == "..":
            del kept[-1:]
        elif dots != ".":
            kept.append(segment)
    return "/" + "/".join([*kept, ""] if kept and dots in (".", "..") else kept)


def normalised(path: str) -> str:
    """One spelling for a path: no needless escapes, dot segments, or empty segments."""

    def decoded(escape: re.Match[str]) -> str:
        character = unquote(escape[0])
        return character if _UNRESERVED.fullmatch(character) else escape[0].upper()

    return "/" + "/".join(filter(None, without_dots(_ESCAPE.sub(decoded, path)).split("/")))


def request_rules(policy: EffectivePolicy, host: str, port: int) -> Iterator[CitedRule]:
    """The rules on requests to a host, which is canonical."""
    rules = (cited for cited in policy.rules if cited.rule.on_requests)
    return (cited for cited in rules if host_matches(cited.rule.host or "", host, port))


def request_verdict(policy: EffectivePolicy, request: Request) -> PolicyVerdict | None:
    """The verdict of the rules on requests, if any covers this one."""
    return settle(policy, lambda rule: rule.on_requests and _covers(rule, request))


def secret_verdict(policy: EffectivePolicy, name: str) -> PolicyVerdict | None:
    """The verdict of the rules on using a secret, if any names it."""

    def covers(rule: Rule) -> bool:
        return bool(rule.secret and (rule.secret == name or fnmatchcase(name, rule.secret)))

    return settle(policy, covers)


def _covers(rule: Rule, request: Request) -> bool:
    if not host_matches(rule.host or "", request.host, request.port):
        return False
    allows = rule.decision == "allow"
    enough = all if allows else any
    if rule.methods:
        covered = (*rule.methods, *([] if allows else [UNKNOWN_METHOD]))
        named = enough(method in covered for method in request.methods)
        if not (named or (request.reads and "GET" in rule.methods)):
            return False
    if rule.operations:
        found = (_names_operation(rule, operation) for operation in request.operations)
        if not (request.operations and enough(found)):
            return False
    if not rule.paths:
        return True
    spelled = str if allows else str.lower  # many servers ignore letter case
    return enough(
        any(_path_matches(spelled(readings_of(glob)[index]), spelled(path)) for glob in rule.paths)
        for index, path in enumerate(request.readings)
    )


def _names_operation(rule: Rule, operation: str) -> bool:
    if operation == UNKNOWN_OPERATION:
        return rule.decision != "allow"
    return any(fnmatchcase(operation, glob) for glob in rule.operations)


def _path_matches(glob: str, path: str) -> bool:
    return glob_matches(glob, path) or glob_matches(glob.removesuffix("/**") or "/", path)


def readings_of(path: str) -> tuple[str, str]:
    """A path as a strict server reads it, and as the most lenient one does."""
    strict = lenient = normalised(path)
    for _ in range(_MAX_DECODINGS):
        lenient = unquote(lenient)
    segments = (each.partition(";")[0] for each in lenient.replace("\\", "/").split("/") if each)
    return strict, normalised("/" + "/".join(segments))
