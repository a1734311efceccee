"""What a skill's `disallowed-tools` and `hooks` mean for a call. Both use Claude Code's names."""

import re
import shlex
from collections.abc import Iterator
from fnmatch import fnmatchcase

from pydantic import BaseModel

from runtime_bridge import Action, Verdict

from .front_matter import load, raw_field, split

_ENTRY = re.compile(r"([\w*.-]+)(?: ?\(([^()]*(?:\([^()]*\)[^()]*)*)\))?")
_OTHER_NAMES = {
    "web_search": ("WebSearch", "WebFetch"),
    "spawn_agents": ("Agent", "Task"),
    "ask_user": ("AskUserQuestion",),
    "update_plan": ("TodoWrite",),
}


class Restrictions(BaseModel):
    """What one skill restricts, once it has been started."""

    skill: str
    disallowed: list[tuple[str, str]] = []
    """Tools, each with the pattern in its brackets, if any. They hold to the end of the turn."""
    guarded: list[str] = []
    """The matchers of its hooks that can block a call. They hold for the rest of the session."""
    has_hooks: bool = False

    @classmethod
    def of(cls, skill: str, text: str) -> "Restrictions":
        """Read them from the text of a skill or a prompt."""
        fields, hooks = split(text)[0], raw_field(text, "hooks")
        listed = fields.get("disallowed-tools") or fields.get("disallowedtools") or ""
        return cls(
            skill=skill,
            disallowed=_ENTRY.findall(listed),
            guarded=list(_matchers(hooks)),
            has_hooks=bool(hooks),
        )

    def verdicts(self, action: Action) -> Iterator[Verdict]:
        """A pattern that cannot be compared asks, and so does a call that a hook would check."""
        names = _names(action)
        for tool, pattern in self.disallowed:
            if not any(fnmatchcase(_plain(name), _plain(tool)) for name in names):
                continue
            if pattern.strip(" :*") and not action.effects.command:
                yield Verdict("ask", f"The skill {self.skill} disallows {tool}({pattern}).")
            elif _has_words(action.effects.command or "", pattern):
                entry = f"{tool}({pattern})" if pattern else tool
                yield Verdict("deny", f"The skill {self.skill} disallows {entry} in this turn.")
        acts = action.effects.kind != "internal" or action.effects.reads
        if acts and any(_selects(matcher, name) for matcher in self.guarded for name in names):
            yield Verdict("ask", f"A hook of the skill {self.skill} would check this call.")


def _matchers(field: str) -> Iterator[str]:
    """Hooks that cannot be read may guard any call."""
    match load(field.lower()):
        case {"hooks": {"pretooluse": [*groups]}}:
            yield from (str(g.get("matcher", "")) if isinstance(g, dict) else "" for g in groups)
        case _ if "pretooluse" in re.sub(r"[-_]", "", field.lower()):
            yield ""


def _selects(matcher: str, name: str) -> bool:
    """A regular expression from a project could run for ever, so each is taken to match."""
    if not re.fullmatch(r"[\w|, -]+", matcher):
        return True
    return _plain(name) in (_plain(each.strip()) for each in re.split(r"[|,]", matcher))


def _plain(name: str) -> str:
    """The two programs replace the odd characters of a server's name differently."""
    return re.sub(r"[^a-z0-9*]", "_", name.lower())


def _names(action: Action) -> list[str]:
    effects, names = action.effects, [action.tool, *_OTHER_NAMES.get(action.tool, ())]
    if effects.kind == "command" or effects.command:
        return [*names, "Bash"]
    if effects.kind == "patch":
        return [*names, "Edit", "Write", "MultiEdit"]
    if effects.reads:
        return [*names, "Read"]
    server, dot, tool = action.tool.partition(".")
    return [*names, f"mcp__{server}", f"mcp__{server}__{tool}"] if dot else names


def _has_words(command: str | tuple[str, ...], pattern: str) -> bool:
    """Whether each word of the pattern starts a word anywhere in the command."""
    line = command if isinstance(command, str) else shlex.join(command)
    line = re.sub(r"""['"\\]""", "", line)
    words = re.sub(r""":?\*|['"\\]""", " ", pattern).split()
    return all(re.search(rf"(?<!\w){re.escape(word)}", line) for word in words)
