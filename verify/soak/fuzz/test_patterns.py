"""Each regular expression in the source takes linear time, in each way that it is used."""

import ast
import importlib
import random
import re
from contextlib import suppress
from pathlib import Path

import pytest

from verify.soak.fuzz.pumping import slow_input

_ROOT = Path(__file__).parents[3]
_METHODS = "fullmatch|match|search|findall|finditer|split|subn?"
_ON_TRUSTED_TEXT = {
    "hostd.gate.settings_files._ELEMENT",  # the settings files in the user's home
    "hostd_native._CONDITIONAL",  # the plugin's own prompts
}


@pytest.mark.parametrize(
    ("pattern", "method"), [(r"(a+)+", "fullmatch"), (r"\s+$", "search"), (r"<(.*?) *>", "match")]
)
def test_control_a_slow_pattern_is_noticed(pattern, method):
    assert slow_input(re.compile(pattern), method, random.Random(0), tries=500)


def test_each_pattern_takes_linear_time(seed, scaled, measure):
    uses = [use for use in _uses() if use[0] not in _ON_TRUSTED_TEXT]
    measure(patterns=len(uses))
    assert len(uses) > 200
    tries = scaled(2_000, at_least=500)
    assert [
        f"{name} with {method}: {text}"
        for name, pattern, method in uses
        if (text := slow_input(pattern, method, random.Random(seed), tries))
    ] == []


def _uses():
    """The name, pattern and method of each use."""
    for folder in ("hostd", "runtime_bridge", "plugins"):
        for file in sorted((_ROOT / folder).rglob("*.py")):
            if "\nimport re\n" in (source := file.read_text()):
                parts = file.relative_to(_ROOT).with_suffix("").parts
                module = ".".join(part for part in parts if part not in ("plugins", "__init__"))
                yield from _uses_in(module, source)


def _uses_in(module, source):
    nodes = list(ast.walk(ast.parse(source)))
    names = {each.value: ast.unparse(each.targets[0]) for each in nodes if type(each) is ast.Assign}
    for call in (each for each in nodes if isinstance(each, ast.Call)):
        if not (called := re.fullmatch(rf"re\.(compile|{_METHODS})", ast.unparse(call.func))):
            continue
        methods, name = {called[1]}, names.get(call, call.lineno)
        if called[1] == "compile":  # one that only other modules use is taken to be searched with
            methods = set(re.findall(rf"\b{name}\.({_METHODS})\b", source)) or {"search"}
        with suppress(NameError):  # it is built from a function's variables
            pattern = _compiled(call, vars(importlib.import_module(module)))
            yield from ((f"{module}.{name}", pattern, method) for method in sorted(methods))


def _compiled(call, variables):
    pattern, *others = map(ast.unparse, [*call.args, *(each.value for each in call.keywords)])
    flags = next((each for each in others if re.match(r"re\.[A-Z]", each)), "0")
    return re.compile(eval(pattern, variables), eval(flags, variables))
