"""The RPC methods that write config.toml."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from runtime_bridge import Caller
from runtime_bridge.protocol import ConfigUpdate

from ...config.editing import Change, changes_in, split_key
from ...config.store import ConfigStore
from ...loader.loader import Loader


@dataclass(eq=False)
class ConfigMethods:
    """Writes the changes that the Host, and each plugin that they concern, accept."""

    _config: ConfigStore
    _loader: Loader

    async def set(self, caller: Caller, key: str, value: Any) -> ConfigUpdate:
        """Write one dotted key to config.toml, and apply it. A null value removes the key."""
        return await self._write([(split_key(key), value)], caller)

    async def update(self, caller: Caller, patch: dict[str, Any]) -> ConfigUpdate:
        """Apply a JSON merge patch to config.toml: all of it, or nothing if any part is wrong."""
        return await self._write(changes_in(patch), caller)

    async def _write(self, changes: Sequence[Change], caller: Caller) -> ConfigUpdate:
        await self._loader.check_settings(changes)
        return self._config.edit(changes, caller.name)[0]
