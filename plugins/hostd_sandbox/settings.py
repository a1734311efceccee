"""`[plugins.sandbox]` in config.toml."""

from typing import Annotated, Literal

import psutil
from pydantic import BaseModel, BeforeValidator, Field, PositiveInt
from pydantic.json_schema import SkipJsonSchema

_Keyword = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)


class Settings(BaseModel):
    """Which sandbox back end to use, and how much a command may take."""

    backend: Annotated[Literal["auto", "bubblewrap", "landlock", "sandbox-exec"], _Keyword] = "auto"
    landlock_abi: PositiveInt | None = None
    """Use no feature of a later ABI, to see what an older kernel enforces."""
    memory_mb: PositiveInt = Field(default_factory=lambda: psutil.virtual_memory().total * 3 >> 22)
    """For one command with all its processes. The default is three quarters of the machine's."""
    temp_mb: PositiveInt = 1 << 15
    """For a session's temp folder, which also may not hold more than its disk has left."""
    # The web_search plugin reads these two where 0.1.0 stored them.
    search: SkipJsonSchema[object] = None
    search_url: SkipJsonSchema[object] = None
