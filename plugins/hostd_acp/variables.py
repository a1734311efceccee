"""Puts values in place of `${NAME}`, `${NAME:-default}` and a leading `~`."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from runtime_bridge import HostError

_REFERENCE = re.compile(r"\$\{(?:env:)?([A-Za-z_]\w*)(?::-((?:(?!\$\{)[^}])*+))?\}", re.ASCII)


@dataclass(frozen=True, slots=True)
class HarnessVariables:
    """The variables that one harness's settings may refer to."""

    harness: str
    exported: Callable[[str], str | None]
    """Those of the client, and hostd's own for this start."""
    stored: Callable[[str], str | None]
    """Those of the daemon, and the secrets in auth.json."""

    def substitute(self, text: str) -> str:
        """Replace the references in a text. Raise `HostError` for one that has no value."""

        def value(reference: re.Match[str]) -> str:
            name, default = reference.groups()
            if (found := self.exported(name) or self.stored(name) or default) is None:
                raise HostError(
                    f"[harnesses.{self.harness}] needs {name}, which is not set. Export it.",
                    kind="variable_unset",
                )
            return found

        return _REFERENCE.sub(value, text)

    def expand(self, text: str) -> str:
        """As `substitute`, and also for a leading `~`."""
        text = self.substitute(text)
        if text.partition(os.sep)[0] != "~":
            return text
        return (self.exported("HOME") or str(Path.home())) + text[1:]
