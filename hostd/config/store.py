"""The configuration in force: a company's defaults, the user's file over them, then a profile."""

from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from runtime_bridge import (
    HostError,
    InvalidArguments,
    RuntimeBridge,
    read_text,
    write_atomically,
)
from runtime_bridge.kernel import Scope, Stamp, ensure_format, explain, invalid, parse_toml, stamp
from runtime_bridge.protocol import ConfigChanged, ConfigSchema, ConfigUpdate, Configuration

from ..environment import system_config_path
from ..paths import resolved
from .editing import Change, split_key, undoing, with_value
from .overrides import as_tables, checked, merged
from .redaction import HIDDEN, redacted
from .schema import FORMAT, Config, misplaced_keys, unknown_keys

POLL_INTERVAL = 0.25

Translate = Callable[[dict[str, Any]], tuple[dict[str, Any], list[str]]]
"""Puts another program's keys into hostd's terms. Returns the tables, and warnings."""


class ConfigStore:
    """Holds the current `Config`, and follows edits to its files.

    A bad file raises at the start. Later it changes nothing, and is named in `error`.
    """

    def __init__(self, path: Path, translate: Translate = lambda tables: (tables, [])) -> None:
        self._path = path
        self._translate = translate
        self._system = system_config_path()
        self._scope: Scope | None = None
        self._loaded = self._polled = self._stamps()
        self._files = self._read(read_text(path))
        self._tables, self.current, self._translated = self._resolve(self._files)
        self.error: str | None = None
        self._unreadable = False
        """The error is not in the file's text, so it may pass without an edit."""

    @property
    def warnings(self) -> list[str]:
        kept = [f"{self.error}. The last good settings stay in force."] if self.error else []
        ignored = (*unknown_keys(self.current), *misplaced_keys(self._tables), *self._translated)
        return kept + [f"{self._path.name}: {warning}" for warning in ignored]

    def section(self, path: Sequence[str]) -> Mapping[str, Any]:
        table = self._tables
        for key in path:
            table = table.get(key, {})
        return own_settings(path[1], table) if path[0] == "plugins" and path[1:] else table

    def watch(self, scope: Scope) -> None:
        """Follow edits to the files, and announce them, until `scope` closes."""
        self._scope = scope
        # Two stats a tick see through symlinks, renames and network mounts, and need no thread.
        RuntimeBridge(scope).every(POLL_INTERVAL, self._poll)

    def refresh(self) -> Config:
        """The configuration, with any edit that was saved a moment ago."""
        if (before := self.error if self._unreadable else None) or self._stamps() != self._loaded:
            try:
                self.reload()
            except HostError as error:
                assert self._scope
                if self.error != before:
                    RuntimeBridge(self._scope).log.warning("config refused", error=str(error))
        return self.current

    def overridden(self, *layers: Mapping[str, Any] | None, cwd: str | None = None) -> Config:
        """The configuration in a folder, under the overrides of sessions and agents.

        The last layer wins. A profile that a layer chooses goes over the folder's settings.
        """
        config = self.refresh()
        overrides: dict[str, Any] = reduce(merged, map(as_tables, filter(None, layers)), {})
        local = _settings_in(config, cwd) if cwd else {}
        if not (overrides or local):
            return config
        if "profile" in overrides:
            tables, *_ = self._resolve(self._files | {"profile": overrides["profile"]})
            chosen = config.profiles.get(overrides["profile"], {})
            tables = merged(tables, _without(local, chosen))
        else:
            tables = merged(self._tables, local)
        try:
            return Config.model_validate(merged(tables, overrides))
        except ValidationError as error:
            raise InvalidArguments(f"The session's config is wrong: {explain(error)}") from None

    def get(self, key: str | None = None) -> Configuration:
        """The settings in force, with secrets hidden. With a dotted `key`, also its `value`."""
        config = self.refresh()
        defaults = config.model_dump(include={"approval_policy", "sandbox_mode", "runtime"})
        value = shown = redacted(config.model_dump(exclude_unset=True) | defaults)
        result = Configuration(
            config=shown, path=str(self._path), warnings=self.warnings, error=self.error
        )
        if key is None:
            return result
        for part in split_key(key):
            value = value.get(part) if isinstance(value, dict) else None
        return {**result, "value": value}

    def schema(self) -> ConfigSchema:
        """The JSON schema of config.toml. Plugins describe their own tables."""
        return {"schema": Config.model_json_schema()}

    def preview(self, changes: Sequence[Change]) -> Config:
        """The configuration that these changes would give. Raises if it is not valid."""
        return self._resolve(self._read(self._edited(changes)[0]))[1]

    def edit(self, changes: Sequence[Change], by: str) -> tuple[ConfigUpdate, list[Change]]:
        """Write and apply changes, if the result is valid. Also returns those that undo them."""
        text, undo = self._edited(changes)
        self._resolve(self._read(text))
        self.refresh()  # so that an edit by hand is not put down to the caller
        write_atomically(self._path, text)
        return self._load(by), undo

    def reload(self) -> ConfigUpdate:
        """Read config.toml now. Returns the keys that changed."""
        return self._load(by=None)

    def _edited(self, changes: Sequence[Change]) -> tuple[str, list[Change]]:
        if HIDDEN in repr(changes):
            raise InvalidArguments(f"The value holds {HIDDEN}, which would overwrite a secret.")
        text = read_text(self._path)
        before = parse_toml(text, self._path)
        ensure_format(self._path, before.get("format"), FORMAT)
        for path, value in changes:
            text = with_value(text, path, value)
        return text, [undoing(before, path) for path, _ in changes]

    def _load(self, by: str | None) -> ConfigUpdate:
        self._loaded = self._stamps()
        try:
            files = self._read(read_text(self._path))
            tables, self.current, self._translated = self._resolve(files)
        except HostError as error:
            self.error, self._unreadable = str(error), "errno" in error.details
            raise
        changed = _changed_keys(self._tables, tables)
        self._files, self._tables, self.error = files, tables, None
        if changed and self._scope:
            self._scope.kernel.emit(ConfigChanged(type="config.changed", keys=changed, by=by))
        return {"changed": changed, "warnings": self.warnings}

    def _poll(self) -> None:
        earlier, self._polled = self._polled, self._stamps()
        if self._polled == earlier:  # else an editor may be halfway through saving
            self.refresh()

    def _stamps(self) -> tuple[Stamp, Stamp]:
        return stamp(self._system), stamp(self._path)

    def _read(self, text: str) -> dict[str, Any]:
        defaults = parse_toml(read_text(self._system), self._system)
        if defaults:
            _checked(defaults, self._system)
        return merged(defaults, parse_toml(text, self._path))

    def _resolve(self, tables: dict[str, Any]) -> tuple[dict[str, Any], Config, list[str]]:
        config = _checked(tables, self._path)
        if config.profile is not None:
            if config.profile not in config.profiles:
                raise invalid(self._path, f"profile: there is no [profiles.{config.profile}]")
            tables = merged(tables, config.profiles[config.profile])
            config = _checked(tables, self._path)
        for folder, project in config.projects.items():
            if "settings" in project:
                _check_settings(folder, project["settings"], self._path)
        translated, warnings = self._translate(tables)
        if translated is not tables:
            config = _checked(translated, self._path)
        return translated, config, warnings


