"""The table `[plugins.jobs]`."""

from typing import Self

from pydantic import BaseModel, ConfigDict, Field, model_validator


class Settings(BaseModel):
    """The table `[plugins.jobs]`."""

    model_config = ConfigDict(extra="forbid")

    concurrency: int = Field(4, ge=0, le=1_000, description="How many jobs this Host runs at once.")
    checkouts: str | None = Field(None, description="Where repositories are cloned.")
    keep_days: float = Field(7, gt=0, description="How long a checkout is kept.")
    keep_records_days: float = Field(90, gt=0, description="How long local jobs are kept.")

    temporal: str | None = Field(None, description="HOST:PORT of Temporal, to join a fleet.")
    namespace: str = "default"
    task_queue: str = Field(
        "hostd", pattern=r"^[\w-]+$", max_length=100, description="Names the fleet."
    )
    api_key_env: str | None = Field(None, description="The variable or credential with the key.")
    tls: bool | None = Field(None, description="By default, on with a key or a certificate.")
    tls_ca: str | None = Field(None, description="A PEM file, in place of the system's roots.")
    tls_cert: str | None = Field(None, description="This Host's certificate, as a PEM file.")
    tls_key: str | None = Field(None, description="Its private key, as a PEM file.")
    tls_server_name: str | None = None
    lost_after_seconds: float = Field(60, ge=1, description="When a silent Host counts as dead.")
    heartbeat_seconds: float = Field(1, gt=0, description="How soon a cancel reaches a job.")
    drain_seconds: float = Field(600, ge=0, description="How long an unload waits for jobs.")

    @model_validator(mode="after")
    def _beats_in_time(self) -> Self:
        if self.lost_after_seconds < 3 * self.heartbeat_seconds:
            raise ValueError("lost_after_seconds must be at least three times heartbeat_seconds")
        return self
