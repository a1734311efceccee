"""The secrets in a project's .env files and the like. Programs need those, so they are masked."""

import codecs
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from runtime_bridge.kernel import Stamp, stamp

from ..sessions.masking import MIN_SECRET
from .git_folders import read_bytes
from .known_secrets import secrets_in
from .project_scan import ENV_FILE

_ASSIGNMENT = re.compile(
    r"""(?mx) ^[ \t#]*+
        (?: export[ \t]++ | //[^\s=]{1,300}/: | (?i:extraheader)[ \t]*+=[ \t"]*+ )?  # sh, npm, git
        (?P<whole> (?P<name>[\w.-]++) [ \t]*+[=:][ \t]*+
        (?: "(?P<double>(?:[^"\\]|\\[\s\S]){0,16384}+)" | '(?P<single>[^']{0,16384}+)'
          | (?P<bare>[^\r\n]*) ))"""
)
_COMMENT = re.compile(r"\s#.*")
_LOGIN = re.compile(r"(?<=://)[^/\s:@]*+:(?P<password>[^/\s]+)@[^/\s]*")
# To mask these wherever they stand would garble ordinary text.
_ORDINARY = re.compile(
    r"(?i)password|postgres(ql)?|change_?me|localhost|development|production|rabbitmq|keycloak"
    r"|minioadmin|username|database|undefined|required|disabled"
)


def env_files_in(folders: Iterable[Path]) -> Iterator[Path]:
    """The .env files directly in some folders."""
    for folder in set(folders):
        with suppress(OSError):
            yield from [file for file in folder.iterdir() if ENV_FILE.fullmatch(file.name)]


def secrets_of(files: Iterable[Path]) -> list[tuple[str, str]]:
    """Names and values, for `Session.hide_secrets`."""
    return [secret for file in files for secret in _read(file, stamp(file))]


@lru_cache(maxsize=256)
def _read(file: Path, version: Stamp) -> tuple[tuple[str, str], ...]:
    data = read_bytes(file)
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return tuple(_secrets(data.decode("utf-16" if wide else "utf-8-sig", errors="replace")))


def _secrets(text: str) -> Iterator[tuple[str, str]]:
    """A short or ordinary value is masked only together with the text around it."""
    for found in _ASSIGNMENT.finditer(text):
        name, double = found["name"], found["double"]
        value = double or found["single"] or _COMMENT.sub("", found["bare"] or "").strip()
        logins = {login["password"]: login[0] for login in reversed([*_LOGIN.finditer(value)])}
        for secret in secrets_in(name, value):
            if len(secret) >= MIN_SECRET and not _ORDINARY.fullmatch(secret):
                yield name, value
                if double:
                    yield name, re.sub(r"\\(.)", lambda m: "\n" if m[1] == "n" else m[1], double)
            elif secret in logins:
                yield f"{name}_PASSWORD", logins[secret]
            elif not secret.startswith("$"):
                yield name, _COMMENT.sub("", found["whole"]).strip()
