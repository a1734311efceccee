"""Whether a host, a URL or a path is one that a rule names."""

import ipaddress
import os
import re
import socket
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote, urlsplit

_WILDCARD = re.compile(r"(\[[*?[]\]|\*\*/|\*\*|\*|\?)")
_LOOPBACK = {"localhost", "127.0.0.1", "[::1]"}
_MAX_HOST = 1024  # no longer name resolves, and encoding one takes quadratic time
_DEFAULT_PORTS = {"http": 80, "https": 443}


def canonical_host(host: str) -> str:
    """One spelling for each host, so that no other slips past a rule."""
    host = host.strip().lower().strip("[]").rstrip(".")
    if not host.isascii() and len(host) <= _MAX_HOST:
        with suppress(UnicodeError):
            host = host.encode("idna").decode().rstrip(".")
    with suppress(ValueError):
        address = ipaddress.IPv6Address(host)
        return str(address.ipv4_mapped or f"[{address}]")
    with suppress(OSError, ValueError):
        return socket.inet_ntoa(socket.inet_aton(host))  # 0x7f.1 is 127.0.0.1
    return host


def is_loopback(host: str) -> bool:
    """`host` is canonical."""
    with suppress(ValueError):
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    return host == "localhost"


def split_host(address: str) -> tuple[str, int | None]:
    host, colon, port = address.rpartition(":")
    has_port = colon and port.isdecimal() and (":" not in host or host.endswith("]"))
    return (host, int(port)) if has_port else (address, None)


def host_matches(pattern: str, host: str, port: int | None = None) -> bool:
    """`host` is canonical. Where the port is not known, a pattern's port does not count."""
    name, wanted = split_host(pattern)
    if wanted is not None and port not in (None, wanted):
        return False
    if name.startswith("*"):
        return host.endswith(name[1:])
    return host == (name := canonical_host(name)) or {host, name} <= _LOOPBACK


def url_within(prefix: str, url: str) -> bool:
    """The same scheme, host and port, and a path at or below the prefix's."""
    try:
        ours, theirs = urlsplit(prefix), urlsplit(url)
        ports = {part.port or _DEFAULT_PORTS.get(part.scheme) for part in (ours, theirs)}
    except ValueError:
        return False
    return (
        bool(ours.hostname and theirs.hostname)
        and ours.scheme == theirs.scheme
        and len(ports) == 1
        and "\\" not in url
        and host_matches(ours.hostname or "", canonical_host(theirs.hostname or ""))
        and ".." not in unquote(theirs.path).split("/")
        and f"{theirs.path}/".startswith(ours.path.rstrip("/") + "/")
    )


def path_matches(pattern: str, path: Path, project: Path | None, *, anywhere: bool = False) -> bool:
    """As in .gitignore: a bare name matches at any depth, and a folder covers what is in it.

    A bare name holds in the project, or with `anywhere` outside it too.
    """
    if _is_bare(pattern):
        root = Path("/") if anywhere else project
        pattern = f"**/{pattern.rstrip('/')}"
    else:
        root, pattern = _split(pattern, project)
    if root is None or not path.is_relative_to(root):
        return False
    return not pattern or bool(_ends(pattern, f"{path.relative_to(root)}/"))


def glob_matches(pattern: str, path: str) -> bool:
    """Whether a pattern matches a whole path. `*` stays within a segment, and `**` does not."""
    return bool(_ends(pattern, f"{path}/") >> len(path))


def literal_path(pattern: str, project: Path | None) -> Path | None:
    """The one path that a pattern without wildcards names, for the sandbox to enforce."""
    root, rest = _split(pattern.removesuffix("/**"), project)
    return None if rest else root


def anchored(pattern: str, project: Path) -> str:
    """A bare name stays, since one that restricts holds anywhere."""
    whole = _is_bare(pattern) or pattern.startswith(("/", "~"))
    return pattern if whole else f"{escaped(project)}/{pattern}"


def path_of(cwd: Path, word: str) -> Path:
    """Where a word of a command leads, if it is a path."""
    try:
        return Path(os.path.realpath(cwd / os.path.expanduser(word)))  # noqa: PTH111
    except ValueError:
        return cwd


def escaped(path: Path) -> str:
    return re.sub(r"([*?[])", r"[\1]", str(path))


def _is_bare(pattern: str) -> bool:
    return "/" not in pattern.rstrip("/") and pattern.rstrip("/") not in ("~", ".", "..", "")


def _split(pattern: str, project: Path | None) -> tuple[Path | None, str]:
    """The folder before the first wildcard, with links resolved, and the pattern below it."""
    parts = Path(os.path.expanduser(pattern)).parts  # noqa: PTH111 (no error for an unknown user)
    plain = next((n for n, part in enumerate(parts) if _WILDCARD.search(part)), len(parts))
    root = Path(*parts[:plain])
    if project is None and not root.is_absolute():
        return None, ""
    return Path(os.path.realpath((project or Path()) / root)), "/".join(parts[plain:])


def _ends(pattern: str, path: str) -> int:
    """A bit for each slash of a path up to which a pattern matches it.

    A regular expression would backtrack, for minutes with a few stars. This follows all ways at
    once: bit `n` of `reached` says that the pattern so far can match the first `n` characters.
    """
    places: defaultdict[str, int] = defaultdict(int)
    for index, character in enumerate(path):
        places[character] |= 1 << index
    everywhere, slashes = (1 << len(path)) - 1, places["/"]
    in_names, reached = everywhere & ~slashes, 1
    for index, piece in enumerate(_WILDCARD.split(pattern)):
        onwards = everywhere & -(reached & -reached)  # the first place reached, and all after it
        match piece:
            case "**/":
                reached |= (onwards & slashes) << 1
            case "**":
                reached = onwards
            case "*":  # the carry of the sum runs to the end of each name
                reached |= ((reached & in_names) + in_names) ^ in_names
            case "?":
                reached = (reached & in_names) << 1
            case _:
                for character in piece[1] if index % 2 else piece:
                    reached = (reached & places[character]) << 1
        if not reached:
            return 0
    return reached & slashes
