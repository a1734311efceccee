"""Tells the model when the sandbox probably caused a failure, and what it can do about it."""

import os
import re
from pathlib import Path

from runtime_bridge import Limits

_PROMPTS = Path(__file__).with_name("prompts")
_NETWORK = re.compile(
    r"could not resolve|unable to resolve|name resolution|name or service not known|no such host"
    r"|network is unreachable|enetunreach|eai_again|enotfound|dns error|error connecting to"
    r"|hostd's sandbox|tunnel (connection )?failed|403 from proxy|proxyerror|tunnel error"
    r"|couldn't connect to server|failed to connect to"
)
_CREDENTIALS = re.compile(
    r"gh auth login|permission denied \(publickey|could not read username|host key verification"
    r"|unable to locate credentials|authentication failed for|gpg failed to sign"
)
_CERTIFICATES = re.compile(
    r"pkix path|unknown ?issuer|unknown authority|certificate.verify.failed|local issuer cert"
)
_FILES = re.compile(
    r"read-only file system|permission denied|operation not permitted|erofs|eacces|eperm\b"
    r"|device or resource busy|could not (write|lock) config file|cross-device link"
    r"|unable to create temporary object directory"
)


def explain(output: str, limits: Limits, backend: str | None) -> str | None:
    """Return advice for a failed command's output, or None if the sandbox seems unrelated."""
    text = output.lower()
    if _CREDENTIALS.search(text) or any(_mentions(output, path) for path in limits.unreadable):
        return _prompt("credentials")
    if _CERTIFICATES.search(text):
        return _prompt("certificates")
    if _NETWORK.search(text):
        return _prompt("network")
    if _FILES.search(text):
        writable = ", ".join(str(path) for path in limits.writable if path != limits.cache)
        words = _prompt("files").format(mode=limits.mode, writable=writable or "nothing")
        if backend == "landlock" and (path := _hidden_in_workspace(limits)):
            return f"{_prompt('split').format(path=path)}\n{words}"
        return words
    return None


def _hidden_in_workspace(limits: Limits) -> Path | None:
    inside = (path for path in limits.unreadable if any(map(path.is_relative_to, limits.writable)))
    return next(filter(os.path.lexists, inside), None)


def _mentions(output: str, path: Path) -> bool:
    return bool(re.search(rf"{re.escape(str(path))}(?![\w.-])", output))


def _prompt(name: str) -> str:
    return (_PROMPTS / f"{name}.md").read_text().strip()
