"""Every class and function that a public module exports says what it is."""

import ast
import inspect
from importlib import import_module

import pytest

from verify.release.api import MODULES


def exported(module):
    names = getattr(module, "__all__", [name for name in vars(module) if not name.startswith("_")])
    values = {name: inspect.unwrap(getattr(module, name)) for name in names}
    return {
        name: value
        for name, value in values.items()
        if (inspect.isclass(value) or inspect.isfunction(value))
        and value.__module__.startswith(("hostd", "runtime_bridge"))
    }


def has_docstring(definition):
    """Read from the source, since a dataclass makes up a `__doc__` when it has none."""
    return bool(ast.get_docstring(ast.parse(inspect.getsource(definition)).body[0]))


@pytest.mark.parametrize("name", MODULES)
def test_every_exported_class_and_function_has_a_docstring(name):
    definitions = exported(import_module(name))
    assert definitions
    assert [name for name, value in definitions.items() if not has_docstring(value)] == []
