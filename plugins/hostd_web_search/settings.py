"""`[plugins.web_search]` in config.toml."""

from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import BaseModel, BeforeValidator, Field, model_validator

from runtime_bridge import RuntimeBridge

_Keyword = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)


class Settings(BaseModel):
    """Which search engine `web_search` uses."""

    search: Annotated[Literal["auto", "searxng", "duckduckgo", "off"], _Keyword] = "auto"
    """`auto` means SearXNG if `search_url` is set, and otherwise DuckDuckGo."""
    search_url: str | None = None

    @model_validator(mode="after")
    def _check_search(self) -> Self:
        if self.search_url is not None or self.search == "searxng":
            url = urlsplit(self.search_url or "")
            if url.scheme not in ("http", "https") or not url.hostname or url.port == 0:
                raise ValueError("write search_url as a URL, such as https://searx.example.org")
        return self


class _PluginTables(BaseModel):
    sandbox: Settings = Field(default_factory=Settings)


def read_settings(bridge: RuntimeBridge) -> Settings:
    """Read the settings. A key that is not set falls back to `[plugins.sandbox]`, as in 0.1.0."""
    own = bridge.settings(Settings).model_dump(exclude_unset=True)
    return bridge.settings(_PluginTables, "plugins").sandbox.model_copy(update=own)
