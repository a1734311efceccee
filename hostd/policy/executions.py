"""What the rules say about one program that a harness starts without asking.

Only that program counts. What it goes on to run is judged when that starts.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

from runtime_bridge import Effects, Execution

from .actions import about_paths_named, action_verdict, tool_verdict
from .commands import command_verdict
from .layers import CitedRule, EffectivePolicy, Layer
from .shell import SHELLS, Line, Simple, Words, program_of
from .verdicts import PolicyVerdict, strictest

# These run the program that an argument names, without another `execve`.
_LOADER = re.compile(r"busybox|toybox|ld(-[\w.-]+)?\.so(\.\d+)?")
_MAX_LOADER_WORDS = 20


def execution_verdict(
    policy: EffectivePolicy, execution: Execution, allowed: Iterable[Effects] = ()
) -> PolicyVerdict | None:
    """The `ask` or `deny` for a program, if any.

    `allowed` are running commands that passed the gate. A rule that one of them met is not asked
    about a second time.
    """
    if policy.refusal:
        return PolicyVerdict("deny", policy.refusal)
    argv, cwd = execution.argv or (execution.path.name,), execution.cwd
    line = Line(commands=[Simple(argv)], possible=list(_readings(execution)))
    verdicts = [command_verdict(policy, argv, line, cwd), *about_paths_named(policy, line, cwd)]
    if is_shell(execution):
        verdicts.append(tool_verdict(policy, "shell", Effects()))
    return strictest(
        verdict
        for verdict in verdicts
        if verdict and verdict.decision != "allow"
        if not (verdict.decision == "ask" and _was_met(policy, verdict.rule, allowed))
    )


def is_shell(execution: Execution) -> bool:
    """Whether the program is a shell, which counts as a use of the tool `shell`."""
    return execution.target.name in SHELLS


def _readings(execution: Execution) -> Iterator[Words]:
    """The command under each of its names: as it calls itself, as it was found, and as a file."""
    arguments = execution.argv[1:]
    for name in dict.fromkeys((*execution.argv[:1], execution.path.name, execution.target.name)):
        yield name, *arguments
    if _LOADER.fullmatch(execution.target.name) and _LOADER.fullmatch(
        program_of(execution.argv) or ""
    ):
        yield from (arguments[start:] for start in range(len(arguments[:_MAX_LOADER_WORDS])))
    elif is_shell(execution) and arguments and not arguments[0].startswith("-"):
        yield arguments  # a script


def _was_met(policy: EffectivePolicy, rule: CitedRule | None, allowed: Iterable[Effects]) -> bool:
    alone = replace(policy, layers=(Layer("user", "", rules=(rule,) if rule else ()),))
    verdicts = (action_verdict(alone, "shell", effects) for effects in allowed)
    return any(verdict and verdict.rule for verdict in verdicts)
