"""`[plugins.sandbox]` in config.toml."""

from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import BaseModel, BeforeValidator, PositiveInt, model_validator

_Keyword = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)


class Settings(BaseModel):
    backend: Annotated[Literal["auto", "bubblewrap", "landlock", "sandbox-exec"], _Keyword] = "auto"
    landlock_abi: PositiveInt | None = None
    """Use no feature of a later ABI, to see what an older kernel enforces."""
    search: Annotated[Literal["auto", "searxng", "duckduckgo", "off"], _Keyword] = "auto"
    """`auto` is SearXNG if there is a `search_url`, and else DuckDuckGo."""
    search_url: str | None = None

    @model_validator(mode="after")
    def _check_search(self) -> Self:
        if self.search_url is not None or self.search == "searxng":
            url = urlsplit(self.search_url or "")
            if url.scheme not in ("http", "https") or not url.hostname or url.port == 0:
                raise ValueError("write search_url as a URL, such as https://searx.example.org")
        return self
