"""What the rules say about a whole action: its tool, its command, its paths and its hosts."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from runtime_bridge import Effects

from ..config.preset import names_tool
from . import admin_limits, shell
from .commands import command_verdict
from .layers import EffectivePolicy
from .patterns import literal_path, path_matches, path_of, split_host
from .schema import Rule
from .verdicts import PolicyVerdict, host_verdict, settle, strictest

_MAX_ARGUMENTS_AS_PATHS = 1_000


def action_verdict(policy: EffectivePolicy, tool: str, effects: Effects) -> PolicyVerdict | None:
    paths = [_path_verdict(policy, path, "read") for path in effects.reads]
    paths += [_path_verdict(policy, path, "write") for path in effects.writes]
    hosts = [host_verdict(policy, *split_host(host)) for host in effects.hosts]
    if effects.command is None:
        # To allow the host of an MCP server is not to allow all that its tools do.
        given = [_of_all(paths), *(_objecting(hosts) if "." in tool else [_of_all(hosts)])]
    else:  # only a rule on the command can allow one
        given = [*_about_command(policy, effects.command, effects.cwd), *_objecting(paths + hosts)]
    return strictest(filter(None, [*given, tool_verdict(policy, tool, effects)]))


def forbidden_paths(policy: EffectivePolicy, access: str) -> list[Path]:
    """The denied paths that the sandbox can enforce, which are those without wildcards."""
    denials = (cited.rule for cited in policy.rules if cited.rule.decision == "deny")
    patterns = (rule.path for rule in denials if rule.path and (rule.access or "read") == access)
    return [path for pattern in patterns if (path := literal_path(pattern, policy.project))]


def opened_paths(policy: EffectivePolicy) -> list[Path]:
    """The paths that rules let commands read although the sandbox hides them, as written."""
    if admin_limits.escalation_forbidden_by(policy):
        return []
    rules = (cited.rule for cited in policy.rules if not cited.rule.sandbox)
    patterns = (rule.path for rule in rules if rule.path and rule.governs("read"))
    literal = (each.removesuffix("/**") for each in patterns if literal_path(each, None))
    return list(map(Path, literal))


def _about_command(
    policy: EffectivePolicy, command: Sequence[str] | str, cwd: Path | None
) -> Iterator[PolicyVerdict | None]:
    rules = [cited.rule for cited in policy.rules]
    on_paths = any(rule.path and rule.decision != "allow" for rule in rules)
    if not (on_paths or any(rule.command or rule.line for rule in rules)):
        return
    line, cwd = shell.read(command), cwd or policy.project or Path("/")
    yield command_verdict(policy, command, line, cwd)
    if line.unread and (on_paths or any(r.command and r.decision != "allow" for r in rules)):
        yield _unchecked(command)
    yield from about_paths_named(policy, line, cwd)


def about_paths_named(
    policy: EffectivePolicy, line: shell.Line, cwd: Path
) -> Iterator[PolicyVerdict]:
    """The objections to the files that a line's arguments and redirects name."""
    if any(cited.rule.path and cited.rule.decision != "allow" for cited in policy.rules):
        words = dict.fromkeys(word for each in line.commands for word in each.words[1:] if word)
        named = [path_of(cwd, word) for word in list(words)[:_MAX_ARGUMENTS_AS_PATHS]]
        targets = [path_of(cwd, target) for target in line.redirects if target]
        read = filter(os.path.lexists, named + targets)
        yield from _objecting([_path_verdict(policy, path, "read") for path in read])
        yield from _objecting([_path_verdict(policy, path, "write") for path in targets])


def _unchecked(command: Sequence[str] | str) -> PolicyVerdict:
    """Padding a line must not be a way around a rule."""
    if shell.length(command) > shell.MAX_COMMAND:
        limit = f"{shell.MAX_COMMAND >> 20} MiB"
        return PolicyVerdict("deny", f"A command over {limit} cannot be checked against the rules.")
    return PolicyVerdict("ask", "It is too long or too complex to check against the rules.")


def tool_verdict(policy: EffectivePolicy, tool: str, effects: Effects) -> PolicyVerdict | None:
    """The verdict of the rules on a tool or its group."""
    group = effects.group

    def covers(rule: Rule) -> bool:
        if rule.server not in (None, effects.server):
            return False
        return names_tool(rule.tool, tool) if rule.tool else bool(group and rule.group == group)

    return settle(policy, covers)


def _path_verdict(policy: EffectivePolicy, path: Path, access: str) -> PolicyVerdict | None:
    def covers(rule: Rule) -> bool:
        if not (rule.path and rule.governs(access)):
            return False
        return path_matches(rule.path, path, policy.project, anywhere=rule.decision != "allow")

    return settle(policy, covers)


def _of_all(verdicts: list[PolicyVerdict | None]) -> PolicyVerdict | None:
    """The verdict on several things: an `ask` or `deny` of any, or an `allow` of all."""
    given = [verdict for verdict in verdicts if verdict]
    verdict = strictest(given)
    if verdict is None or verdict.decision != "allow":
        return verdict
    unsandboxed = all(each.unsandboxed for each in given)
    return replace(verdict, unsandboxed=unsandboxed) if given == verdicts else None


def _objecting(verdicts: list[PolicyVerdict | None]) -> list[PolicyVerdict]:
    return [verdict for verdict in verdicts if verdict and verdict.decision != "allow"]
