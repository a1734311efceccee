"""Decides what the model may read of a session, and what of its answer may be remembered."""

import json
import re
from collections.abc import Callable, Iterable
from typing import Any

from runtime_bridge import Event, HostError

from .document import Fact

MAX_MESSAGE = 4_000
MAX_FACT = 500
MAX_FACTS = 20

_HIDDEN = "[secret]"
_PIPED = "\n\n<stdin>\n"  # `hostd run` puts it between a task and its piped input
_SECRET = re.compile(
    r"""
    -----BEGIN(?>[ A-Z]*?PRIVATE\ KEY)[ A-Z]*----- (?s:.*?) (?:-----END|\Z)
    | \b(?:sk|pk|rk|gh[pousr]|github_pat|glpat|xox\w|hf|npm)[-_][\w-]{16,}
    | \b(?:AKIA|ASIA)[A-Z0-9]{16}\b
    | \bAIza[\w-]{30,}
    | (?<![\w-])eyJ[\w-]{10,}+\.[\w.-]{8,}                       # a JSON web token
    | (?<=://)[^\s/:@]{0,200}:[^\s/@]{1,200}(?=@)
    | (?:PASSWORD|PASSWD|_PASS|_PWD|SECRET|TOKEN|_KEY)=["']?[^\s$<"']\S{5,}
    | (?i:
        (?:password|passwd|passphrase|_pass|_pwd|secret|token|(?:api|access|secret)[ _-]?key)
        (?:\ (?:for|of|to)(?:\ \S{1,40}){1,3}?)? ["']?\s{0,9}(?:[:=]|\bis\b)
        | --(?:password|token|api-key)\s | \bbearer\s | (?:密码|密钥)[是为:\uff1a]?
      ) \s{0,9} (?=[!-~]{0,99}[\d!@$%^&*+])[!-~]\S{5,}
    | (?<![\w/.~-])(?=[\w+/]{0,39}\d)(?=[\w+/]{0,39}[A-Z])
      [A-Za-z0-9+][A-Za-z0-9+/]{39}(?![\w/.-])                   # the shape of an AWS secret
    | \b(?=[\w+]{0,99}\d)(?=[\w+]{0,99}[A-Za-z])[A-Za-z0-9+]{32,}
    """,
    re.VERBOSE,
)


def said_by_user(events: Iterable[Event], mask: Callable[[str], str]) -> dict[int, str]:
    """Return the user's messages by `seq`, with secrets removed.

    Piped input, tool output and answers that repeat them could be anyone's words, and are not read.
    """
    return {
        event["seq"]: _screened(mask(event["text"].partition(_PIPED)[0]))
        for event in events
        if event["type"] == "message" and event["role"] == "user" and not event.get("source")
    }


def facts_from(
    answer: str, session_id: str, project: str, mask: Callable[[str], str]
) -> list[Fact]:
    """Parse the model's answer into facts, dropping any that are too long or hold a secret."""
    facts = []
    for entry in list_in(answer, "facts")[:MAX_FACTS]:
        fields = entry if isinstance(entry, dict) else {"text": entry}
        text = " ".join(str(fields.get("text") or "").replace("<!--", "").split())
        if 0 < len(text) <= MAX_FACT and text.isprintable() and not _has_secret(text, mask):
            facts.append(Fact(text, None if fields.get("scope") == "user" else project, session_id))
    return facts


def list_in(answer: str, key: str) -> list[Any]:
    """Return the list under `key` in a JSON answer, ignoring any text around the JSON."""
    try:
        found = json.loads(answer[answer.index("{") : answer.rindex("}") + 1])[key]
    except (ValueError, KeyError, RecursionError):
        found = None
    if not isinstance(found, list):
        raise HostError(f"The model did not answer with JSON that has a list of {key!r}.")
    return found


def _screened(text: str) -> str:
    """Remove secrets, then shorten. The other order could leave the start of a key."""
    return _SECRET.sub(_HIDDEN, text[: 2 * MAX_MESSAGE])[:MAX_MESSAGE]


def _has_secret(text: str, mask: Callable[[str], str]) -> bool:
    return _HIDDEN in text or mask(text) != text or bool(_SECRET.search(text))
