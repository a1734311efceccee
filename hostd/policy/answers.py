"""The rules that a lasting answer could save: wide enough to be of use, and no wider. Pure."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from glob import escape
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from runtime_bridge import Effects

from . import shell
from .commands import needs_no_rule
from .patterns import canonical_host, escaped, split_host
from .requests import UNKNOWN_OPERATION, Request
from .schema import Rule

_MAX_PATHS = 20
_MAX_LINE = 2_000
_NUMBERED = re.compile(r"(/(?:issues|pulls|merge_requests|comments))/\d+(?=/|$)")

# What these do is settled by their first words. Any other command is saved whole.
_PREFIX = re.compile(
    r"""(?x) (?: git \ (?: push | pull | fetch | add | commit | status | diff | log | switch )
               | (?: gh | glab ) \ (?! api | alias | auth | extension ) [a-z-]+ \ [a-z][a-z-]*
               | (?: npm | pnpm | yarn ) \ (?: test | ci | install | run \ [a-z][\w:-]* )
               | (?: cargo | go ) \ (?: build | check | test | vet )
               | uv \ (?: sync | lock | run \ pytest ) | pytest
             ) (?= \ | $ )"""
)


def candidates(tool: str, effects: Effects, *, outside: bool) -> Iterator[list[Rule]]:
    """Each is a set of rules, the most useful first. The gate offers the first that would do."""
    for subjects in _subjects(tool, effects, outside):
        with suppress(ValidationError):
            answer = {"decision": "allow", "saved": True, "sandbox": not outside}
            yield [Rule.model_validate(subject | answer) for subject in subjects]


def for_hosts(addresses: Sequence[str]) -> list[Rule]:
    with suppress(ValidationError):
        return [Rule(host=_host(address), decision="allow", saved=True) for address in addresses]
    return []


def for_request(request: Request) -> list[Rule]:
    """The same method and path, but for any issue or pull request."""
    if UNKNOWN_OPERATION in request.operations:
        return []
    path = _NUMBERED.sub(r"\1/*", escaped(Path(request.path)))
    rule = {"host": _host(f"{request.host}:{request.port}"), "methods": request.methods}
    rule |= {"paths": path} | ({"operations": request.operations} if request.operations else {})
    with suppress(ValidationError):
        return [Rule.model_validate({**rule, "decision": "allow", "saved": True})]
    return []


def for_secret(name: str) -> list[Rule]:
    return [Rule(secret=name, decision="allow", saved=True)]


def as_toml(rules: Sequence[Rule]) -> str:
    """Rules as the user would write them, on one line."""
    tables = (rule.model_dump(exclude_defaults=True, exclude={"saved"}) for rule in rules)
    entries = (", ".join(f"{key} = {json.dumps(v)}" for key, v in t.items()) for t in tables)
    return " and ".join(f"a rule with {entry}" for entry in entries)


def described(rules: Sequence[Rule]) -> str:
    subjects = (
        f"the {rule.subject}{' with any arguments' if rule.command else ''}" for rule in rules
    )
    place = "" if all(rule.sandbox for rule in rules) else ", outside the sandbox"
    return " and ".join(subjects) + place


def _subjects(tool: str, effects: Effects, outside: bool) -> Iterator[list[dict[str, Any]]]:
    if effects.command is not None:
        line = shell.read(effects.command)
        commands = (each for each in line.commands if not needs_no_rule(each, effects.cwd))
        prefixes = [_prefix(each.words) for each in commands]
        if prefixes and all(prefixes):
            yield [{"command": prefix} for prefix in dict.fromkeys(prefixes)]
        if len(text := shell.spelled(effects.command)) <= _MAX_LINE:
            yield [{"line": text}]
        return
    subject = {"group": effects.group} if effects.group else {"tool": escape(tool)}
    yield [subject | {"server": effects.server}]
    if effects.hosts:
        yield [{"host": _host(host)} for host in effects.hosts]
    paths = [(path, "read") for path in effects.reads] + [(p, "write") for p in effects.writes]
    if 0 < len(paths) <= _MAX_PATHS:
        yield [{"path": escaped(path), "access": access} for path, access in paths]


def _prefix(words: shell.Words) -> tuple[str, ...]:
    found = _PREFIX.match(" ".join(word if word and " " not in word else "?" for word in words[:4]))
    return tuple(found[0].split()) if found else ()


def _host(address: str) -> str:
    host, port = split_host(address)
    return canonical_host(host) + ("" if port in (None, 80, 443) else f":{port}")
