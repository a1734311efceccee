"""The RPC methods that write config.toml."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from runtime_bridge import Caller, InvalidArguments
from runtime_bridge.protocol import ConfigUpdate

from ...config.editing import Change, changes_in, split_key
from ...config.store import ConfigStore
from ...loader.loader import Loader

_URL = re.compile(r"\s*https?://[^\s/]", re.IGNORECASE)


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
        if any(path[0] == "model_providers" for path, _ in changes):
            self._check_new_urls(changes)
        return self._config.edit(changes, caller.name)[0]

    def _check_new_urls(self, changes: Sequence[Change]) -> None:
        """Not in the schema, where one unused provider would make the whole file unusable."""
        old = {provider.base_url for provider in self._config.refresh().model_providers.values()}
        for name, provider in self._config.preview(changes).model_providers.items():
            if (url := provider.base_url) and url not in old and not _URL.match(url):
                raise InvalidArguments(
                    f"model_providers.{name}.base_url must begin with http:// or https://, and"
                    " name a host."
                )
