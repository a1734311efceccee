"""The table `[plugins.memory]`."""

from pydantic import BaseModel, ConfigDict, Field


class Settings(BaseModel):
    """The table `[plugins.memory]`."""

    model_config = ConfigDict(extra="forbid")

    learn: bool = Field(True, description="Learn from sessions. If not, MEMORY.md is only read.")
    idle_seconds: float = Field(
        600, ge=0, description="Idle time before a session is learned from."
    )
    daily_tokens: int = Field(200_000, ge=0, description="The daily token budget for learning.")
    model: str | None = Field(None, description="A cheaper model of the session's provider.")
    prompt_characters: int = Field(6_000, ge=0, description="The size limit of memory in a prompt.")
