"""Puts the arguments of a command into its prompt, as Codex and Claude Code do. Pure."""

import re
import shlex

_PLACEHOLDER = re.compile(r"\$(?:ARGUMENTS\[(\d{1,4})\]|(\d)(?!\d)|([A-Z][A-Z0-9_]*)|\$)")


def fill(prompt: str, text: str) -> str:
    """Replace `$ARGUMENTS`, `$ARGUMENTS[N]`, `$1` and `$NAME`. Unused arguments are appended.

    `$1` is the first word, unless the prompt has a `$0`. `$NAME` is given as `NAME=value`.
    """
    try:
        words = shlex.split(text)
    except ValueError:  # an apostrophe in plain text
        words = text.split()
    named = {name: value for name, equals, value in (w.partition("=") for w in words) if equals}
    named["ARGUMENTS"] = text
    first = 0 if re.search(r"\$0(?![\d.])", prompt) else 1

    def value(found: re.Match[str]) -> str:
        index, digit, name = found.groups()
        if not (index or digit):
            return named.get(name, found[0])
        place = int(index) if index else int(digit) - first
        return words[place] if 0 <= place < len(words) else found[0]

    filled = _PLACEHOLDER.sub(value, prompt)
    return f"{prompt}\n\n{text}".strip() if filled == prompt else filled
