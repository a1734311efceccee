"""Splits a Markdown file into the fields of its front matter, and its body. Pure."""

import re

_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.{0,16384}?)\n---[ \t]*(?:\n|\Z)", re.DOTALL)
# A line that starts with a key, and the lines below it up to the next such line.
_FIELD = re.compile(r"^([\w-]+)[ \t]*:(.*(?:\n(?![\w-]+[ \t]*:|#).*)*)", re.MULTILINE)


def split(text: str) -> tuple[dict[str, str], str]:
    """Return the fields as one line of text each, under lowercase keys with dashes, and the body.

    Each field is read by itself, since people write some that are not YAML, such as
    `argument-hint: [from] [to]` or `description: Use when: asked`.
    """
    text = re.sub(r"\r\n?", "\n", text)
    if not (found := _FRONT_MATTER.match(text)):
        return {}, text.strip()
    whole = load(found[1])
    pairs = whole.items() if isinstance(whole, dict) else map(_field, _FIELD.finditer(found[1]))
    fields = {key.lower().replace("_", "-"): _as_text(value) for key, value in pairs}
    return fields, text[found.end() :].strip()


def raw_field(text: str, key: str) -> str:
    """Return the lines of one field as they are written, or nothing."""
    found = _FRONT_MATTER.match(re.sub(r"\r\n?", "\n", text))
    fields = _FIELD.finditer(found[1] if found else "")
    return next((each[0] for each in fields if each[1].lower() == key and each[2].strip()), "")


def load(text: str) -> object:
    """Parse YAML with every scalar as text. None if it is not YAML."""
    import yaml

    try:
        return yaml.load(text, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError):
        return None


def _field(found: re.Match[str]) -> tuple[str, object]:
    alone = load(found[0])
    if isinstance(alone, dict) and found[1] in alone:
        return found[1], alone[found[1]]
    return found[1], re.sub(r"\A\s*[>|][+-]?[ \t]*\n", "", found[2])


def _as_text(value: object) -> str:
    texts = value if isinstance(value, list) else [value]
    return ", ".join(" ".join(text.split()) for text in texts if isinstance(text, str))
