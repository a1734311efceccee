"""Describes the public API of the installed hostd as three text files, one line for each promise.

It imports nothing of `verify`, so that any Python with hostd can run it as a script. Python names
are read from their source, which is the same under every version of Python.
"""

import argparse
import ast
import json
import re
import sys
import tempfile
from collections.abc import Iterable, Iterator
from functools import cache
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, resolve_name
from pathlib import Path
from typing import Any

import anyio

from hostd.cli.dispatch import command_names, parser_of
from hostd.home import Home
from hostd.host import Host

MODULES = (
    "runtime_bridge",
    "hostd",
    "hostd.client",
    "hostd.client.terminal",
    "hostd.client.types",
    "hostd.testing",
    "hostd.testing.fixtures",
)

_LAZY_EXPORTS = {"runtime_bridge": "runtime_bridge._public"}
_UNEXPORTED = {
    "methods of both clients": ("hostd.client._methods", "Methods"),
    "a process's stdout and stderr": ("runtime_bridge._process.pipes", "PipeReader"),
    "a process's stdin": ("runtime_bridge._process.pipes", "PipeWriter"),
    "hooks": ("runtime_bridge._api.hooks", "HookSpecs"),
}
# Only hostd itself makes or calls these.
_INTERNAL = {
    "Call.arguments_text",
    "Hold.released",
    "PipeReader.finish",
    "PipeWriter.__init__",
    "Process.Resource",
    "Process.__init__",
    "Process.has_grace_period",
    "Request.connection",
    "Request.offered",
    "RuntimeBridge.__init__",
    "Say.chunks",
    "SyncClient.fileno",
    "SyncClient.receive",
    "SyncClient.send",
    "SyncClient.take_events",
    "SyncClient.take_notifications",
}
_PROSE = ("description", "discriminator", "title")

Function = ast.FunctionDef | ast.AsyncFunctionDef


def python_names(earlier: str = "") -> Iterator[str]:
    """Re-exported names keep their order in the `earlier` text, so that a move is no change."""
    shown = set()
    for module in MODULES:
        yield f"\n# {module}\n"
        source = _LAZY_EXPORTS.get(module, module)
        section = earlier.partition(f"# {module}\n")[2]
        for name in _exports(source) or _in_order_of(section, _starred(source)):
            node = _definition(source, name)
            yield from [name] if node in shown else _declaration(node)
            shown.add(node)
    for title, place in _UNEXPORTED.items():
        yield f"\n# {title}\n"
        yield from _members(_definition(*place))


def _exports(module: str) -> list[str]:
    defined = list(filter(_is_public, map(_name_of, _source(module).body)))
    if "__all__" not in defined:
        return defined
    imported = import_module(module)
    return [name for name in imported.__all__ if hasattr(imported, name)]


def _starred(module: str) -> dict[str, str]:
    """The names that `import *` and `import x as x` bring into a module, each with its origin."""
    found: dict[str, str] = {}
    for node in _source(module).body:
        if isinstance(node, ast.ImportFrom):
            for alias in node.names:
                origin = _origin(module, node)
                if alias.name == "*":
                    found |= dict.fromkeys(_exports(origin), origin) | _starred(origin)
                elif alias.name == alias.asname:
                    found[alias.name] = origin
    return found


def _in_order_of(text: str, names: Iterable[str]) -> list[str]:
    listed = re.findall(r"^(?:@.* class |class |def )?(\w+)", text, re.MULTILINE)
    return sorted(names, key=lambda name: listed.index(name) if name in listed else len(listed))


def _origin(module: str, node: ast.ImportFrom) -> str:
    return resolve_name("." * node.level + (node.module or ""), _spec(module).parent)


def _spec(module: str) -> ModuleSpec:
    """Without importing it, since `hostd.testing.fixtures` would need pytest."""
    spec = find_spec(module)
    assert spec
    return spec


@cache
def _source(module: str) -> ast.Module:
    return ast.parse(Path(_spec(module).origin or "").read_bytes())


def _definition(module: str, name: str) -> ast.stmt:
    """Follows imports to the statement that defines a name."""
    for statement in _source(module).body:
        if _name_of(statement) == name:
            return statement
    for node in ast.walk(_source(module)):
        if isinstance(node, ast.ImportFrom) and name in (alias.name for alias in node.names):
            return _definition(_origin(module, node), name)
    return _definition(_starred(module)[name], name)


def _name_of(node: ast.AST) -> str:
    match node:
        case ast.AnnAssign(target=target) | ast.Assign(targets=[target]):
            return ast.unparse(target).removeprefix("self.")
    return str(node.name) if isinstance(node, Function | ast.ClassDef) else ""


def _is_public(name: str) -> bool:
    return name.isidentifier() and (not name.startswith("_") or name.endswith("__"))


