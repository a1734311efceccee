"""Tells the model and the user which hidden thing a failed command wanted, and how to grant it."""

import os
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from runtime_bridge import Limits

_MAX_TEXT = 20_000
_MAX_NAMED = 5
_PATH = re.compile(r"""(?:~|\$HOME|\$\{HOME\})?/[^\s'"`:;,()<>|&‘’]{1,1000}""")  # noqa: RUF001
_LOGIN_FAILED = re.compile(
    r"(?i)\b(E?40[13]|ENEEDAUTH)\b|unauthori[sz]ed|authenticat|credentials|not logged in|api.key"
)
_OR_ONCE = "For one command, run it alone with escalate=true, and the user is asked."


def hints(command: str, output: str, limits: Limits) -> Iterator[str]:
    """Advice about what the command or its output names. Each piece can be followed by itself."""
    text = f"{output[-_MAX_TEXT:]}\n{command[:_MAX_TEXT]}"
    words = set(re.findall(r"\w+", text))
    withheld = [name for name, _ in limits.overrides]
    copied = [file for file, shown in limits.settings if limits.home_view in shown.parents]
    names, paths = [name for name in withheld if name in words], _hidden_paths(text, limits)
    if not (names or paths) and _LOGIN_FAILED.search(output[-_MAX_TEXT:]):
        names, paths = withheld, copied
    if names:
        yield (
            f"[The sandbox withholds the secrets in {', '.join(names[: 4 * _MAX_NAMED])}. To give"
            " commands one that they need, the user can add its name to config.toml:"
            f' [shell_environment_policy] pass = ["{names[0]}"]. {_OR_ONCE}]'
        )
    if paths:
        yield (
            f"[The sandbox hides {', '.join(map(str, paths[:_MAX_NAMED]))}, or the tokens in it."
            f" {how_to_open(paths[0])} {_OR_ONCE}]"
        )


def how_to_open(path: Path) -> str:
    """How the user lets commands read one hidden path."""
    return (
        "To let commands read it, the user can add a rule to policy.toml:"
        f' path = "{path}", access = "read", decision = "allow", sandbox = false.'
    )


def _hidden_paths(text: str, limits: Limits) -> list[Path]:
    if not limits.homes:
        return []
    named = islice(dict.fromkeys(_PATH.findall(text.replace("\0", " "))), 200)
    whole = (f"{limits.homes[0]}/{w.partition('/')[2]}" if w[0] != "/" else w for w in named)
    paths = dict.fromkeys(Path(os.path.realpath(word.rstrip("."))) for word in whole)
    return [
        path
        for path in paths
        if limits.is_private(path) and os.path.exists(path) and not limits.can_read(path)  # noqa: PTH110
        if ".hostd" not in path.parts
    ]
