"""Recognises well-known kinds of token by their shape, whoever issued them. Pure.

Each shape starts with fixed text and has a bounded length, so a search is linear.
"""

import re
from collections.abc import Iterator

_ALNUM, _WORD = "[A-Za-z0-9]", "[A-Za-z0-9_-]"
# The name, the prefixes, and what follows a prefix.
_TOKENS = (
    ("github_token", "ghp_ gho_ ghu_ ghs_ ghr_", f"{_ALNUM}{{30,255}}"),
    ("github_token", "github_pat_", f"{_WORD}{{30,255}}"),
    ("gitlab_token", "glpat- gldt- glrt- glptt-", rf"{_WORD}{{20,255}}(?:\.\w\w\.\w{{9}})?"),
    ("aws_key_id", "AKIA ASIA", f"[A-Z0-9]{{16}}(?!{_ALNUM})"),
    ("google_token", "AIza GOCSPX- ya29.", f"{_WORD}{{28,2048}}"),
    (
        "api_key",
        "sk-",
        f"(?={_WORD}{{32}})(?:{_ALNUM}{{0,15}}+[_-]){{0,20}}+{_ALNUM}{{16}}{_WORD}{{0,255}}",
    ),
    ("stripe_key", "sk_live_ sk_test_ rk_live_ rk_test_ whsec_", f"{_ALNUM}{{16,255}}"),
    ("slack_token", "xoxb- xoxp- xoxa- xoxr- xoxs- xoxe- xapp-", rf"\d{_WORD}{{16,255}}"),
    ("slack_webhook", "hooks.slack.com/services/", "T[A-Za-z0-9/]{30,255}"),
    ("npm_token", "npm_", f"{_ALNUM}{{36,255}}"),
    ("pypi_token", "pypi-Ag", f"{_WORD}{{40,2048}}"),
    ("rubygems_key", "rubygems_", "[0-9a-f]{48}"),
    ("huggingface_token", "hf_", f"{_ALNUM}{{34,255}}"),
    ("docker_token", "dckr_pat_", f"{_WORD}{{20,255}}"),
    ("digitalocean_token", "dop_v1_ doo_v1_", "[0-9a-f]{64}"),
    ("shopify_token", "shpat_ shpss_", "[0-9a-f]{32}"),
    ("sendgrid_key", "SG.", rf"{_WORD}{{22}}\.{_WORD}{{43}}"),
    ("vault_token", "hvs.", f"{_WORD}{{24,2048}}"),
    ("age_key", "AGE-SECRET-KEY-1", "[A-Z0-9]{58}"),
    ("jwt", "eyJ", rf"{_WORD}{{8,1024}}+\.eyJ{_WORD}{{8,8192}}+\.{_WORD}{{16,2048}}"),
)
_KEY_HEADER = "-----BEGIN [A-Z ]{0,20}PRIVATE KEY(?: BLOCK)?-----"
# Between its lines may stand line numbers, quotes or escapes.
_GAP, _BASE64 = r"(?:[^A-Za-z]|\\[rn]){1,16}", "[A-Za-z0-9+/=]"
_KEY = (
    f"{_KEY_HEADER}(?:{_GAP}{_BASE64}{{40,8192}}+){{1,400}}+"
    f"(?:(?:{_GAP}{_BASE64}{{1,39}}+){{0,2}}(?:{_GAP})?-----END [A-Z ]{{10,40}}-----)?"
)
_KEY_FOOTER = re.compile(_KEY_HEADER.replace("BEGIN", "END"))
# The lines before a footer, read backwards.
_KEY_ENDING = re.compile(f"(?:{_GAP}{_BASE64}{{1,39}}+){{0,2}}(?:{_GAP}{_BASE64}{{40,8192}}+)++")
MAX_LENGTH = 16_384
"""How far back a stream looks for the start of a token."""

NAMES = frozenset({"private_key", *(name for name, _, _ in _TOKENS)})

_NAME_BY_PREFIX = {prefix: name for name, prefixes, _ in _TOKENS for prefix in prefixes.split()}


def _starting(prefix: str) -> str:
    """A short prefix is also the end of ordinary words, such as "task-". An escape is no word."""
    text = re.escape(prefix)
    after_escape = rf"(?<=\\[nrt]{text})|(?<=[\[\d]m{text})"
    return text if len(prefix) > 4 else f"{text}(?:(?<!{_ALNUM}{text})|{after_escape})"


