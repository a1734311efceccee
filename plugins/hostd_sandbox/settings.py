"""`[plugins.sandbox]` in config.toml."""

from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, PositiveInt

_Keyword = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)


class Settings(BaseModel):
    """Which sandbox back end to use."""

    backend: Annotated[Literal["auto", "bubblewrap", "landlock", "sandbox-exec"], _Keyword] = "auto"
    landlock_abi: PositiveInt | None = None
    """Use no feature of a later ABI, to see what an older kernel enforces."""
