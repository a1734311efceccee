"""Results of `plugin.*`."""

from typing import Any

from typing_extensions import TypedDict


class Plugin(TypedDict):
    """A plugin and its state."""

    name: str
    state: str
    """`unloaded`, `loading`, `waiting`, `active`, `unloading` or `failed`."""
    generation: int | None
    reason: str | None
    """Why it is in this state, or why its last reload failed."""
    source: str
    draining: list[int]
    """Earlier generations that are still finishing their calls."""
    has_settings: bool
    enabled: bool
    """Whether the next start loads it, whatever its state is now."""
    isolation: str
    """`process` if it runs in a worker, or `none` if it runs in the Host."""
    pid: int | None
    """Its worker's process id, while it has one."""
    package: str | None
    """The installed package that offers it, or null if it was loaded by path."""


class Plugins(TypedDict):
    """Every known plugin."""

    plugins: list[Plugin]
    python: str
    """The Host's interpreter."""


class PluginWorker(TypedDict):
    """The process that a plugin runs in."""

    name: str
    pid: int | None
    memory_mb: float
    memory_limit_mb: int
    restarts: int
    """How often it was restarted after a crash, since somebody last loaded it."""
    last_crash: str | None


class PluginWorkers(TypedDict):
    """The plugins' workers."""

    workers: list[PluginWorker]


class RescannedPlugins(TypedDict):
    """The plugins whose packages were installed or removed."""

    plugins: list[Plugin]


class Problems(TypedDict):
    """What did not end cleanly when a plugin was unloaded."""

    problems: list[str]


class PluginSettings(TypedDict):
    """The JSON schema of a plugin's settings, or null if it has none."""

    schema: dict[str, Any] | None