def own_settings(plugin: str, table: Mapping[str, Any]) -> dict[str, Any]:
    """A plugin's table without the keys that are the loader's."""
    # The sandbox has no worker. Its `memory_mb` is its own setting, for commands.
    loaders = ("enabled", "path", "isolation", *(() if plugin == "sandbox" else ["memory_mb"]))
    return {key: value for key, value in table.items() if key not in loaders}


def _settings_in(config: Config, cwd: str) -> dict[str, Any]:
    """The settings of the projects that hold this folder. The innermost wins."""
    found = {
        resolved(Path(folder).expanduser()): project["settings"]
        for folder, project in config.projects.items()
        if "settings" in project
    }
    above = reversed((here := resolved(Path(cwd).expanduser()), *here.parents)) if found else ()
    return reduce(merged, (as_tables(found[up]) for up in above if up in found), {})


def _without(tables: dict[str, Any], other: dict[str, Any]) -> dict[str, Any]:
    """The tables without the keys that `other` sets."""
    return {
        key: _without(value, other[key]) if key in other else value
        for key, value in tables.items()
        if key not in other or (isinstance(value, dict) and isinstance(other[key], dict))
    }


def _check_settings(folder: str, settings: object, path: Path) -> None:
    try:
        if not (isinstance(settings, dict) and folder.startswith(("/", "~/"))):
            raise ValueError("it must be a table, under a folder's absolute path")
        if misplaced := settings.keys() & {"profile", "rules"}:
            raise ValueError(f"a project cannot set {min(misplaced)} here")
        checked(settings)
    except ValueError as error:
        raise invalid(path, f'projects."{folder}".settings: {error}') from None


def _checked(tables: dict[str, Any], path: Path) -> Config:
    ensure_format(path, tables.get("format"), FORMAT)
    try:
        return Config.model_validate(tables)
    except ValidationError as error:
        raise invalid(path, explain(error)) from None


def _changed_keys(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    """The top-level keys that differ; for a table, its members: `model`, `plugins.memory`."""
    changed = []
    for key in sorted(old.keys() | new.keys()):
        before, after = old.get(key, {}), new.get(key, {})
        if isinstance(before, dict) and isinstance(after, dict):
            names = sorted(before.keys() | after.keys())
            changed += [f"{key}.{name}" for name in names if before.get(name) != after.get(name)]
        elif before != after:
            changed.append(key)
    return changed