def _declaration(node: ast.stmt) -> Iterator[str]:
    if isinstance(node, ast.ClassDef):
        bases = [*map(ast.unparse, node.bases), *map(ast.unparse, node.keywords)]
        kept = ", ".join(base for base in bases if f"{node.name}.{base}" not in _INTERNAL)
        yield f"{_decorators(node)}class {node.name}({kept})".removesuffix("()")
        yield from (f"    {member}" for member in _members(node))
    elif isinstance(node, Function):
        keyword = "async def" if isinstance(node, ast.AsyncFunctionDef) else "def"
        returns = ast.unparse(node.returns) if node.returns else "None"
        yield f"{_decorators(node)}{keyword} {node.name}({ast.unparse(node.args)}) -> {returns}"
    else:
        yield ast.unparse(node)


def _decorators(node: ast.ClassDef | Function) -> str:
    return "".join(f"@{ast.unparse(decorator)} " for decorator in node.decorator_list)


def _members(node: ast.stmt) -> Iterator[str]:
    assert isinstance(node, ast.ClassDef)
    declared = set(map(_name_of, node.body))
    for member in node.body:
        name = _name_of(member)
        if f"{node.name}.{name}" in _INTERNAL or not (_is_public(name) or name == "_"):
            continue
        yield from _declaration(member)
        if name == "__init__":
            assigned = (each for each in ast.walk(member) if isinstance(each, ast.Attribute))
            attributes = {each.attr for each in assigned if isinstance(each.ctx, ast.Store)}
            yield from sorted(filter(_is_public, attributes - declared))


def rpc_methods(document: dict[str, Any]) -> Iterator[str]:
    """An OpenRPC document without its prose."""
    for method in document["methods"]:
        yield method["name"]
        yield from (_field(p["name"], p["schema"], p["required"]) for p in method["params"])
        yield f"    -> {_type(method['result']['schema'])}"
    for name, schema in sorted(document["components"]["schemas"].items()):
        if "." not in name:  # a type of the protocol, which python.txt has
            continue
        fields = schema.get("properties", {})
        yield f"type {name}" + ("" if fields else f" = {_type(schema)}")
        yield from (_field(key, fields[key], key in schema.get("required", ())) for key in fields)


def _field(name: str, schema: dict[str, Any], required: bool) -> str:
    return f"    {name}{'' if required else '?'}: {_type(schema)}"


def _type(schema: Any) -> str:
    rest = {} if schema is True else {k: v for k, v in schema.items() if k not in _PROSE}
    default = rest.pop("default", None)
    text = rest.pop("type", "any")
    if options := rest.pop("anyOf", None) or rest.pop("oneOf", None):
        text = " | ".join(map(_type, options))
    elif "enum" in rest or "const" in rest:
        text = " | ".join(map(json.dumps, rest.pop("enum", None) or [rest.pop("const")]))
    elif "$ref" in rest:
        text = rest.pop("$ref").rpartition("/")[2]
    elif inner := rest.pop("items", None) or rest.pop("additionalProperties", None):
        text = f"{text}[{_type(inner)}]".removesuffix("[any]")
    bounds = ", ".join(f"{key} {json.dumps(value)}" for key, value in sorted(rest.items()))
    text = f"{text}({bounds})" if bounds else text
    return str(text) if default is None else f"{text} = {json.dumps(default)}"


def command_line() -> Iterator[str]:
    for name in sorted(command_names()):
        yield from _command(f"hostd {name}", parser_of(name))


def _command(name: str, parser: argparse.ArgumentParser) -> Iterator[str]:
    yield name
    subcommands: dict[str, argparse.ArgumentParser] = {}
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            subcommands = action.choices
        elif action.dest != "help" and action.help != argparse.SUPPRESS:
            value = "|".join(map(str, action.choices or ())) or action.metavar
            value = value or action.dest.upper()
            shapes = {0: "", None: "{}", "?": "[{}]", "*": "[{}...]"}
            words = [*action.option_strings, shapes.get(action.nargs, "{}...").format(value)]
            yield f"    {' '.join(words)}".rstrip()
    for subname, subparser in sorted(subcommands.items()):
        yield from _command(f"{name} {subname}", subparser)


def as_text(lines: Iterator[str]) -> str:
    return "\n".join(lines).strip() + "\n"


async def discover() -> Any:
    """Return the OpenRPC document of a Host with every built-in method."""
    with tempfile.TemporaryDirectory(prefix="hostd-api-") as folder:
        async with Host(Home(folder), on_demand=True) as host:
            return await host.bridge.call("rpc.discover")


def main(folder: Path) -> None:
    names = folder / "python.txt"
    names.write_text(as_text(python_names(names.read_text() if names.exists() else "")))
    (folder / "cli.txt").write_text(as_text(command_line()))
    (folder / "rpc.txt").write_text(as_text(rpc_methods(anyio.run(discover))))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