# No alternative starts with a group, so that `re` skips to the possible first characters.
_SHAPE = re.compile(
    "|".join(
        [_KEY, *(_starting(each) + rest for _, starts, rest in _TOKENS for each in starts.split())]
    )
)
_PREFIX = re.compile("|".join(map(_starting, _NAME_BY_PREFIX)))
_LAST_WORD = re.compile(r"[\w./-]*", re.ASCII)
_BEGINNINGS = frozenset(
    prefix[:length] for prefix in _NAME_BY_PREFIX for length in range(1, len(prefix))
)
_OPEN_KEY = re.compile(rf"{_KEY_HEADER}(?:{_GAP}{_BASE64}{{40,8192}}+)*+[\s\S]{{0,128}}\Z")
_OPEN_HEADER = re.compile(r"(?<!-)-{1,5}\Z|-----(?:B|BE|BEG|BEGI|BEGIN|BEGIN [A-Z ]{0,40}-{0,4})\Z")
_LONG_RUN = re.compile(f"{_BASE64}{{16}}")
# Read backwards: a part of a footer, short lines, and long ones. Or the start of a first line.
_OPEN_ENDING = re.compile(
    f"[A-Z -]{{0,50}}?(?:(?:{_GAP})?{_BASE64}{{1,39}}+(?!{_BASE64})){{0,2}}(?:{_GAP})??"
    f"({_BASE64}{{40,}}+)(?:{_GAP}{_BASE64}{{40,}}+)*+|({_BASE64}{{16,}}+)"
)
_LIKE_RANDOM = re.compile("(?=.*?[a-z])(?=.*?[A-Z])")  # unlike a checksum, or a ruler


def tokens_in(text: str) -> Iterator[tuple[int, int, str]]:
    """The start, the end and the name of each token in a text."""
    for found in _SHAPE.finditer(text):
        prefix = _PREFIX.match(found[0])
        yield found.start(), found.end(), _NAME_BY_PREFIX[prefix[0]] if prefix else "private_key"
    searched = 0
    for footer in _KEY_FOOTER.finditer(text):  # a key without its header, as `tail` shows it
        before = text[max(searched, footer.start() - MAX_LENGTH) : footer.start()]
        if lines := _KEY_ENDING.match(before[::-1]):
            yield footer.start() - lines.end(), footer.end(), "private_key"
        searched = footer.end()


def key_lines(text: str) -> Iterator[str]:
    """The lines of the private keys in a text, also of one that is quoted as in JSON."""
    for start, end, name in tokens_in(text):
        if name == "private_key":
            yield from re.findall(f"{_BASE64}{{20,}}", re.sub(r"\\[rn]", " ", text[start:end]))


def prefix_of(token: str) -> str:
    """The well-known start of a token, which says only what kind it is."""
    return prefix[0] if (prefix := _PREFIX.match(token)) else ""


def possible_start(text: str) -> int:
    """Where a token may have begun that more text would continue. Else the text's length."""
    word = _LAST_WORD.match(text[: -MAX_LENGTH - 1 : -1])
    start = len(text) - (word.end() if word else 0)
    begun = (
        _PREFIX.search(text, start),
        _OPEN_HEADER.search(text, max(len(text) - 64, 0)),
        _OPEN_KEY.search(text, max(len(text) - MAX_LENGTH, 0)),
    )
    unfinished = (
        at
        for at in range(max(start, len(text) - 32), len(text))
        if text[at:] in _BEGINNINGS and not text[max(at - 1, 0) : at].isalnum()
    )
    return min(
        [possible_key_lines(text), *(found.start() for found in begun if found), *unfinished]
    )


def possible_key_lines(text: str) -> int:
    """Where lines begin that more text may yet show to be a key's. Else the text's length."""
    if _LONG_RUN.search(text, max(len(text) - 200, 0)):
        lines = _OPEN_ENDING.match(text[: -MAX_LENGTH - 1 : -1])
        if lines and _LIKE_RANDOM.match(lines[1] or lines[2]):
            start = len(text) - lines.end()
            line = text.rfind("\n", 0, start) + 1  # what stands before them may say what they are
            return line if start - line < 200 else start
    return len(text)
