"""The steps of loading a plugin, which are the same in the Host and in a worker."""

import difflib
import functools
import importlib
import traceback
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from .._kernel.generations import Activation
from .._kernel.resource import defining_site, describe
from .._kernel.scope import Scope
from ..protocol.errors import HostError
from .bridge import RuntimeBridge
from .hooks import checked_hooks
from .modules import Modules
from .signature import explain
from .tables import HOOKS

_UNATTENDED = ("route", "timer", "task", "stray timer", "stray task", "stray thread")
_DECLARE_IT = (
    ". Declare a library under `dependencies`, in a `# /// script` block or in pyproject.toml."
    " To import a file of your own, make the plugin a package."
)


@dataclass(frozen=True, slots=True)
class Code:
    """Where a plugin's code is, and which part of it has the hooks."""

    root: Path
    """Its file, or its package's folder."""
    module: str
    """The name under which `root` is imported."""
    entry: str = ""
    """The `module` or `module:object` with the hooks, as in an entry point. By default `module`."""

    def load(self, modules: Modules, *, fresh: bool = True) -> object:
        """Import the code, from its source if `fresh`, and return what has the hooks."""
        if fresh and self.root.suffix != ".so":
            modules.import_afresh(self.root)
        else:
            modules.import_as_usual()
        module, _, attributes = (self.entry or self.module).partition(":")
        names = filter(None, attributes.split("."))
        return functools.reduce(getattr, names, importlib.import_module(module))


async def set_up(scope: Scope, namespace: object) -> None:
    """Register a plugin's hooks in its generation's scope, and run its setup."""
    hooks = checked_hooks(namespace, RuntimeBridge(scope))
    if not hooks:
        raise HostError("it implements no hook. Put @hookimpl on its hostd_setup(bridge).")
    for name, hook in hooks:
        if name != "hostd_setup":
            scope.kernel.registry.add(scope, HOOKS, name, hook, defining_site(hook.function))
    for name, hook in hooks:
        if name == "hostd_setup":
            await scope.call(hook.bind({}))


def describe_failure(activation: Activation, error: Exception) -> tuple[str | None, str]:
    """Return the plugin's `file:line` at which an import or a setup failed, and the cause."""
    if isinstance(error, SyntaxError) and error.filename:
        return f"{error.filename}:{error.lineno}", f"SyntaxError: {error.msg}"
    if isinstance(error, HostError):  # a worker has found the site already
        return error.details.get("site") or _last_own_line(activation, error), str(error)
    advice = _DECLARE_IT if isinstance(error, ModuleNotFoundError) else ""
    return _last_own_line(activation, error), describe(error) + advice


def _last_own_line(activation: Activation, error: BaseException | None) -> str | None:
    while error:
        frames = traceback.walk_tb(error.__traceback__)
        lines = [(frame.f_code.co_filename, line) for frame, line in frames]
        if own := [f"{file}:{line}" for file, line in lines if activation.wrote(file)]:
            return own[-1]
        error = error.__cause__
    return None


def runs_unattended(scope: Scope) -> bool:
    """Return whether a plugin has work without any client: a route, a timer or a task."""
    return any(held.kind in _UNATTENDED for held in scope.walk())


def settings_schema(plugin: Scope) -> dict[str, Any] | None:
    """Return the JSON schema of a plugin's settings, if it has read any."""
    model = plugin.activation.metadata.get("settings_model")
    return model.model_json_schema() if model else None


def settings_error(plugin: Scope, table: dict[str, Any], added: set[str]) -> str | None:
    """Say what the model of a plugin's settings finds wrong with a table, if anything.

    An `added` key that the model lacks is wrong too, unless the model sets `extra`.
    """
    if not (model := plugin.activation.metadata.get("settings_model")):
        return None
    unknown = added - model.model_fields.keys()
    if model.model_config.get("extra", "forbid") == "forbid" and unknown:
        known = model.model_json_schema().get("properties", unknown)  # with the aliases
        for key in sorted(unknown.difference(known)):
            near = difflib.get_close_matches(key, known, n=1)
            hint = f" Did you mean {near[0]}?" if near else ""
            return f"{key}: there is no such setting.{hint}"
    try:
        model.model_validate(table)
    except ValidationError as error:
        return explain(error)
    return None
