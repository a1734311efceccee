"""Codex's `.rules` files as rules of policy.toml. Pure.

They are Starlark, which Python can parse. Nothing is run, so only calls with literal arguments,
or with names bound to literals, are understood.
"""

import ast
import itertools
import math
from typing import Any

from hostd.translation.plan import ImportPlan

Rule = dict[str, Any]

_DECISIONS = {"allow": "allow", "prompt": "ask", "forbidden": "deny", "deny": "deny"}
_MAX_ALTERNATIVES = 1000


def add(origin: str, source: str, plan: ImportPlan) -> None:
    """Add a file's rules to the plan. A statement that is not understood may have forbidden."""
    found, dropped = translate(source)
    for rule in found:
        plan.rule(origin, **rule)
    for line, why in dropped.items():
        # It only narrows which programs a rule matches, and hostd asks if one is shadowed.
        harmless = why.startswith("host_executable(")
        plan.no_equal(f"{origin}:{line}", "allow" if harmless else "deny", why)


def translate(source: str) -> tuple[list[Rule], dict[int, str]]:
    """Return the rules, and by line number what could not be converted."""
    try:
        statements = ast.parse(source).body
    except (SyntaxError, ValueError, RecursionError) as error:
        return [], {getattr(error, "lineno", None) or 1: f"the file cannot be parsed: {error}"}
    rules: list[Rule] = []
    dropped: dict[int, str] = {}
    names: dict[str, Any] = {}
    for statement in statements:
        try:
            rules += _rules_of(statement, names)
        except (ValueError, TypeError, KeyError):
            beginning = ast.unparse(statement).partition("\n")[0][:80]
            dropped[statement.lineno] = f"{beginning} has no literal form in policy.toml"
    return rules, dropped


def _rules_of(statement: ast.stmt, names: dict[str, Any]) -> list[Rule]:
    match statement:
        case ast.Assign(targets=[ast.Name(id=name)], value=value):
            names.pop(name, None)
            names[name] = _literal(value, names)
            return []
        case ast.Expr(value=ast.Constant()):
            return []
        case ast.Expr(value=ast.Call(func=ast.Name(id=function)) as call):
            positional = [_literal(argument, names) for argument in call.args]
            named = {str(word.arg): _literal(word.value, names) for word in call.keywords}
            if function == "prefix_rule":
                return _prefix(*positional, **named)
            if function == "network_rule":
                return _network(*positional, **named)
    raise ValueError


def _literal(node: ast.expr, names: dict[str, Any]) -> Any:
    match node:
        case ast.Name(id=name):
            return names[name]
        case ast.List(elts=members):
            return [_literal(member, names) for member in members]
    return ast.literal_eval(node)


def _prefix(
    pattern: list[Any],
    decision: str = "allow",
    justification: str = "",
    match: object = None,
    not_match: object = None,
) -> list[Rule]:
    choices = [word if isinstance(word, list) else [word] for word in pattern]
    words = all(isinstance(word, str) and word for choice in choices for word in choice)
    if not (isinstance(pattern, list) and pattern and words):
        raise ValueError
    if math.prod(map(len, choices)) > _MAX_ALTERNATIVES:
        raise ValueError
    verdict = _verdict(decision, justification)
    if decision == "allow":
        verdict["sandbox"] = False  # as in Codex, where such a rule is how a command gets out
    return [{"command": list(command), **verdict} for command in itertools.product(*choices)]


def _network(host: str, protocol: str, decision: str, justification: str = "") -> list[Rule]:
    return [{"host": host, **_verdict(decision, justification)}]


def _verdict(decision: str, justification: str) -> Rule:
    return {"decision": _DECISIONS[decision]} | ({"reason": justification} if justification else {})
